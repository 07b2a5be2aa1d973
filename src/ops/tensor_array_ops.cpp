// The storage of a TensorArray: one tensor with a row for each element. Rows are padded with zeros
// to the largest element. Until the first is written, their shape may be open: a blank is [n, 0].

#include <algorithm>

#include "ops/rules.h"

namespace shardloop::ops {
namespace {

bool is_blank(const Shape& shape) { return shape.has_rank() && shape.rank() == 2 && shape[1] == 0; }

// Crops or pads each axis. What has no elements fits, and is fitted by, any rank.
Val fitted(Val x, const Shape& shape) {
  if (x.elements() == 0 || shape.elements() == 0) return ir::zeros(x.builder(), x.dtype(), shape);
  for (int axis = 0; axis < shape.rank(); ++axis) {
    const std::int64_t kept = std::min(x.dims()[axis], shape[axis]);
    x = ir::pad(ir::slice(x, axis, 0, kept), axis, 0, shape[axis] - kept, ir::zero_like(x));
  }
  return x;
}

ValueInfos infer_fit(const OpUse& op) {
  const Shape& from = op.shape(0);
  const Shape to = op.as_shape(1);
  if (from.elements() > 0 && to.elements() > 0 && from.rank() != to.rank()) {
    invalid("an element of shape {} cannot be given shape {}", from, to);
  }
  return {{op.dtype(0), to}};
}

ValueInfos infer_write(const OpUse& op) {
  op.expect_rank(0, 1, Shape::kMaxRank);
  op.expect_rank(1, 1);
  op.expect_rank(2, 1, Shape::kMaxRank);
  const Shape& array = op.shape(0);
  const Shape& values = op.shape(2);
  if (!values.has_rank()) return {{op.dtype(0), values}};
  if (!op.shape(1).is_compatible_with({values[0]})) {
    invalid("{} indices were given for {} elements", op.shape(1)[0], values[0]);
  }
  if (!array.has_rank()) return {{op.dtype(0), shape_of_rank(values.rank())}};
  Dims dims = with_size(values, 0, array[0]).dims();
  if (is_blank(array)) return {{op.dtype(0), dims}};
  if (array.rank() != values.rank()) {
    if (array.is_compatible_with({kUnknown, 0})) return {{op.dtype(0), dims}};
    invalid("an element of shape {} cannot join ones of shape {}", without_axis(values, 0),
            without_axis(array, 0));
  }
  for (int axis = 1; axis < array.rank(); ++axis) {
    const bool known = array[axis] != kUnknown && dims[axis] != kUnknown;
    dims[axis] = known ? std::max(array[axis], dims[axis]) : kUnknown;
  }
  return {{op.dtype(0), dims}};
}

Vals lower_write(const Lowering& op) {
  const Shape& shape = op.output_shape();
  return {ir::scatter(Prim::kSelect, fitted(op[0], shape),
                      ir::check_range(op[1], 0, shape[0], "index"),
                      fitted(op[2], with_size(shape, 0, op.shape(2)[0])))};
}

Value fit_to(const Value& x, const Value& like) { return call("ArrayFit", {x, shape_of(like)}); }

Gradients write_gradient(const GradientContext& c) {
  const Value rows = gather(c.grad(), c.input(1));
  const auto rest = [&] { return call("ArrayWrite", {c.grad(), c.input(1), zeros_like(rows)}); };
  return c.each(
      {[&] { return fit_to(rest(), c.input(0)); }, {}, [&] { return fit_to(rows, c.input(2)); }});
}

}  // namespace

void define_tensor_array_ops(OpTable& table) {
  table.push_back({
      .name = "ArrayBlank",
      .inputs = {static_input("size")},
      .attrs = {required("dtype", DType())},
      .infer = [](const OpUse& op) -> ValueInfos {
        if (const auto size = op.integer(0); size && *size < 0)
          invalid("'size' cannot be {}", *size);
        // Whatever takes its place may have any rank.
        return {{dtype_attr(op, "dtype", graph::kHeld), Shape::unknown()}};
      },
      .gradient = no_gradient,
      .lower = [](const Lowering& op) -> Vals {
        return {ir::zeros(*op.builder, op.outputs[0].dtype, {op.static_ints(0)[0], 0})};
      },
      .blank = true,
  });
  table.push_back({
      .name = "ArrayFit",
      .inputs = {{"input"}, static_input("shape")},
      .infer = infer_fit,
      .gradient = [](const GradientContext& c) -> Gradients {
        return {fit_to(c.grad(), c.input(0))};
      },
      .lower = [](const Lowering& op) -> Vals { return {fitted(op[0], op.output_shape())}; },
  });
  table.push_back({
      .name = "ArrayWrite",
      .inputs = {{"array"}, own_type("indices", kIndices), {"values"}},
      .infer = infer_write,
      .gradient = write_gradient,
      .lower = lower_write,
  });
}

}  // namespace shardloop::ops
