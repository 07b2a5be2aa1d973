// TopologyProto has four int32 fields: 1 the mesh's shape and 4 the coordinates, both repeated, and
// 2 the tasks and 3 the devices of each.

#include "shardloop/topology.h"

#include <algorithm>
#include <utility>

#include "core/errors.h"
#include "runtime/limits.h"
#include "shardloop/ops.h"

namespace shardloop {
namespace {

constexpr std::uint64_t kVarint = 0;
constexpr std::uint64_t kDelimited = 2;
constexpr std::int64_t kAxes = 4;

void put(std::string& bytes, std::uint64_t number) {
  for (; number >= 0x80; number >>= 7U) bytes += static_cast<char>(number | 0x80U);
  bytes += static_cast<char>(number);
}

void put_field(std::string& bytes, std::uint64_t field, std::int64_t number) {
  if (number == 0) return;
  put(bytes, (field << 3U) | kVarint);
  put(bytes, number);
}

void put_field(std::string& bytes, std::uint64_t field, const Dims& numbers) {
  if (numbers.empty()) return;
  std::string packed;
  for (const std::int64_t number : numbers) put(packed, number);
  put(bytes, (field << 3U) | kDelimited);
  put(bytes, packed.size());
  bytes += packed;
}

std::string_view take(std::string_view& bytes, std::uint64_t count) {
  if (count > bytes.size()) invalid("the serialised topology ends in the middle of a field");
  return std::exchange(bytes, bytes.substr(count)).substr(0, count);
}

std::uint64_t take_number(std::string_view& bytes) {
  std::uint64_t number = 0;
  for (unsigned shift = 0; shift < 64; shift += 7) {
    const auto byte = static_cast<std::uint8_t>(take(bytes, 1)[0]);
    number |= std::uint64_t{byte & 0x7fU} << shift;
    if (byte < 0x80) return number;
  }
  invalid("the serialised topology holds a number of more than ten bytes");
}

void store(Topology& topology, std::uint64_t field, std::uint64_t bits) {
  const auto number = static_cast<std::int32_t>(bits);
  if (field == 1) topology.mesh_shape.push_back(number);
  if (field == 2) topology.tasks = number;
  if (field == 3) topology.devices_per_task = number;
  if (field == 4) topology.coordinates.push_back(number);
}

void check(const Topology& topology) {
  const auto& [mesh, tasks, devices, coordinates] = topology;
  const auto is_count = [](std::int64_t n) { return n >= 0 && std::in_range<std::int32_t>(n); };
  const auto is_size = [&](std::int64_t n) { return n > 0 && is_count(n); };
  if (std::ssize(mesh) != kAxes || !std::ranges::all_of(mesh, is_size)) {
    invalid("a topology's mesh_shape must be {} positive sizes, not {}", kAxes, to_string(mesh));
  }
  const auto count = std::ssize(coordinates);
  if (!is_count(tasks) || !is_count(devices) || count % kAxes != 0 ||
      count / kAxes != tasks * devices) {
    invalid("a topology of {} tasks with {} devices each cannot have {} coordinates", tasks,
            devices, count);
  }
  for (std::int64_t i = 0; i < count; ++i) {
    if (coordinates[i] >= 0 && coordinates[i] < mesh[i % kAxes]) continue;
    invalid("device {} of the topology lies outside its mesh, {}", i / kAxes, to_string(mesh));
  }
}

}  // namespace

Topology Topology::of_cores(int cores) {
  if (cores < 1 || cores > runtime::kMaxCores) {
    invalid("a system has 1 to {} cores, not {}", runtime::kMaxCores, cores);
  }
  const int per_chip = cores % 2 == 0 ? 2 : 1;
  const int chips = cores / per_chip;
  int height = 1;
  for (int side = 2; side * side <= chips; ++side) {
    if (chips % side == 0) height = side;
  }
  const int width = chips / height;
  Topology topology{{width, height, 1, per_chip}, 1, cores, {}};
  for (int core = 0; core < cores; ++core) {
    const int chip = core / per_chip;
    topology.coordinates.insert(topology.coordinates.end(),
                                {chip % width, chip / width, 0, core % per_chip});
  }
  return topology;
}

std::string Topology::serialize() const {
  check(*this);
  std::string bytes;
  put_field(bytes, 1, mesh_shape);
  put_field(bytes, 2, tasks);
  put_field(bytes, 3, devices_per_task);
  put_field(bytes, 4, coordinates);
  return bytes;
}

Topology Topology::parse(std::string_view bytes) {
  Topology topology;
  while (!bytes.empty()) {
    const std::uint64_t tag = take_number(bytes);
    const std::uint64_t field = tag >> 3U;
    const std::uint64_t form = tag & 7U;
    if (form == kVarint) {
      store(topology, field, take_number(bytes));
    } else if (form == kDelimited) {
      const std::uint64_t length = take_number(bytes);
      std::string_view packed = take(bytes, length);
      while ((field == 1 || field == 4) && !packed.empty())
        store(topology, field, take_number(packed));
    } else {
      invalid("field {} of the serialised topology is of a kind that it never has", field);
    }
  }
  check(topology);
  return topology;
}

Value initialize_system(const Graph& graph, const Name& name) {
  return add_op(graph, "ConfigureDistributedTPU", {}, {}, name).output(0);
}

Operation shutdown_system(const Graph& graph, const Name& name) {
  return add_op(graph, "ShutdownDistributedTPU", {}, {}, name);
}

}  // namespace shardloop
