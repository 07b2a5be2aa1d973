// What passes between replicas, and between the partitions of one.

#include <string>

#include "backend/hlo/emitter.h"
#include "core/errors.h"
#include "core/shapes.h"

namespace shardloop::hlo {
namespace {

using ir::Prim;

std::string one_group_text(int devices) {
  return fmt::format("replica_groups = dense<[{}]> : tensor<1x{}xi64>",
                     list_text(axes_between(0, devices)), devices);
}

Hlo across_devices(Emitter& emitter, Prim prim, const Hlo& x) {
  const int devices = emitter.options.spread.devices;
  if (devices == 1) return x;
  return emitter.writer.op("all_reduce", {x}, x, one_group_text(devices),
                           {combiner(emitter.writer, prim, x.dtype)});
}

// A sum of products, such as a weight's gradient, is one deeper product. The device's compiler
// drops the separate ones.
Hlo sum_on_device(Emitter& emitter, ir::ValueId id) {
  const Dims lead = emitter.lead(emitter.program.type(id).replicas);
  if (lead.empty()) return emitter.value(id);
  if (emitter.only_user(id) != nullptr) {
    if (const ir::Instr* def = emitter.def(id, Prim::kMatMul)) {
      return lower_matmul({emitter, *def, lead}, true);
    }
    if (const ir::Instr* def = emitter.def(id, Prim::kConvolveFilter)) {
      return lower_convolution({emitter, *def, lead}, true);
    }
    if (const ir::Instr* def = emitter.def(id, Prim::kReshape)) {
      return reshape(sum_on_device(emitter, def->operands[0]),
                     emitter.program.type(id).shape.dims());
    }
  }
  return reduce(Prim::kAdd, emitter.value(id), {0});
}

// Cuts the last axes of `x` in `ways`, and any one before them among the groups of partitions.
// Partitions that are left over hold copies.
Hlo sharded(Emitter& emitter, const Hlo& x, const Dims& ways) {
  const Spread& spread = emitter.options.spread;
  const bool has_replicas = x.rank() > std::ssize(ways);
  Dims tiles = joined(has_replicas ? Dims{spread.groups} : Dims(), ways);
  const std::int64_t parts = product(tiles, 0, x.rank());
  ensure(spread.partitions % parts == 0, "each part has as many partitions");
  const bool spare = parts < spread.partitions;
  if (spare) tiles.push_back(spread.partitions / parts);
  // Each group gets all the parts of a shared value.
  const std::string order =
      has_replicas ? fmt::format("[{}]", spread.partitions)
                   : fmt::format("[{},{}]T(1,0)", spread.groups, spread.partitions / spread.groups);
  const std::string sharding = parts == 1 ? "replicated"
                                          : fmt::format("devices={}<={}{}", to_string(tiles), order,
                                                        spare ? " last_tile_dim_replicate" : "");
  return emitter.writer.op(
      "custom_call", {x}, x,
      fmt::format(R"(call_target_name = "Sharding", mhlo.sharding = "{{{}}}")", sharding));
}

}  // namespace

Hlo among_groups(Emitter& emitter, const Hlo& x) {
  if (emitter.options.spread.groups == 1 || x.elements() == 0) return x;
  return sharded(emitter, x, Dims(x.rank() - 1, 1));
}

Hlo device_number(Emitter& emitter) {
  if (emitter.options.spread.devices == 1) return emitter.writer.integer({DType::kInt32, {}}, 0);
  return convert(emitter.writer.op("replica_id", {}, {DType::kUInt32, {}}), DType::kInt32);
}

Hlo from_all_devices(Emitter& emitter, const Hlo& x) {
  const int devices = emitter.options.spread.devices;
  if (devices == 1) return x;
  TensorType all = x;
  all.dims[0] *= devices;
  return emitter.writer.op("all_gather", {x}, all,
                           "all_gather_dim = 0 : i64, " + one_group_text(devices));
}

Hlo anywhere(Emitter& emitter, const Hlo& flags) {
  const Hlo here = reduce(Prim::kOr, flags, axes_between(0, flags.rank()));
  return compare(across_devices(emitter, Prim::kMax, convert(here, DType::kInt32)), "NE", 0);
}

Hlo lower_distribute(const Site& op) {
  const Hlo all = op.held(0);
  const std::int64_t own = all.dims[0] / op.emitter.options.spread.devices;
  if (own == all.dims[0]) return among_groups(op.emitter, all);
  const Hlo device = device_number(op.emitter);
  return reshape(slice_at(all, 0, device * integer_like(device, own), own), op.result().dims);
}

Hlo lower_collect(const Site& op) {
  Dims dims = op.result().dims;
  if (op.is_shared(0)) return repeat(op.held(0), {dims[0]});
  dims[0] /= op.emitter.options.spread.devices;
  return from_all_devices(op.emitter, reshape(op.held(0), dims));
}

Hlo lower_all_reduce(const Site& op) {
  if (op.is_shared(0)) {
    return reduce(Prim::kAdd, repeat(op.emitter.value(op.instr.operands[0]), op.instr.ints), {0});
  }
  return across_devices(op.emitter, Prim::kAdd, sum_on_device(op.emitter, op.instr.operands[0]));
}

Hlo lower_partition(const Site& op) {
  if (op.emitter.options.spread.partitions == 1) return op.compact(0);
  return sharded(op.emitter, op.compact(0), op.instr.ints);
}

}  // namespace shardloop::hlo
