#include "ir/emit.h"

#include <algorithm>
#include <utility>

#include "core/dtypes.h"
#include "core/errors.h"
#include "core/shapes.h"
#include "core/stored_types.h"
#include "core/tensors.h"

namespace shardloop::ir {
namespace {

// The type that a stored-only one is cast through on its way to or from `other`.
DType cast_partner(DType stored, DType other) {
  if (is_complex(stored) && is_complex(other)) return other;
  switch (stored) {
    case DType::kFloat16:
    case DType::kComplex64: return DType::kFloat32;
    case DType::kComplex128: return DType::kFloat64;
    case DType::kUInt32: return DType::kInt64;
    case DType::kUInt64:
      if (other == DType::kFloat64 || other == DType::kComplex128) return DType::kFloat64;
      if (other == DType::kFloat16 || other == DType::kComplex64) return DType::kFloat32;
      return is_floating(other) ? DType::kFloat32 : DType::kInt64;
    default: return DType::kInt32;
  }
}

}  // namespace

Val scalar_like(Val like, double number) {
  return like.builder().constant(scalar_tensor(like.dtype(), number));
}

Val zeros(Builder& builder, DType dtype, const Shape& shape) {
  return broadcast(builder.constant(Tensor(dtype, {})), shape);
}

Val iota(Builder& builder, std::int64_t count) {
  return builder.emit(Prim::kIota, {}, DType::kInt64, {count});
}

Val elementwise(Prim prim, Vals operands) {
  const DType dtype = is_comparison(prim) ? DType::kBool : operands.back().dtype();
  Shape shape;
  for (const Val operand : operands) shape = broadcast_shapes(shape, operand.shape());
  for (Val& operand : operands) {
    operand = broadcast(prim == Prim::kSelect ? operand : widen(operand), shape);
  }
  const DType computed = is_comparison(prim) ? dtype : operands.back().dtype();
  return cast(operands[0].builder().emit(prim, operands, computed, shape), dtype);
}

Val cast(Val x, DType dtype) {
  if (x.dtype() == dtype) return x;
  if (is_stored_only(x.dtype())) {
    return cast(x.builder().emit(Prim::kCast, {x}, cast_partner(x.dtype(), dtype), x.shape()),
                dtype);
  }
  if (is_stored_only(dtype)) {
    return x.builder().emit(Prim::kCast, {cast(x, cast_partner(dtype, x.dtype()))}, dtype,
                            x.shape());
  }
  if (x.dtype() != DType::kFloat32 && dtype != DType::kFloat32 &&
      (x.dtype() == DType::kBFloat16 || dtype == DType::kBFloat16)) {
    return cast(cast(x, DType::kFloat32), dtype);
  }
  return x.builder().emit(Prim::kCast, {x}, dtype, x.shape());
}

Val widen(Val x) { return x.dtype() == DType::kBFloat16 ? cast(x, DType::kFloat32) : x; }

Val select(Val condition, Val x, Val y) { return elementwise(Prim::kSelect, {condition, x, y}); }

Val binary(Prim prim, const Term& x, const Term& y) {
  return elementwise(prim, {x.value ? x.value : scalar_like(y.value, x.number),
                            y.value ? y.value : scalar_like(x.value, y.number)});
}

Val reshape(Val x, const Shape& shape) {
  return x.shape() == shape ? x : x.builder().emit(Prim::kReshape, {x}, x.dtype(), shape);
}

Val broadcast(Val x, const Shape& shape) {
  if (x.elements() == shape.elements()) return reshape(x, shape);
  return x.builder().emit(Prim::kBroadcast, {x}, x.dtype(), shape);
}

Val transpose(Val x, const Dims& permutation) {
  const Access access = Access::whole(x.dims()).transposed(permutation);
  if (access.is_contiguous()) return reshape(x, access.dims);
  return x.builder().emit(Prim::kTranspose, {x}, x.dtype(), access.dims, permutation);
}

Val slice(Val x, const Dims& starts, const Dims& sizes) {
  return sizes == x.dims() ? x : x.builder().emit(Prim::kSlice, {x}, x.dtype(), sizes, starts);
}

Val slice(Val x, int axis, std::int64_t start, std::int64_t size) {
  Dims starts(x.dims().size(), 0);
  starts[axis] = start;
  return slice(x, starts, with_size(x.shape(), axis, size).dims());
}

Val concat(const Vals& parts, int axis) {
  Vals kept;
  std::int64_t size = 0;
  for (const Val part : parts) {
    size += part.dims()[axis];
    if (part.dims()[axis] > 0) kept.push_back(part);
  }
  if (kept.size() <= 1) return kept.empty() ? parts[0] : kept[0];
  return kept[0].builder().emit(Prim::kConcat, kept, kept[0].dtype(),
                                with_size(kept[0].shape(), axis, size), {axis});
}

Val stack(const Vals& parts, int axis) {
  Vals expanded;
  for (const Val part : parts) expanded.push_back(reshape(part, with_axis(part.shape(), axis, 1)));
  return concat(expanded, axis);
}

Val pick(Val x, int axis, std::int64_t index) {
  return reshape(slice(x, axis, index, 1), without_axis(x.shape(), axis));
}

Val as_three_axes(Val x, int begin, int end) {
  const Dims& dims = x.dims();
  return reshape(x, {product(dims, 0, begin), product(dims, begin, end),
                     product(dims, end, std::ssize(dims))});
}

Val reduce(Prim combine, Val x, Dims axes) {
  const DType dtype = x.dtype();
  x = widen(x);
  std::ranges::sort(axes);
  // One primitive for each run of adjacent axes, from the innermost.
  while (!axes.empty()) {
    const int end = static_cast<int>(axes.back()) + 1;
    int begin = end;
    Dims kept = x.dims();
    for (; !axes.empty() && axes.back() == begin - 1; axes.pop_back()) kept[--begin] = 1;
    if (product(x.dims(), begin, end) == 1) continue;
    const Val cube = as_three_axes(x, begin, end);
    x = reshape(x.builder().emit(Prim::kReduce, {cube}, x.dtype(), without_axis(cube.shape(), 1),
                                 {static_cast<std::int64_t>(combine)}),
                kept);
  }
  return cast(x, dtype);
}

Val matmul(Val a, Val b, bool transpose_a, bool transpose_b) {
  Dims shape = a.dims();
  shape.rbegin()[1] = a.shape()[transpose_a ? -1 : -2];
  shape.back() = b.shape()[transpose_b ? -2 : -1];
  const Vals wide{widen(a), widen(b)};
  return cast(a.builder().emit(Prim::kMatMul, wide, wide[0].dtype(), shape,
                               {transpose_a ? 1 : 0, transpose_b ? 1 : 0}),
              a.dtype());
}

Val check_range(Val indices, std::int64_t low, std::int64_t high, std::string name) {
  const Val wide = cast(indices, DType::kInt64);
  return wide.builder().emit({.prim = Prim::kCheckRange,
                              .operands = {wide.id()},
                              .ints = {low, high},
                              .text = std::move(name)},
                             {wide.type()})[0];
}

Val gather(Val x, Val indices, int axis) {
  const Val cube = as_three_axes(x, axis, axis + 1);
  const Val rows = x.builder().emit(Prim::kGather, {cube, reshape(indices, {indices.elements()})},
                                    x.dtype(), with_size(cube.shape(), 1, indices.elements()));
  Dims dims = x.dims();
  dims.insert(dims.erase(dims.begin() + axis), indices.dims().begin(), indices.dims().end());
  return reshape(rows, dims);
}

Val scatter_add(Val x, Val indices, Val updates) {
  const std::int64_t width = product(x.dims(), 1, x.shape().rank());
  const Val table = reshape(widen(x), {x.dims()[0], width});
  const Vals operands{table, reshape(indices, {indices.elements()}),
                      reshape(widen(updates), {indices.elements(), width})};
  const Val sum = x.builder().emit(Prim::kScatterAdd, operands, table.dtype(), table.shape());
  return cast(reshape(sum, x.shape()), x.dtype());
}

Val distribute(Val x) {
  const int replicas = static_cast<int>(x.dims()[0]);
  const Shape shape = without_axis(x.shape(), 0);
  if (replicas == 1) return reshape(x, shape);
  return x.builder().emit({.prim = Prim::kDistribute, .operands = {x.id()}, .replicas = replicas},
                          {{x.dtype(), shape}})[0];
}

Val collect(Val x, int replicas) {
  const Shape shape = with_axis(x.shape(), 0, replicas);
  if (x.type().replicas == 1) return broadcast(x, shape);
  return x.builder().emit_exactly({.prim = Prim::kCollect, .operands = {x.id()}},
                                  {{x.dtype(), shape}})[0];
}

Val replica_id(Builder& builder, int replicas) { return distribute(iota(builder, replicas)); }

Val convert(Val x, const Type& type) {
  if (x.type() == type) return x;
  ensure(x.type().replicas == 1 || x.type().replicas == type.replicas,
         "a conversion keeps what differs among replicas");
  if (!x.shape().is_compatible_with(type.shape)) {
    invalid("expected shape {}, but found {}", type.shape, x.shape());
  }
  return x.builder().emit({.prim = Prim::kConvert, .operands = {x.id()}, .replicas = type.replicas},
                          {type})[0];
}

}  // namespace shardloop::ir
