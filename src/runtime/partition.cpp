// Gives replicas their cores, and builds the values that those divide.

#include "runtime/partition.h"

#include <algorithm>
#include <map>

#include "core/errors.h"
#include "graph/scopes.h"
#include "ir/grid.h"
#include "ops/call.h"
#include "shardloop/ops.h"

namespace shardloop {
namespace {

Dims per_mesh_axis(const Dims& given, const Dims& mesh, std::string_view what) {
  if (given.empty()) return Dims(mesh.size(), 1);  // NOLINT(modernize-return-braced-init-list)
  for (std::size_t i = 0; i < given.size(); ++i) {
    if (given.size() == mesh.size() && given[i] >= 1 && given[i] <= mesh[i]) continue;
    invalid("a replica's {} must be positive and fit in the mesh {}, but it is {}", what,
            to_string(mesh), to_string(given));
  }
  return given;
}

}  // namespace

CoreAssignment assign_cores(const Topology& topology, const AssignmentOptions& options) {
  topology.serialize();  // Checks it.
  const Dims& mesh = topology.mesh_shape;
  const Dims shape = per_mesh_axis(options.shape, mesh, "shape");
  const Dims stride = per_mesh_axis(options.stride, mesh, "stride");

  // Strided blocks interleave within a footprint. A block is known by its corner.
  CoreAssignment blocks;
  std::map<Dims, std::size_t> by_corner;
  const auto axes = std::ssize(mesh);
  for (std::int64_t core = 0; core < topology.tasks * topology.devices_per_task; ++core) {
    Dims corner(axes);
    for (std::int64_t i = 0; i < axes; ++i) {
      const std::int64_t place = topology.coordinates[core * axes + i];
      corner[i] = place - place % (shape[i] * stride[i]) + place % stride[i];
    }
    const auto [found, is_new] = by_corner.emplace(corner, blocks.size());
    if (is_new) blocks.emplace_back();
    blocks[found->second].push_back(core);
  }
  std::erase_if(blocks,
                [&](const Dims& cores) { return std::ssize(cores) != Shape(shape).elements(); });
  if (options.replicas < 1 || options.replicas > std::ssize(blocks)) {
    invalid("requested {} replicas, but {} of shape {} and stride {} fit in the mesh {}",
            options.replicas, blocks.size(), to_string(shape), to_string(stride), to_string(mesh));
  }
  blocks.resize(options.replicas);
  return blocks;
}

Value partition(const Operand& x, const Dims& ways, const Name& name) {
  return ops::call("XlaSharding", {x}, {{"ways", ways}}, name);
}

std::vector<Value> parts_of(const Value& x, const Dims& ways, const Name& name) {
  const graph::CallScope scope(x.graph(), name, "parts");
  const Value cut = partition(x, ways);
  if (!x.shape().is_static()) {
    invalid("{}: the shape must be fully known, not {}", scope.describe(), x.shape());
  }
  std::vector<Value> parts;
  for (const ir::Piece& part : ir::Grid::even(x.shape().dims(), ways).parts()) {
    parts.push_back(ops::call("Slice", {cut, Tensor::of(part.starts), Tensor::of(part.sizes)}));
  }
  return parts;
}

}  // namespace shardloop
