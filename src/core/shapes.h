#pragma once

#include <cstdint>
#include <span>

#include "shardloop/shape.h"

namespace shardloop {

constexpr std::int64_t ceil_div(std::int64_t a, std::int64_t b) { return (a + b - 1) / b; }
constexpr std::int64_t round_up(std::int64_t a, std::int64_t b) { return ceil_div(a, b) * b; }

/// The product of `dims[begin, end)`.
std::int64_t product(const Dims& dims, std::int64_t begin, std::int64_t end);

/// The distance, in elements, between neighbours along each axis of a row-major array.
Dims row_major_strides(const Dims& dims);

/// `axis` as an index from the front. Throws unless it is in [-rank, rank).
int normalize_axis(std::int64_t axis, std::int64_t rank);

/// A shape of the given rank whose sizes are all unknown.
Shape shape_of_rank(std::int64_t rank);

/// `shape` with a new axis of the given size at `axis`, which counts from the front.
Shape with_axis(const Shape& shape, int axis, std::int64_t size);
Shape without_axis(const Shape& shape, int axis);
/// `shape` with another size along `axis`.
Shape with_size(const Shape& shape, int axis, std::int64_t size);
/// The sizes of `front`, then those of `back`.
Shape concatenate(const Shape& front, const Shape& back);

/// All that is known about a tensor that has both shapes. Throws if none could.
Shape merge_shapes(const Shape& a, const Shape& b);

/// All that is known about a tensor that has either shape.
Shape common_shape(const Shape& a, const Shape& b);

/// The result of NumPy's broadcasting. Throws if the shapes do not broadcast.
Shape broadcast_shapes(const Shape& a, const Shape& b);

}  // namespace shardloop
