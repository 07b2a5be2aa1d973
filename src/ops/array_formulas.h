#pragma once

// Functions on arrays that TensorFlow composes of several ops, and that only its front end needs.
// They add their ops in the caller's scope, and a `name` is that of the result.

#include <cstdint>

#include "shardloop/graph.h"

namespace shardloop::ops {

/// A cast, unless `x` has the type already.
Value as_type(const Value& x, DType dtype, const Name& name = {});
/// The same, but a value beyond the range of `dtype` becomes its nearest.
Value saturate_cast(const Value& x, DType dtype, const Name& name = {});

/// `count` evenly spaced values along a new `axis`. The ends broadcast, and need known ranks.
Value linspace(const Value& start, const Value& stop, const Value& count, std::int64_t axis,
               const Name& name);

/// `counts` is int32: one for all the entries along `axis`, or one for each.
Value repeat_entries(const Value& x, const Value& counts, std::int64_t axis, const Name& name);

/// `gather_nd` within each batch, whose axes lead both values. The indices' rank must be known.
Value gather_nd_batched(const Value& params, const Value& indices, int batch_axes,
                        const Name& name);

/// Which of `count` equal bins, from `ends[0]` to `ends[1]`, each value is in or nearest to.
/// TensorFlow places the edges `by_width` in float64 when it counts, and otherwise by shares of the
/// range in the values' type. The two round differently.
Value histogram_bins(const Value& values, const Value& ends, const Value& count, bool by_width);

}  // namespace shardloop::ops
