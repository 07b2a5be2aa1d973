// Primitives that combine or rank many elements: reductions, scans, top-k and max-pools.

#include <algorithm>
#include <limits>
#include <optional>
#include <string>

#include "backend/hlo/emitter.h"
#include "core/errors.h"
#include "core/shapes.h"
#include "ir/window.h"

namespace shardloop::hlo {
namespace {

using ir::Prim;

// The axes of `x` that make up the `length` elements after the first `before`, if some do.
std::optional<Dims> axes_spanning(const Hlo& x, std::int64_t before, std::int64_t length) {
  for (int begin = x.rank(); begin >= 0; --begin) {
    if (product(x.dims, 0, begin) != before) continue;
    for (int end = begin; end <= x.rank(); ++end) {
      if (product(x.dims, begin, end) == length) return axes_between(begin, end);
    }
  }
  return std::nullopt;
}

// A region that takes two candidates, each a key, a position and anything else, and keeps the
// better. Of equals that is the earlier, so the order in which a device compares does not matter.
std::string best_candidate(const Hlos& values, std::string_view direction, bool nan_wins) {
  TensorTypes scalars;
  for (int side = 0; side < 2; ++side) {
    for (const Hlo& value : values) scalars.push_back({value.dtype, {}});
  }
  return values[0].writer->region(scalars, [&](const Hlos& all) {
    const Hlo* a = all.data();
    const Hlo* b = a + values.size();
    Hlo ahead = compare(a[0], direction, b[0]);
    Hlo level = compare(a[0], "EQ", b[0]);
    if (nan_wins) {
      ahead = ahead | (is_nan(a[0]) & ~is_nan(b[0]));
      level = level | (is_nan(a[0]) & is_nan(b[0]));
    }
    const Hlo first = ahead | (level & compare(a[1], "LT", b[1]));
    Hlos kept;
    for (std::size_t i = 0; i < values.size(); ++i) kept.push_back(select(first, a[i], b[i]));
    return kept;
  });
}

// A pool's windows over all axes of images that may have the replicas' axis too.
struct Pool {
  explicit Pool(const Site& op) {
    const int rank = op.first_axis() + 4;
    sizes = strides = Dims(rank, 1);
    output = op.emitter.type_of(op.instr.operands[0]).dims;
    std::vector<Dims> margins(rank, Dims{0, 0});
    int axis = rank - 3;
    for (const ir::WindowAxis& along : ir::Window::of(op.instr.ints).axes) {
      sizes[axis] = along.size;
      strides[axis] = along.stride;
      output[axis] = along.output;
      margins[axis++] = {along.before, margin_after(along)};
    }
    padding = padding_text(margins);
  }

  std::string attributes() const {
    return fmt::format("window_dimensions = {}, window_strides = {}, {}", array_text(sizes),
                       array_text(strides), padding);
  }

  Dims sizes;
  Dims strides;
  Dims output;
  std::string padding;
};

// The element of `carried` at each window's largest.
Hlo at_largest(const Pool& pool, const Hlo& x, const Hlo& carried) {
  Writer& writer = *x.writer;
  const DType positions = position_type(x.elements());
  const Hlos values{x, reshape(iota(writer, {positions, {x.elements()}}, 0), x.dims), carried};
  Hlos operands = values;
  TensorTypes results;
  for (std::size_t i = 0; i < values.size(); ++i) {
    operands.push_back(neutral(writer, i == 1 ? Prim::kMin : Prim::kMax, values[i].dtype));
    results.push_back({values[i].dtype, pool.output});
  }
  return writer.ops("reduce_window", operands, results, pool.attributes(),
                    {best_candidate(values, "GT", true)})[2];
}

}  // namespace

std::int64_t margin_after(const ir::WindowAxis& axis) {
  const std::int64_t least = axis.reach(axis.output) - axis.input - axis.before;
  // Anything short of another stride gives as many windows. cuDNN wants both margins alike.
  return std::clamp(axis.before, least, least + axis.stride - 1);
}

std::string padding_text(const std::vector<Dims>& margins) {
  std::string pairs;
  for (const Dims& pair : margins) pairs += (pairs.empty() ? "" : ", ") + list_text(pair);
  return fmt::format("padding = dense<[{}]> : tensor<{}x2xi64>", pairs, margins.size());
}

Hlo lower_reduce(const Site& op) {
  const auto prim = static_cast<Prim>(op.instr.ints[0]);
  const TensorType result = op.result();
  const Hlo cube = op[0];
  const int axis = op.first_axis() + 1;
  if (cube.elements() == 0) return repeat(neutral(op.writer(), prim, cube.dtype), result.dims);
  if (const ir::Instr* shaped = op.emitter.def(op.instr.operands[0], Prim::kReshape)) {
    const auto total = op.emitter.totals.find(shaped->operands[0]);
    if (total != op.emitter.totals.end() && prim == Prim::kAdd && cube.dims[axis - 1] == 1 &&
        total->second.elements() == result.elements()) {
      return reshape(total->second, result.dims);
    }
  }
  // The value's own axes leave the device free to choose its layout, and keep its partitions.
  const Hlo source = op.writer().unreshaped(cube);
  const std::optional<Dims> axes =
      axes_spanning(source, product(cube.dims, 0, axis), cube.dims[axis]);
  return reshape(axes ? reduce(prim, source, *axes) : reduce(prim, cube, {axis}), result.dims);
}

Hlo lower_arg_reduce(const Site& op) {
  Writer& writer = op.writer();
  const auto prim = static_cast<Prim>(op.instr.ints[0]);
  const int axis = op.first_axis() + 1;
  Hlo x = op.compact(0);
  if (x.dtype == DType::kBool) x = convert(x, DType::kInt32);
  Hlo order = iota(writer, {position_type(x.dims[axis]), x.dims}, axis);
  const Hlo worst = neutral(writer, prim, x.dtype);
  const Hlo nowhere = neutral(writer, Prim::kMin, order.dtype);
  if (is_floating(x.dtype)) {
    // NaN loses to everything.
    const Hlo nan = is_nan(x);
    order = select(nan, repeat(nowhere, x.dims), order);
    x = select(nan, repeat(worst, x.dims), x);
  }
  const Dims dims = op.result().dims;
  const Hlo found =
      writer.ops("reduce", {x, order, worst, nowhere}, {{x.dtype, dims}, {order.dtype, dims}},
                 "dimensions = " + array_text({axis}),
                 {best_candidate({x, order}, prim == Prim::kMax ? "GT" : "LT", false)})[1];
  return select(compare(found, "EQ", repeat(nowhere, dims)), full_like(found, 0), found);
}

// XLA recognises a window that grows from one end, and computes it as a tree.
Hlo lower_scan(const Site& op) {
  Writer& writer = op.writer();
  const auto prim = static_cast<Prim>(op.instr.ints[0]);
  const bool reversed = op.instr.ints[2] != 0;
  const int axis = op.first_axis() + 1;
  Hlo x = op[0];
  const Hlo start = neutral(writer, prim, x.dtype);
  if (op.instr.ints[1] != 0) x = pad(x, axis, reversed ? -1 : 1, reversed ? 1 : -1, start);
  Dims sizes(x.rank(), 1);
  sizes[axis] = x.dims[axis];
  std::vector<Dims> margins(x.rank(), Dims{0, 0});
  margins[axis][reversed ? 1 : 0] = x.dims[axis] - 1;
  return writer.op(
      "reduce_window", {x, start}, x,
      fmt::format("window_dimensions = {}, {}", array_text(sizes), padding_text(margins)),
      {combiner(writer, prim, x.dtype)});
}

Hlo lower_top_k(const Site& op) {
  const Dims dims = op.result().dims;
  const std::int64_t k = dims.back();
  Hlo x = op.compact(0);
  x = reshape(x, {x.elements() / x.dims.back(), x.dims.back()});
  if (is_floating(x.dtype)) {
    // XLA ranks by the bits, which tell the zeros apart, and the NaNs.
    x = select(compare(x, "EQ", 0), full_like(x, 0), x);
    x = select(is_nan(x), full_like(x, std::numeric_limits<double>::quiet_NaN()), x);
  }
  const Dims best{x.dims[0], k};
  return reshape(op.writer().ops("chlo.top_k", {x}, {{x.dtype, best}, {DType::kInt32, best}},
                                 fmt::format("k = {} : i64", k))[1],
                 dims);
}

Hlo lower_max_pool(const Site& op) {
  Writer& writer = op.writer();
  const Pool pool(op);
  const Hlo x = op[0];
  if (op.operand_count() == 2) return at_largest(pool, x, op[1]);
  return writer.op("reduce_window", {x, neutral(writer, Prim::kMax, x.dtype)},
                   {x.dtype, pool.output}, pool.attributes(),
                   {combiner(writer, Prim::kMax, x.dtype)});
}

Hlo lower_max_unpool(const Site& op) {
  Writer& writer = op.writer();
  const Pool pool(op);
  const Hlo x = op[0];
  const Hlo dy = op[1];
  const TensorType scalar{x.dtype, {}};
  const std::string keeps_first = writer.region({scalar, scalar}, [](const Hlos& pair) {
    return Hlos{compare(pair[0], "GE", pair[1]) | is_nan(pair[0])};
  });
  return writer.op("select_and_scatter", {x, dy, writer.full(scalar, 0)}, x, pool.attributes(),
                   {keeps_first, combiner(writer, Prim::kAdd, x.dtype)});
}

}  // namespace shardloop::hlo
