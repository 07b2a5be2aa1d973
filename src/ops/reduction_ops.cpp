// Ops that combine elements along axes.

#include <algorithm>
#include <numeric>
#include <utility>

#include "graph/scopes.h"
#include "ops/host_rules.h"

namespace shardloop {
namespace ops {
namespace {

ValueInfos infer_reduction(const OpUse& op) {
  op.expect_rank(1, 0, 1);
  return {{op.dtype(0), shape_left_by(op.shape(0), op.ints(1), op.attr<bool>("keep_dims"))}};
}

// The product of known sizes is known, unless it might overflow.
ValueInfos infer_product(const OpUse& op) {
  ValueInfos infos = infer_reduction(op);
  const auto& sizes = op.info(0).ints;
  if (!sizes || infos[0].shape != Shape()) return infos;
  std::int64_t product = 1;
  for (const std::optional<std::int64_t>& size : *sizes) {
    if (!size || !std::in_range<std::int32_t>(*size)) return infos;
    product *= *size;
    if (!std::in_range<std::int32_t>(product)) return infos;
  }
  infos[0].ints = KnownInts{product};
  return infos;
}

Val reduced(const Lowering& op, Prim combine, Val x) {
  const Dims axes = distinct_axes(op.static_ints(1), op.shape(0).rank());
  return ir::reshape(ir::reduce(combine, x, axes), op.output_shape());
}

Vals lower_mean(const Lowering& op) {
  const std::int64_t outputs = op.output_shape().elements();
  const auto count = static_cast<double>(outputs == 0 ? 1 : op[0].elements() / outputs);
  if (is_floating(op.dtype(0))) {
    return {ir::cast(reduced(op, Prim::kAdd, ir::widen(op[0])) / count, op.dtype(0))};
  }
  // Integers are summed without overflow, and the quotient is rounded toward zero.
  const Val sum = reduced(op, Prim::kAdd, ir::cast(op[0], DType::kInt64));
  return {ir::cast(ir::quotient(sum, ir::scalar_like(sum, std::max(count, 1.0))), op.dtype(0))};
}

// `x`, which is shaped like the output, with the reduced axes put back at size 1.
Value with_kept_axes(const GradientContext& c, const Value& x) {
  if (c.attr<bool>("keep_dims") || c.output().shape() == Shape()) return x;
  // Only the shape of this reduction is used, so it is never computed.
  return reshape(x, shape_of(reduce_sum(c.input(0), c.input(1), {.keepdims = true})));
}

Gradients sum_gradient(const GradientContext& c) {
  return {broadcast_to(with_kept_axes(c, c.grad()), shape_of(c.input(0)))};
}

Gradients mean_gradient(const GradientContext& c) {
  const Value count =
      floor_div(size(c.input(0), DType::kInt64), maximum(size(c.output(), DType::kInt64), 1));
  const Value share = c.grad() / cast(count, c.output().dtype());
  return {broadcast_to(with_kept_axes(c, share), shape_of(c.input(0)))};
}

// Ties share the gradient equally.
Gradients extreme_gradient(const GradientContext& c) {
  const Value chosen = cast(equal(c.input(0), with_kept_axes(c, c.output())), c.output().dtype());
  return {chosen / reduce_sum(chosen, c.input(1), {.keepdims = true}) *
          with_kept_axes(c, c.grad())};
}

// Each element's share is the product of the others, found without dividing so that zeros work.
Gradients product_gradient(const GradientContext& c) {
  const Value x = c.input(0);
  const Value given = cast(reshape(c.input(1), {-1}), DType::kInt32);
  const Value axes = select(given < 0, given + rank(x), given);
  const Value reduced_last = argsort(unsorted_segment_sum(ones_like(axes), axes, rank(x)));
  const Value moved = transpose(x, reduced_last);
  const Value count = size(c.output(), DType::kInt64);
  const Value length = floor_div(size(x, DType::kInt64), maximum(count, 1));
  const Value rows = reshape(moved, stack({count, length}));
  const Value others = call("Cumprod", {rows, 1}, {{"exclusive", true}}) *
                       call("Cumprod", {rows, 1}, {{"exclusive", true}, {"reverse", true}});
  const Value shares = reshape(others * expand_dims(reshape(c.grad(), {-1}), 1), shape(moved));
  return {reshape(transpose(shares, call("InvertPermutation", {reduced_last})), shape_of(x))};
}

// The sums that run against the direction of the scan being differentiated.
Value opposite_sums(const GradientContext& c, const Value& x) {
  return cumsum(x, c.input(1), {c.attr<bool>("exclusive"), !c.attr<bool>("reverse")});
}

void define_scan(OpTable& table, std::string_view name, Prim combine,
                 graph::GradientRule gradient) {
  table.push_back({
      .name = name,
      .inputs = {{"x", kNumbers}, static_input("axis")},
      .attrs = {{"exclusive", false}, {"reverse", false}},
      .infer =
          [](const OpUse& op) {
            const std::optional<std::int64_t> axis = op.integer(1);
            if (axis && op.shape(0).has_rank()) normalize_axis(*axis, op.shape(0).rank());
            return like_first_input(op);
          },
      .gradient = std::move(gradient),
      .lower = [combine](const Lowering& op) -> Vals {
        const int axis = normalize_axis(op.static_ints(1)[0], op.shape(0).rank());
        return {
            ir::scan(combine, op[0], axis, op.attr<bool>("exclusive"), op.attr<bool>("reverse"))};
      },
  });
}

void define(OpTable& table, std::string_view name, TypeSet types, graph::GradientRule gradient,
            graph::LowerRule lower) {
  table.push_back({
      .name = name,
      .inputs = {{"input", types}, static_input("reduction_indices")},
      .attrs = {{"keep_dims", false}},
      .infer = infer_reduction,
      .gradient = std::move(gradient),
      .lower = std::move(lower),
  });
}

graph::LowerRule combining(Prim prim) {
  return [prim](const Lowering& op) -> Vals { return {reduced(op, prim, op[0])}; };
}

ValueInfos infer_position(const OpUse& op) {
  const DType dtype = dtype_attr(op, "output_type", kIndices);
  const Shape& shape = op.shape(0);
  op.expect_rank(0, 1, Shape::kMaxRank);
  const std::optional<std::int64_t> given = op.integer(1);
  if (!shape.has_rank()) return {{dtype, shape}};
  if (!given) return {{dtype, shape_of_rank(shape.rank() - 1)}};
  const int axis = normalize_axis(*given, shape.rank());
  if (shape[axis] == 0) invalid("axis {} of shape {} is empty", *given, shape);
  return {{dtype, without_axis(shape, axis)}};
}

void define_position(OpTable& table, std::string_view name, Prim extreme) {
  table.push_back({
      .name = name,
      .inputs = {{"input", kNumbers}, static_input("dimension")},
      .attrs = {{"output_type", DType::kInt64}},
      .infer = infer_position,
      .gradient = no_gradient,
      .lower = [extreme](const Lowering& op) -> Vals {
        const int axis = normalize_axis(op.static_ints(1)[0], op.shape(0).rank());
        const Val cube = ir::as_three_axes(ir::widen(op[0]), axis, axis + 1);
        const Val found =
            op.builder->emit(Prim::kArgReduce, {cube}, DType::kInt64, without_axis(cube.shape(), 1),
                             {static_cast<std::int64_t>(extreme)});
        return {ir::cast(ir::reshape(found, op.output_shape()), op.outputs[0].dtype)};
      },
  });
}

Value reduce_whole(std::string_view type, const Operand& x, const Name& name) {
  const Graph graph = graph_of({x});
  const graph::CallScope scope(graph, name, type);
  const Value value = to_value(graph, x);
  if (!value.shape().has_rank()) return call(type, {reshape(value, {-1}), 0}, {}, scope.prefix());
  Dims axes(value.shape().rank());
  std::iota(axes.begin(), axes.end(), 0);
  return call(type, {value, axes}, {}, scope.prefix());
}

}  // namespace

void define_reduction_ops(OpTable& table) {
  define(table, "Sum", kNumbers, sum_gradient, combining(Prim::kAdd));
  define(table, "Mean", kNumbers, mean_gradient, lower_mean);
  define(table, "Prod", kNumbers, product_gradient, combining(Prim::kMul));
  table.back().infer = infer_product;
  define(table, "Max", kNumbers, extreme_gradient, combining(Prim::kMax));
  define(table, "Min", kNumbers, extreme_gradient, combining(Prim::kMin));
  define(table, "All", kBools, no_gradient, combining(Prim::kAnd));
  define(table, "Any", kBools, no_gradient, combining(Prim::kOr));
  define_position(table, "ArgMax", Prim::kMax);
  define_position(table, "ArgMin", Prim::kMin);
  define_scan(table, "Cumsum", Prim::kAdd,
              [](const GradientContext& c) -> Gradients { return {opposite_sums(c, c.grad())}; });
  // As in TensorFlow, an element that is zero gets no gradient.
  define_scan(table, "Cumprod", Prim::kMul, [](const GradientContext& c) -> Gradients {
    return {call("DivNoNan", {opposite_sums(c, c.grad() * c.output()), c.input(0)})};
  });
}

}  // namespace ops

using ops::call;
using ops::reduce_whole;

Value reduce_sum(const Operand& x, const Name& name) { return reduce_whole("Sum", x, name); }
Value reduce_sum(const Operand& x, const Operand& axes, ReduceOptions options, const Name& name) {
  return call("Sum", {x, axes}, {{"keep_dims", options.keepdims}}, name);
}

Value reduce_mean(const Operand& x, const Name& name) { return reduce_whole("Mean", x, name); }
Value reduce_mean(const Operand& x, const Operand& axes, ReduceOptions options, const Name& name) {
  return call("Mean", {x, axes}, {{"keep_dims", options.keepdims}}, name);
}

Value reduce_prod(const Operand& x, const Name& name) { return reduce_whole("Prod", x, name); }
Value reduce_prod(const Operand& x, const Operand& axes, ReduceOptions options, const Name& name) {
  return call("Prod", {x, axes}, {{"keep_dims", options.keepdims}}, name);
}

Value reduce_max(const Operand& x, const Name& name) { return reduce_whole("Max", x, name); }
Value reduce_max(const Operand& x, const Operand& axes, ReduceOptions options, const Name& name) {
  return call("Max", {x, axes}, {{"keep_dims", options.keepdims}}, name);
}

Value reduce_min(const Operand& x, const Name& name) { return reduce_whole("Min", x, name); }
Value reduce_min(const Operand& x, const Operand& axes, ReduceOptions options, const Name& name) {
  return call("Min", {x, axes}, {{"keep_dims", options.keepdims}}, name);
}

Value reduce_all(const Operand& x, const Name& name) { return reduce_whole("All", x, name); }
Value reduce_all(const Operand& x, const Operand& axes, ReduceOptions options, const Name& name) {
  return call("All", {x, axes}, {{"keep_dims", options.keepdims}}, name);
}

Value reduce_any(const Operand& x, const Name& name) { return reduce_whole("Any", x, name); }
Value reduce_any(const Operand& x, const Operand& axes, ReduceOptions options, const Name& name) {
  return call("Any", {x, axes}, {{"keep_dims", options.keepdims}}, name);
}

Value cumsum(const Operand& x, const Operand& axis, ScanOptions options, const Name& name) {
  return call("Cumsum", {x, axis}, {{"exclusive", options.exclusive}, {"reverse", options.reverse}},
              name);
}

Value argmax(const Operand& x, const Operand& axis, DType dtype, const Name& name) {
  return call("ArgMax", {x, axis}, {{"output_type", dtype}}, name);
}

Value argmin(const Operand& x, const Operand& axis, DType dtype, const Name& name) {
  return call("ArgMin", {x, axis}, {{"output_type", dtype}}, name);
}

}  // namespace shardloop
