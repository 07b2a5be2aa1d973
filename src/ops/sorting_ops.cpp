// Ops that rank elements.

#include <limits>
#include <numeric>
#include <utility>

#include "graph/scopes.h"
#include "ops/rules.h"

namespace shardloop {
namespace ops {
namespace {

ValueInfos infer_top_k(const OpUse& op) {
  op.expect_rank(0, 1, Shape::kMaxRank);
  op.expect_rank(1, 0);
  Shape shape = op.shape(0);
  const std::optional<std::int64_t> k = op.integer(1);
  if (k && *k < 0) invalid("'k' cannot be {}", *k);
  if (shape.has_rank()) {
    if (k && shape[-1] != kUnknown && *k > shape[-1]) {
      invalid("the last axis of shape {} has fewer than {} entries", shape, *k);
    }
    if (!std::in_range<std::int32_t>(shape[-1])) invalid("int32 cannot index shape {}", shape);
    shape = with_size(shape, shape.rank() - 1, k.value_or(kUnknown));
  }
  return {{op.dtype(0), shape}, {DType::kInt32, shape}};
}

Vals lower_top_k(const Lowering& op) {
  const int last = op.shape(0).rank() - 1;
  const Val indices = ir::top_k(op[0], op.output_shape()[last]);
  return {ir::reshape(ir::gather_batched(op[0], indices, last, last), op.output_shape()),
          ir::cast(indices, DType::kInt32)};
}

Gradients top_k_gradient(const GradientContext& c) {
  const Value positions =
      call("GatherV2", {positions_in(c.input(0)), c.output(1), -1}, {{"batch_dims", -1}});
  return {sum_at_positions(c.grad(), positions, c.input(0))};
}

ValueInfos infer_in_top_k(const OpUse& op) {
  op.expect_rank(0, 2);
  op.expect_rank(2, 0);
  const Shape rows{merge_shapes(op.shape(0), shape_of_rank(2))[0]};
  if (!rows.is_compatible_with(op.shape(1))) {
    invalid("predictions of shape {} need one target for each row, but the targets have shape {}",
            op.shape(0), op.shape(1));
  }
  return {{DType::kBool, merge_shapes(rows, op.shape(1))}};
}

// Ties all count as inside. A row with no such class, or that is not finite, gives false.
Vals lower_in_top_k(const Lowering& op) {
  const Val x = ir::widen(op[0]);
  const Val targets = ir::reshape(ir::cast(op[1], DType::kInt64), {x.dims()[0], 1});
  const Val hot = ir::binary(Prim::kEq, targets, ir::iota(*op.builder, x.dims()[1]));
  const Val score = ir::reduce(Prim::kAdd, ir::select(hot, x, ir::zero_like(x)), {1});
  const Val better = ir::reduce(Prim::kAdd, ir::cast(score < x, DType::kInt64), {1});
  const Val finite = ir::unary(Prim::kAbs, x) < std::numeric_limits<double>::infinity();
  const Val sound =
      ir::binary(Prim::kAnd, ir::reduce(Prim::kOr, hot, {1}), ir::reduce(Prim::kAnd, finite, {1}));
  const Val inside = ir::binary(Prim::kAnd, sound, better < ir::cast(op[2], DType::kInt64));
  return {ir::reshape(inside, op.output_shape())};
}

// The permutation that exchanges `axis` with the last.
Operand exchange_with_last(const Value& x, std::int64_t axis) {
  if (!x.shape().has_rank()) {
    const Value order = range(0, rank(x));
    const Value chosen = gather(order, axis < 0 ? rank(x) + axis : constant(x.graph(), axis));
    const Value last = rank(x) - 1;
    return select(equal(order, last), chosen, select(equal(order, chosen), last, order));
  }
  Dims order(x.shape().rank());
  std::iota(order.begin(), order.end(), 0);
  std::swap(order[normalize_axis(axis, x.shape().rank())], order.back());
  return order;
}

Value sorted(const Operand& operand, SortOptions options, const Name& name, bool positions) {
  const Graph graph = graph_of({operand});
  const graph::CallScope scope(graph, name, positions ? "argsort" : "sort");
  Value x = to_value(graph, operand);
  std::optional<Operand> exchange;
  try {
    if (options.axis != -1) exchange = exchange_with_last(x, options.axis);
  } catch (const Error& error) {
    scope.blame(error);
  }
  if (exchange) x = transpose(x, *exchange);
  const Value count = call("StridedSlice", {shape(x), {-1}, {0}, {1}}, {{"shrink_axis_mask", 1}});
  // Reversing before as well as after keeps equal elements in their order.
  const TopK ranked = top_k(options.descending ? x : reverse(x, {-1}), count);
  Value result = positions ? ranked.indices : ranked.values;
  if (!options.descending) result = reverse(positions ? count - 1 - result : result, {-1});
  return identity(exchange ? transpose(result, *exchange) : result, scope.prefix());
}

}  // namespace

void define_sorting_ops(OpTable& table) {
  table.push_back({
      .name = "TopKV2",
      .inputs = {{"input", kNumbers}, static_input("k")},
      // Sorted results also satisfy a caller who does not ask for them.
      .attrs = {{"sorted", true}},
      .infer = infer_top_k,
      .gradient = top_k_gradient,
      .lower = lower_top_k,
  });
  table.push_back({
      .name = "InTopKV2",
      .inputs = {{"predictions", kFloats}, own_type("targets", kIndices), own_type("k", kIndices)},
      .infer = infer_in_top_k,
      .gradient = no_gradient,
      .lower = lower_in_top_k,
  });
}

}  // namespace ops

TopK top_k(const Operand& x, const Operand& k, const Name& name) {
  const Operation op = ops::call_in(ops::graph_of({x, k}), "TopKV2", {x, k}, {}, name);
  return {op.output(0), op.output(1)};
}

Value sort(const Operand& x, SortOptions options, const Name& name) {
  return ops::sorted(x, options, name, false);
}

Value argsort(const Operand& x, SortOptions options, const Name& name) {
  return ops::sorted(x, options, name, true);
}

}  // namespace shardloop
