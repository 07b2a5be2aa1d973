#include "ops/rules.h"

#include <algorithm>

#include "graph/type_error.h"

namespace shardloop::ops {

DType dtype_attr(const OpUse& op, std::string_view name, TypeSet types) {
  const DType dtype = op.attr<DType>(name);
  if (!types.contains(dtype)) graph::mistyped("'{}' cannot be {}", name, dtype);
  return dtype;
}

std::int64_t add_sizes(std::int64_t a, std::int64_t b) {
  std::int64_t sum = kUnknown;
  if (a != kUnknown && b != kUnknown && __builtin_add_overflow(a, b, &sum)) {
    invalid("sizes {} and {} are too large to add", a, b);
  }
  return sum;
}

std::int64_t multiply_sizes(std::int64_t a, std::int64_t b) {
  return a == 0 || b == 0 ? 0 : Shape{a, b}.elements();
}

Dims distinct_axes(Dims axes, int rank) {
  for (std::int64_t& axis : axes) axis = normalize_axis(axis, rank);
  std::ranges::sort(axes);
  if (const auto twice = std::ranges::adjacent_find(axes); twice != axes.end()) {
    invalid("axis {} is given twice", *twice);
  }
  return axes;
}

void expect_part_count(std::int64_t count) {
  if (count < 0 || count > 1 << 20) invalid("cannot make {} parts; the limit is 2^20", count);
}

Shape padded_shape(const OpUse& op, const Shape& shape, int paddings) {
  const Shape expected{shape.has_rank() ? shape.rank() : kUnknown, 2};
  if (!op.shape(paddings).is_compatible_with(expected)) {
    invalid("'{}' must have shape {}, not {}", op.input_def(paddings).name, expected,
            op.shape(paddings));
  }
  Shape padded = merge_shapes(shape, shape_of_rank(merge_shapes(expected, op.shape(paddings))[0]));
  if (!padded.has_rank()) return padded;
  Dims dims = padded.dims();
  const KnownInts amounts = op.known_ints(paddings).value_or(KnownInts(2 * dims.size()));
  for (std::size_t i = 0; i < amounts.size(); ++i) {
    if (amounts[i].value_or(0) < 0) invalid("'{}' cannot be negative", op.input_def(paddings).name);
    dims[i / 2] = add_sizes(dims[i / 2], amounts[i].value_or(kUnknown));
  }
  return dims;
}

Shape shape_after(const OpUse& op, int data, int ids) {
  const Shape& whole = op.shape(data);
  const Shape& front = op.shape(ids);
  if (!whole.has_rank() || !front.has_rank()) return Shape::unknown();
  const auto rest = whole.dims().begin() + std::min(front.rank(), whole.rank());
  if (!front.is_compatible_with(Dims(whole.dims().begin(), rest))) {
    invalid("the data's shape, {}, must start with that of its indices, {}", whole, front);
  }
  return Dims(rest, whole.dims().end());
}

bool channels_first(const OpUse& op) {
  const auto& format = op.attr<std::string>("data_format");
  if (format != "NHWC" && format != "NCHW") {
    invalid("'data_format' must be NHWC or NCHW, not '{}'", format);
  }
  return format == "NCHW";
}

ValueInfos like_first_input(const OpUse& op) { return {{op.dtype(0), op.shape(0)}}; }
ValueInfos no_outputs(const OpUse& /*op*/) { return {}; }

Gradients no_gradient(const GradientContext& /*c*/) { return {}; }
Gradients pass_gradient(const GradientContext& c) { return {c.incoming()}; }

Gradients selection_gradient(const GradientContext& c) {
  Operands operands{positions_in(c.input(0))};
  for (int i = 1; i < c.input_count(); ++i) operands.emplace_back(c.input(i));
  return {sum_at_positions(c.grad(), repeat_op(c, operands), c.input(0))};
}

Value positions_in(const Value& x) {
  return reshape(range(0, size(x, DType::kInt64)), shape_of(x));
}

Value sum_at_positions(const Value& parts, const Value& positions, const Value& x) {
  return reshape(unsorted_segment_sum(parts, positions, size(x, DType::kInt64)), shape_of(x));
}

Value repeat_op(const GradientContext& c, const Operands& operands, std::string_view type) {
  return call(type.empty() ? c.node().def->name : type, operands, c.node().attrs);
}

Value shape_of(const Value& x) {
  const bool handle = x.dtype() == DType::kResource;
  const Shape known = handle ? graph::Access::node(x.op()).state_info().shape : x.shape();
  return known.is_static() ? constant(x.graph(), known.dims(), "Shape") : shape(x);
}

Value sum_to_shape_of(const Value& grad, const Value& x) {
  if (x.shape().is_static() && grad.shape() == x.shape()) return grad;
  const Value target = shape_of(x);
  const Value axes = call("BroadcastGradientArgs", {target, shape_of(grad)});
  return reshape(reduce_sum(grad, axes), target);
}

Value along_axis(const Value& like, const Value& axis, const Operand& size, const Operand& others) {
  const Value axes = rank(like);
  const Value chosen = floor_mod(cast(reshape(axis, {}), DType::kInt32), axes);
  return select(equal(range(0, axes), chosen), size, others);
}

Gradient sparse_gradient(const Value& rows, const Value& indices, const Value& table) {
  const Value dense_shape = shape_of(table);
  if (indices.shape().has_rank() && indices.shape().rank() == 1) {
    return {rows, indices, dense_shape};
  }
  const Value count = expand_dims(size(indices), 0);
  return {reshape(rows, concat({count, slice(dense_shape, {1}, {-1})}, 0)), reshape(indices, count),
          dense_shape};
}

}  // namespace shardloop::ops
