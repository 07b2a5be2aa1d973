#include "ir/replicas.h"

#include <algorithm>

#include "core/shapes.h"
#include "ir/emit.h"

namespace shardloop::ir {

Vals of_each_replica(Val x, int replicas) {
  Vals each(replicas, x);
  if (x.type().replicas == 1) return each;
  const Val all = x.type().is_dynamic() ? Val() : collect(x, replicas);
  for (int replica = 0; replica < replicas; ++replica) {
    // Dynamic values are not stored side by side, so a Collect of them names its replica.
    each[replica] = all ? pick(all, 0, replica)
                        : x.builder().emit_exactly(
                              {.prim = Prim::kCollect, .operands = {x.id()}, .ints = {replica}},
                              {{x.dtype(), x.shape()}})[0];
  }
  return each;
}

Val on_each_replica(const Vals& each) {
  const int replicas = static_cast<int>(each.size());
  if (std::ranges::count(each, each[0]) == replicas) return each[0];
  Shape shape = each[0].shape();
  for (const Val value : each) shape = common_shape(shape, value.shape());
  if (shape.is_static()) return distribute(stack(each, 0));
  return each[0].builder().emit(
      {.prim = Prim::kDistribute, .operands = ids_of(each), .replicas = replicas},
      {{each[0].dtype(), shape}})[0];
}

Vals exchange(HostMerge merge, Val x, int hosts) {
  Type type = x.type();
  if (merge == HostMerge::kJoin) type.shape = with_size(type.shape, 0, x.dims()[0] * hosts);
  return x.builder().emit_exactly(
      {.prim = Prim::kExchange, .operands = {x.id()}, .ints = {0, static_cast<int>(merge)}},
      std::vector(merge == HostMerge::kEach ? hosts : 1, type));
}

}  // namespace shardloop::ir
