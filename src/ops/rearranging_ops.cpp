// Ops that repeat, reverse, reflect and rotate.

#include <algorithm>

#include "ops/rules.h"

namespace shardloop {
namespace ops {
namespace {

ValueInfos infer_tile(const OpUse& op) {
  const Shape multiples = op.as_shape(1);
  const Shape any = multiples.has_rank() ? shape_of_rank(multiples.rank()) : multiples;
  if (!any.is_compatible_with(op.shape(0))) {
    invalid("'multiples' has {} entries, for shape {}", any.rank(), op.shape(0));
  }
  const Shape shape = merge_shapes(op.shape(0), any);
  if (!shape.has_rank()) return {{op.dtype(0), shape}};
  Dims dims = shape.dims();
  for (int axis = 0; axis < shape.rank(); ++axis) {
    dims[axis] = multiply_sizes(dims[axis], multiples.has_rank() ? multiples[axis] : kUnknown);
  }
  return {{op.dtype(0), dims}};
}

Vals lower_tile(const Lowering& op) {
  const Dims multiples = op.static_ints(1);
  Val x = op[0];
  for (int axis = x.shape().rank() - 1; axis >= 0; --axis) {
    const Val cube = ir::as_three_axes(x, axis, axis);
    x = ir::reshape(ir::broadcast(cube, with_size(cube.shape(), 1, multiples[axis])),
                    with_size(x.shape(), axis, op.output_shape()[axis]));
  }
  return {x};
}

// Each axis is seen as two, the copy and the place in it, and the copies are summed.
Gradients tile_gradient(const GradientContext& c) {
  const Value x = c.input(0);
  const Value pairs = stack({cast(c.input(1), DType::kInt64), shape(x, DType::kInt64)}, 1);
  const Value copies = reshape(c.grad(), reshape(pairs, {-1}));
  return {reshape(reduce_sum(copies, range(0, size(pairs), 2)), shape_of(x))};
}

ValueInfos infer_reverse(const OpUse& op) {
  op.expect_rank(1, 1);
  const std::optional<Dims> axes = op.ints(1);
  if (axes && op.shape(0).has_rank()) distinct_axes(*axes, op.shape(0).rank());
  return like_first_input(op);
}

Vals lower_reverse(const Lowering& op) {
  Val x = op[0];
  for (const std::int64_t axis : distinct_axes(op.static_ints(1), x.shape().rank())) {
    x = ir::reverse(x, static_cast<int>(axis));
  }
  return {x};
}

int axis_attr(const OpUse& op, std::string_view name) {
  return normalize_axis(op.attr<std::int64_t>(name), op.shape(0).rank());
}

ValueInfos infer_reverse_sequence(const OpUse& op) {
  op.expect_rank(1, 1);
  const Shape& shape = op.shape(0);
  if (!shape.has_rank()) return like_first_input(op);
  const int batch = axis_attr(op, "batch_dim");
  if (batch == axis_attr(op, "seq_dim")) invalid("'batch_dim' and 'seq_dim' must differ");
  if (!op.shape(1).is_compatible_with({shape[batch]})) {
    invalid("lengths of shape {} do not fit axis {} of {}", op.shape(1), batch, shape);
  }
  return {{op.dtype(0), with_size(shape, batch, merge_shapes({shape[batch]}, op.shape(1))[0])}};
}

// One gather, over all the axes up to the later of the two.
Vals lower_reverse_sequence(const Lowering& op) {
  const int batch = axis_attr(op, "batch_dim");
  const int time = axis_attr(op, "seq_dim");
  const int end = std::max(batch, time) + 1;
  const Shape front = Dims(op[0].dims().begin(), op[0].dims().begin() + end);
  const Val lengths = ir::reshape(ir::check_range(op[1], 0, front[time] + 1, "seq_lengths"),
                                  with_size(Dims(end, 1), batch, front[batch]));
  const Val step = ir::coordinates(*op.builder, front, time);
  const Val moved = ir::select(step < lengths, lengths - 1.0 - 2.0 * step, ir::zero_like(step));
  const Val rows = ir::reshape(ir::iota(*op.builder, front.elements()), front) +
                   moved * ir::index_constant(*op.builder, product(front.dims(), time + 1, end));
  return {ir::reshape(ir::gather(ir::as_three_axes(op[0], 0, end), rows, 1), op.shape(0))};
}

// 1 if a reflection leaves out the edge itself.
int skipped_edge(const OpUse& op) {
  const auto& mode = op.attr<std::string>("mode");
  if (mode != "REFLECT" && mode != "SYMMETRIC") {
    invalid("'mode' must be REFLECT or SYMMETRIC, not '{}'", mode);
  }
  return mode == "REFLECT" ? 1 : 0;
}

ValueInfos infer_mirror_pad(const OpUse& op) {
  const int skipped = skipped_edge(op);
  const Shape& shape = op.shape(0);
  const Shape padded = padded_shape(op, shape, 1);
  const KnownInts amounts = op.known_ints(1).value_or(KnownInts());
  for (int i = 0; shape.has_rank() && i < std::ssize(amounts); ++i) {
    const std::int64_t amount = amounts[i].value_or(0);
    if (amount > 0 && shape[i / 2] != kUnknown && amount > shape[i / 2] - skipped) {
      invalid("axis {} of shape {} is too short to mirror {} entries", i / 2, shape, amount);
    }
  }
  return {{op.dtype(0), padded}};
}

Vals lower_mirror_pad(const Lowering& op) {
  const int skipped = skipped_edge(op);
  const Dims amounts = op.static_ints(1);
  Val x = op[0];
  for (int axis = x.shape().rank() - 1; axis >= 0; --axis) {
    const std::int64_t before = amounts[2 * axis];
    const std::int64_t last = x.dims()[axis] - 1;
    x = ir::concat({ir::take_every(x, axis, before - 1 + skipped, before, -1), x,
                    ir::take_every(x, axis, last - skipped, amounts[2 * axis + 1], -1)},
                   axis);
  }
  return {x};
}

ValueInfos infer_roll(const OpUse& op) {
  op.expect_rank(0, 1, Shape::kMaxRank);
  op.expect_rank(1, 0, 1);
  merge_shapes(op.shape(1), op.shape(2));
  for (const std::int64_t axis : op.ints(2).value_or(Dims())) {
    if (op.shape(0).has_rank()) normalize_axis(axis, op.shape(0).rank());
  }
  return like_first_input(op);
}

Vals lower_roll(const Lowering& op) {
  const Dims shifts = op.static_ints(1);
  const Dims axes = op.static_ints(2);
  Val x = op[0];
  for (std::size_t i = 0; i < axes.size() && x.elements() > 0; ++i) {
    const int axis = normalize_axis(axes[i], x.shape().rank());
    const std::int64_t size = x.dims()[axis];
    const std::int64_t shift = (shifts[i] % size + size) % size;
    x = ir::concat({ir::slice(x, axis, size - shift, shift), ir::slice(x, axis, 0, size - shift)},
                   axis);
  }
  return {x};
}

Gradients own_inverse_gradient(const GradientContext& c) {
  return {repeat_op(c, {c.grad(), c.input(1)})};
}

}  // namespace

void define_rearranging_ops(OpTable& table) {
  table.push_back({
      .name = "Tile",
      .inputs = {{"input"}, static_input("multiples")},
      .infer = infer_tile,
      .gradient = tile_gradient,
      .lower = lower_tile,
  });
  table.push_back({
      .name = "ReverseV2",
      .inputs = {{"tensor"}, static_input("axis")},
      .infer = infer_reverse,
      .gradient = own_inverse_gradient,
      .lower = lower_reverse,
  });
  table.push_back({
      .name = "ReverseSequence",
      .inputs = {{"input"}, own_type("seq_lengths", kIndices)},
      .attrs = {required("seq_dim", std::int64_t{0}), {"batch_dim", std::int64_t{0}}},
      .infer = infer_reverse_sequence,
      .gradient = own_inverse_gradient,
      .lower = lower_reverse_sequence,
  });
  table.push_back({
      .name = "MirrorPad",
      .inputs = {{"input"}, static_input("paddings")},
      .attrs = {required("mode", std::string())},
      .infer = infer_mirror_pad,
      .gradient = selection_gradient,
      .lower = lower_mirror_pad,
  });
  table.push_back({
      .name = "Roll",
      .inputs = {{"input"}, static_input("shift"), static_input("axis")},
      .infer = infer_roll,
      .gradient = [](const GradientContext& c) -> Gradients {
        return {repeat_op(c, {c.grad(), -c.input(1), c.input(2)})};
      },
      .lower = lower_roll,
  });
}

}  // namespace ops

Value tile(const Operand& x, const Operand& multiples, const Name& name) {
  return ops::call("Tile", {x, multiples}, {}, name);
}

Value reverse(const Operand& x, const Operand& axes, const Name& name) {
  return ops::call("ReverseV2", {x, axes}, {}, name);
}

}  // namespace shardloop
