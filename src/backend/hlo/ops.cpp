#include "backend/hlo/ops.h"

#include <algorithm>
#include <limits>
#include <numeric>
#include <utility>

#include "core/dtypes.h"
#include "core/errors.h"
#include "ir/ranges.h"

namespace shardloop::hlo {
namespace {

using ir::Prim;

Hlos starts_along(const Hlo& x, int axis, const Hlo& start) {
  Hlos starts(x.rank(), integer_like(start, 0));
  starts[axis] = start;
  return starts;
}

Dims resized(Dims dims, int axis, std::int64_t size) {
  dims[axis] = size;
  return dims;
}

Dims sizes_without(const Hlo& x, const Dims& axes) {
  Dims dims;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (std::ranges::count(axes, axis) == 0) dims.push_back(x.dims[axis]);
  }
  return dims;
}

}  // namespace

Dims axes_between(std::int64_t begin, std::int64_t end) {
  Dims axes(end - begin);
  std::iota(axes.begin(), axes.end(), begin);
  return axes;
}

Dims joined(Dims front, const Dims& back) {
  front.insert(front.end(), back.begin(), back.end());
  return front;
}

DType position_type(std::int64_t count) {
  return count <= std::numeric_limits<std::int32_t>::max() ? DType::kInt32 : DType::kInt64;
}

Hlo full_like(const Hlo& like, double number) { return like.writer->full(like, number); }

Hlo integer_like(const Hlo& like, std::int64_t number) {
  return like.writer->integer(like, number);
}

Hlo iota(Writer& writer, const TensorType& type, int axis) {
  return writer.op("iota", {}, type, fmt::format("iota_dimension = {} : i64", axis));
}

Hlo map(std::string_view name, const Hlos& operands) {
  return operands[0].writer->op(name, operands, operands[0]);
}

Hlo combine(Prim prim, const Hlo& x, const Hlo& y) {
  switch (prim) {
    case Prim::kAdd: return x + y;
    case Prim::kMul: return x * y;
    case Prim::kDiv: return map("divide", {x, y});
    case Prim::kMax: return map("maximum", {x, y});
    case Prim::kMin: return map("minimum", {x, y});
    case Prim::kAnd: return x & y;
    case Prim::kOr: return x | y;
    case Prim::kSelect: return y;
    default: fail(ErrorCode::kInternal, "{} combines nothing", to_string(prim));
  }
}

Hlo neutral(Writer& writer, Prim prim, DType dtype) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  const TensorType type{dtype, {}};
  if (prim != Prim::kMax && prim != Prim::kMin) {
    return writer.full(type, prim == Prim::kMul || prim == Prim::kAnd ? 1 : 0);
  }
  if (is_floating(dtype)) return writer.full(type, prim == Prim::kMax ? -kInfinity : kInfinity);
  const ir::Interval all = ir::Interval::of(dtype);
  return writer.integer(type, prim == Prim::kMax ? all.low : all.high);
}

Hlo compare(const Hlo& x, std::string_view direction, const Hlo& y) {
  // The type is optional, but without it XLA compares constants as unsigned.
  std::string_view type = is_index(x.dtype) ? "SIGNED" : "UNSIGNED";
  if (is_floating(x.dtype)) type = "FLOAT";
  return x.writer->op("compare", {x, y}, {DType::kBool, x.dims},
                      fmt::format("comparison_direction = #stablehlo<comparison_direction {}>, "
                                  "compare_type = #stablehlo<comparison_type {}>",
                                  direction, type));
}

Hlo compare(const Hlo& x, std::string_view direction, double number) {
  return compare(x, direction, full_like(x, number));
}

Hlo is_nan(const Hlo& x) { return compare(x, "NE", x); }

Hlo select(const Hlo& condition, const Hlo& x, const Hlo& y) {
  return x.writer->op("select",
                      {broadcast(condition, x.dims, axes_between(0, condition.rank())), x, y}, x);
}

Hlo convert(const Hlo& x, DType dtype) {
  return x.dtype == dtype ? x : x.writer->op("convert", {x}, {dtype, x.dims});
}

Hlo broadcast(const Hlo& x, const Dims& dims, const Dims& axes) {
  if (x.dims == dims) return x;
  return x.writer->op("broadcast_in_dim", {x}, {x.dtype, dims},
                      "broadcast_dimensions = " + array_text(axes));
}

Hlo repeat(const Hlo& x, const Dims& front) {
  const auto added = std::ssize(front);
  return broadcast(x, joined(front, x.dims), axes_between(added, added + x.rank()));
}

Hlo transpose(const Hlo& x, const Dims& permutation) {
  if (std::ranges::is_sorted(permutation)) return x;
  Dims dims;
  for (const std::int64_t axis : permutation) dims.push_back(x.dims[axis]);
  return x.writer->op("transpose", {x}, {x.dtype, dims},
                      "permutation = " + array_text(permutation));
}

Hlo reverse(const Hlo& x, const Dims& axes) {
  return x.writer->op("reverse", {x}, x, "dimensions = " + array_text(axes));
}

Hlo slice(const Hlo& x, const Dims& starts, const Dims& sizes) {
  if (sizes == x.dims) return x;
  Dims limits = starts;
  for (int axis = 0; axis < x.rank(); ++axis) limits[axis] += sizes[axis];
  return x.writer->op(
      "slice", {x}, {x.dtype, sizes},
      fmt::format("start_indices = {}, limit_indices = {}, strides = {}", array_text(starts),
                  array_text(limits), array_text(Dims(x.rank(), 1))));
}

Hlo slice(const Hlo& x, int axis, std::int64_t start, std::int64_t size) {
  return slice(x, resized(Dims(x.rank(), 0), axis, start), resized(x.dims, axis, size));
}

Hlo pick(const Hlo& x, int axis, std::int64_t index) {
  return reshape(slice(x, axis, index, 1), sizes_without(x, {axis}));
}

Hlo concat(const Hlos& parts, int axis) {
  if (parts.size() == 1) return parts[0];
  std::int64_t size = 0;
  for (const Hlo& part : parts) size += part.dims[axis];
  return parts[0].writer->op("concatenate", parts,
                             {parts[0].dtype, resized(parts[0].dims, axis, size)},
                             fmt::format("dimension = {} : i64", axis));
}

Hlo stack(const Hlos& parts, int axis) {
  Dims dims = parts[0].dims;
  dims.insert(dims.begin() + axis, 1);
  Hlos expanded;
  for (const Hlo& part : parts) expanded.push_back(reshape(part, dims));
  return concat(expanded, axis);
}

Hlo pad(const Hlo& x, int axis, std::int64_t before, std::int64_t after, const Hlo& filler) {
  if (before == 0 && after == 0) return x;
  const Dims none(x.rank(), 0);
  return x.writer->op(
      "pad", {x, filler}, {x.dtype, resized(x.dims, axis, before + x.dims[axis] + after)},
      fmt::format("edge_padding_low = {}, edge_padding_high = {}, interior_padding = {}",
                  array_text(resized(none, axis, before)), array_text(resized(none, axis, after)),
                  array_text(none)));
}

Hlo slice_at(const Hlo& x, int axis, const Hlo& start, std::int64_t size) {
  Hlos operands = starts_along(x, axis, start);
  operands.insert(operands.begin(), x);
  const Dims sizes = resized(x.dims, axis, size);
  return x.writer->op("dynamic_slice", operands, {x.dtype, sizes},
                      "slice_sizes = " + array_text(sizes));
}

Hlo update_at(const Hlo& x, int axis, const Hlo& start, const Hlo& part) {
  Hlos operands = starts_along(x, axis, start);
  operands.insert(operands.begin(), {x, reshape(part, resized(x.dims, axis, 1))});
  return x.writer->op("dynamic_update_slice", operands, x);
}

std::string combiner(Writer& writer, Prim prim, DType dtype) {
  return writer.region({{dtype, {}}, {dtype, {}}},
                       [&](const Hlos& x) { return Hlos{combine(prim, x[0], x[1])}; });
}

Hlo reduce(Prim prim, const Hlo& x, const Dims& axes) {
  if (axes.empty()) return x;
  Writer& writer = *x.writer;
  return writer.op("reduce", {x, neutral(writer, prim, x.dtype)}, {x.dtype, sizes_without(x, axes)},
                   "dimensions = " + array_text(axes), {combiner(writer, prim, x.dtype)});
}

std::string precision_text(bool fast) {
  return fmt::format("precision_config = [#stablehlo<precision {0}>, #stablehlo<precision {0}>]",
                     fast ? "DEFAULT" : "HIGHEST");
}

Hlo dot(const Hlo& x, const DotAxes& of_x, const Hlo& y, const DotAxes& of_y, DType dtype,
        bool fast) {
  Dims dims;
  for (const std::int64_t axis : of_x.batch) dims.push_back(x.dims[axis]);
  dims = joined(joined(dims, sizes_without(x, joined(of_x.batch, of_x.summed))),
                sizes_without(y, joined(of_y.batch, of_y.summed)));
  const std::string batches =
      of_x.batch.empty()
          ? ""
          : fmt::format("lhs_batching_dimensions = {}, rhs_batching_dimensions = {}, ",
                        list_text(of_x.batch), list_text(of_y.batch));
  return x.writer->op(
      "dot_general", {x, y}, {dtype, dims},
      fmt::format("dot_dimension_numbers = #stablehlo.dot<{}lhs_contracting_dimensions = {}, "
                  "rhs_contracting_dimensions = {}>, {}",
                  batches, list_text(of_x.summed), list_text(of_y.summed), precision_text(fast)));
}

Hlos loop(const Hlos& initial, Body condition, Body body) {
  Writer& writer = *initial[0].writer;
  const TensorTypes types = types_of(initial);
  return writer.ops("while", initial, types, {},
                    {writer.region(types, condition), writer.region(types, body)});
}

Hlos counted_loop(Writer& writer, std::int64_t count, const Hlos& initial,
                  FunctionRef<Hlos(const Hlo&, const Hlos&)> body) {
  Hlos carried = initial;
  carried.push_back(writer.integer({DType::kInt32, {}}, 0));
  carried = loop(
      carried,
      [&](const Hlos& x) { return Hlos{compare(x.back(), "LT", integer_like(x.back(), count))}; },
      [&](const Hlos& x) {
        Hlos next = body(x.back(), {x.begin(), x.end() - 1});
        next.push_back(x.back() + integer_like(x.back(), 1));
        return next;
      });
  carried.pop_back();
  return carried;
}

Hlos branch(const Hlo& condition, FunctionRef<Hlos()> if_true, FunctionRef<Hlos()> if_false) {
  Writer& writer = *condition.writer;
  TensorTypes types;
  const auto region = [&](FunctionRef<Hlos()> inside) {
    return writer.region({}, [&](const Hlos&) {
      Hlos results = inside();
      types = types_of(results);
      return results;
    });
  };
  const std::vector<std::string> regions{region(if_true), region(if_false)};
  return writer.ops("if", {condition}, types, {}, regions);
}

}  // namespace shardloop::hlo
