#include "ir/compose.h"

#include <utility>

#include "core/shapes.h"
#include "ir/emit.h"

namespace shardloop::ir {

Val zero_like(Val like) { return zeros(like.builder(), like.dtype(), {}); }

Val index_constant(Builder& builder, std::int64_t value) {
  return builder.constant(Tensor::scalar(value));
}

Val coordinates(Builder& builder, const Shape& shape, int axis) {
  return reshape(iota(builder, shape[axis]), with_size(Dims(shape.rank(), 1), axis, shape[axis]));
}

Val apply(Function function, Vals operands) {
  const DType dtype = operands[0].dtype();
  const Shape shape = broadcast_shapes(operands[0].shape(), operands.back().shape());
  for (Val& operand : operands) operand = broadcast(widen(operand), shape);
  return cast(operands[0].builder().emit(Prim::kFunction, operands, operands[0].dtype(), shape,
                                         {static_cast<std::int64_t>(function)}),
              dtype);
}

Val quotient(Val x, Val y) {
  if (is_floating(x.dtype())) return x / y;
  const Val floored = binary(Prim::kFloorDiv, x, y);
  const Val inexact = binary(Prim::kNe, floored * y, x);
  return select(binary(Prim::kAnd, floored < 0.0, inexact), floored + 1.0, floored);
}

Val scan(Prim combine, Val x, int axis, bool exclusive, bool reversed) {
  const Val cube = as_three_axes(widen(x), axis, axis + 1);
  const Val result =
      x.builder().emit(Prim::kScan, {cube}, cube.dtype(), cube.shape(),
                       {static_cast<std::int64_t>(combine), exclusive ? 1 : 0, reversed ? 1 : 0});
  return cast(reshape(result, x.shape()), x.dtype());
}

Val top_k(Val x, std::int64_t k) {
  const int last = x.shape().rank() - 1;
  const std::int64_t rows = product(x.dims(), 0, last);
  const Val found = x.builder().emit(Prim::kTopK, {reshape(widen(x), {rows, x.dims()[last]})},
                                     DType::kInt64, {rows, k});
  return reshape(found, with_size(x.shape(), last, k));
}

Val take_every(Val x, int axis, std::int64_t start, std::int64_t count, std::int64_t step) {
  if (step == 1 || count <= 1) return slice(x, axis, count == 0 ? 0 : start, count);
  Builder& builder = x.builder();
  return gather(
      x, index_constant(builder, start) + iota(builder, count) * index_constant(builder, step),
      axis);
}

Val reverse(Val x, int axis) { return take_every(x, axis, x.dims()[axis] - 1, x.dims()[axis], -1); }

Val pad(Val x, int axis, std::int64_t before, std::int64_t after, Val filler) {
  const auto margin = [&](std::int64_t size) {
    return broadcast(filler, with_size(x.shape(), axis, size));
  };
  return before == 0 && after == 0 ? x : concat({margin(before), x, margin(after)}, axis);
}

Val gather_batched(Val x, Val indices, int axis, int batch) {
  const Dims& dims = x.dims();
  const std::int64_t batches = product(dims, 0, batch);
  const std::int64_t before = product(dims, batch, axis);
  const std::int64_t after = product(dims, axis + 1, std::ssize(dims));
  const std::int64_t count = product(indices.dims(), batch, indices.shape().rank());
  const Val starts = reshape(iota(x.builder(), batches * before), {batches, before, 1}) *
                     index_constant(x.builder(), dims[axis]);
  return gather(reshape(x, {batches * before * dims[axis], after}),
                starts + reshape(indices, {batches, 1, count}), 0);
}

Val scatter(Prim combine, Val x, Val indices, Val updates) {
  if (combine == Prim::kAdd) return scatter_add(x, indices, updates);
  if (combine == Prim::kSub) return scatter_add(x, indices, 0.0 - updates);
  const std::int64_t width = product(x.dims(), 1, x.shape().rank());
  const auto rows = [&](Val value, std::int64_t count) {
    return reshape(combine == Prim::kSelect ? value : widen(value), {count, width});
  };
  const Vals operands{rows(x, x.dims()[0]), reshape(indices, {indices.elements()}),
                      rows(updates, indices.elements())};
  const Val table = x.builder().emit(Prim::kScatter, operands, operands[0].dtype(),
                                     operands[0].shape(), {static_cast<std::int64_t>(combine)});
  return cast(reshape(table, x.shape()), x.dtype());
}

void expect_all(Val condition, std::string message) {
  const Val all = reshape(reduce(Prim::kAnd, reshape(condition, {condition.elements()}), {0}), {});
  all.builder().emit({.prim = Prim::kAssert, .operands = {all.id()}, .text = std::move(message)},
                     {});
}

}  // namespace shardloop::ir
