#include "shardloop/topology.h"

#include <algorithm>
#include <utility>

#include "core/errors.h"
#include "io/messages.h"
#include "proto/topology.pb.h"
#include "runtime/limits.h"
#include "shardloop/hosts.h"

namespace shardloop {
namespace {

constexpr std::int64_t kAxes = 4;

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
  const int tasks = cores % host_count() == 0 ? host_count() : 1;
  Topology topology{{width, height, 1, per_chip}, tasks, cores / tasks, {}};
  for (int core = 0; core < cores; ++core) {
    const int chip = core / per_chip;
    topology.coordinates.insert(topology.coordinates.end(),
                                {chip % width, chip / width, 0, core % per_chip});
  }
  return topology;
}

std::string Topology::serialize() const {
  check(*this);
  proto::TopologyProto message;
  message.mutable_mesh_shape()->Add(mesh_shape.begin(), mesh_shape.end());
  message.set_num_tasks(static_cast<std::int32_t>(tasks));
  message.set_num_tpu_devices_per_task(static_cast<std::int32_t>(devices_per_task));
  message.mutable_device_coordinates()->Add(coordinates.begin(), coordinates.end());
  return io::serialize_message(message);
}

Topology Topology::parse(std::string_view bytes) {
  proto::TopologyProto message;
  if (!io::parse_message(bytes, message)) invalid("these bytes are not a serialised topology");
  Topology topology{{message.mesh_shape().begin(), message.mesh_shape().end()},
                    message.num_tasks(),
                    message.num_tpu_devices_per_task(),
                    {message.device_coordinates().begin(), message.device_coordinates().end()}};
  check(topology);
  return topology;
}

}  // namespace shardloop
