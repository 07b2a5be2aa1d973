#include "ops/array_formulas.h"

#include <cmath>

#include "ops/number_ranges.h"
#include "ops/rules.h"

namespace shardloop::ops {
namespace {

// `limit` in a type whose range holds it. Rounding to the nearest might overshoot.
Operand rounded_inwards(long double limit, const NumberRange& type) {
  if (type.whole) return static_cast<std::int64_t>(limit);
  const int dropped = limit == 0 ? 0 : std::ilogb(limit) + 1 - type.digits;
  return static_cast<double>(std::ldexp(std::trunc(std::ldexp(limit, -dropped)), dropped));
}

}  // namespace

Value as_type(const Value& x, DType dtype, const Name& name) {
  return x.dtype() == dtype ? x : cast(x, dtype, name);
}

Value saturate_cast(const Value& x, DType dtype, const Name& name) {
  const NumberRange from = number_range(x.dtype());
  const NumberRange to = number_range(dtype);
  if (from.low >= to.low && from.high <= to.high) return as_type(x, dtype, name);
  Value held = x.dtype() == DType::kFloat16 ? cast(x, DType::kFloat32) : x;
  if (from.low < to.low) held = maximum(held, rounded_inwards(to.low, from));
  if (from.high > to.high) held = minimum(held, rounded_inwards(to.high, from));
  return cast(held, dtype, name);
}

Value linspace(const Value& start, const Value& stop, const Value& count, std::int64_t axis,
               const Name& name) {
  const Value first = expand_dims(start, axis);
  const Value last = expand_dims(stop, axis);
  const Value span = last - first;
  if (!span.shape().has_rank()) invalid("the ranks of 'start' and 'stop' must be known");
  Dims along(span.shape().rank(), 1);
  along[normalize_axis(axis, span.shape().rank())] = -1;
  const Value steps = reshape(range(0, count), along);
  const Value gaps = maximum(count - 1, 1);
  const Value step = span / cast(gaps, span.dtype());
  // Adding all the steps to the start might just miss the stop.
  return select(steps < gaps, first + cast(steps, span.dtype()) * step, last, name);
}

Value repeat_entries(const Value& x, const Value& counts, std::int64_t axis, const Name& name) {
  const Value length = gather(shape(x), floor_mod(axis, rank(x)));
  if (counts.shape().elements() == 1) {
    const Value count = reshape(counts, Dims());
    return gather(x, floor_div(range(0, length * count), maximum(count, 1)), axis, name);
  }
  // Each place in the result comes from the entry after all those that have ended by then.
  const Value each = maximum(broadcast_to(counts, stack({length})), 0);
  const Value total = reduce_sum(each);
  const Value endings = unsorted_segment_sum(ones_like(each), cumsum(each, 0), total + 1);
  return gather(x, cumsum(slice(endings, {0}, stack({total})), 0), axis, name);
}

Value gather_nd_batched(const Value& params, const Value& indices, int batch_axes,
                        const Name& name) {
  const int last = indices.shape().rank() - 1;
  const Value column = concat({slice(shape(indices), {0}, {last}), {1}}, 0);
  // Each index gains the coordinates of its own batch.
  Operands coordinates;
  for (int axis = 0; axis < batch_axes; ++axis) {
    const Value positions = cast(range(0, gather(shape(params), axis)), indices.dtype());
    Dims along(last + 1 - axis, 1);
    along[0] = -1;
    coordinates.emplace_back(broadcast_to(reshape(positions, along), column));
  }
  coordinates.emplace_back(indices);
  return gather_nd(params, concat(coordinates, -1), name);
}

Value histogram_bins(const Value& values, const Value& ends, const Value& count, bool by_width) {
  const DType dtype = by_width || !is_floating(values.dtype()) ? DType::kFloat64 : values.dtype();
  const Value low = as_type(gather(ends, 0), dtype);
  const Value high = as_type(gather(ends, 1), dtype);
  const Value bins = cast(count, dtype);
  const Tensor text =
      Tensor::scalar(std::string("a histogram needs a range that rises, and at least one bin:"));
  const ControlDependencies after(
      values.graph(), {assert_true(logical_and(low < high, count > 0), {text, ends, count})});
  const Value offsets = as_type(values, dtype) - low;
  const Value places =
      by_width ? offsets / (high / bins - low / bins) : offsets / (high - low) * bins;
  return cast(clip_by_value(floor(places), 0, bins - 1), DType::kInt32);
}

}  // namespace shardloop::ops
