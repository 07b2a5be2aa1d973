#include "core/shapes.h"

#include <algorithm>
#include <utility>

#include "core/errors.h"

namespace shardloop {
namespace {

// Low enough that a count of bytes cannot overflow.
constexpr std::int64_t kMaxElements = std::int64_t{1} << 56;

}  // namespace

Shape::Shape(Dims dims) : dims_(std::move(dims)) {
  if (dims_.size() > kMaxRank) {
    invalid("a shape has at most {} axes, but this one has {}", kMaxRank, dims_.size());
  }
  // Zeros are left out, so that no product of some of the sizes can overflow either.
  for (const std::int64_t size : dims_) {
    if (size < kUnknown) invalid("shape {} has a negative size", to_string(dims_));
    if (size <= 0) continue;
    if (__builtin_mul_overflow(elements_, size, &elements_) || elements_ > kMaxElements) {
      invalid("shape {} has more than 2^56 elements", to_string(dims_));
    }
  }
  if (std::ranges::count(dims_, 0) > 0) elements_ = 0;
  if (std::ranges::count(dims_, kUnknown) > 0) elements_ = kUnknown;
}

Shape Shape::unknown() {
  Shape shape;
  shape.has_rank_ = false;
  shape.elements_ = kUnknown;
  return shape;
}

const Dims& Shape::dims() const {
  if (!has_rank_) invalid("the rank of this shape is unknown");
  return dims_;
}

std::int64_t Shape::operator[](std::int64_t axis) const {
  return dims_[normalize_axis(axis, rank())];
}

bool Shape::is_compatible_with(const Shape& other) const {
  if (!has_rank_ || !other.has_rank_) return true;
  return std::ranges::equal(dims_, other.dims_, [](std::int64_t a, std::int64_t b) {
    return a == b || a == kUnknown || b == kUnknown;
  });
}

std::string to_string(const Shape& shape) {
  if (!shape.has_rank()) return "<unknown>";
  std::string text = "[";
  for (const std::int64_t size : shape.dims()) {
    if (text.size() > 1) text += ',';
    text += size == kUnknown ? "?" : std::to_string(size);
  }
  return text + "]";
}

std::int64_t product(const Dims& dims, std::int64_t begin, std::int64_t end) {
  std::int64_t result = 1;
  for (std::int64_t i = begin; i < end; ++i) result *= dims[i];
  return result;
}

Dims row_major_strides(const Dims& dims) {
  Dims strides(dims.size(), 1);
  for (auto i = std::ssize(dims) - 1; i > 0; --i) strides[i - 1] = strides[i] * dims[i];
  return strides;
}

int normalize_axis(std::int64_t axis, std::int64_t rank) {
  if (axis < -rank || axis >= rank) invalid("axis {} is out of range for rank {}", axis, rank);
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

Shape shape_of_rank(std::int64_t rank) {
  if (rank > Shape::kMaxRank) {
    invalid("a shape has at most {} axes, but this one has {}", Shape::kMaxRank, rank);
  }
  return rank == kUnknown ? Shape::unknown() : Shape(Dims(rank, kUnknown));
}

Shape with_axis(const Shape& shape, int axis, std::int64_t size) {
  if (!shape.has_rank()) return shape;
  Dims dims = shape.dims();
  dims.insert(dims.begin() + normalize_axis(axis, shape.rank() + 1), size);
  return dims;
}

Shape without_axis(const Shape& shape, int axis) {
  if (!shape.has_rank()) return shape;
  Dims dims = shape.dims();
  dims.erase(dims.begin() + normalize_axis(axis, shape.rank()));
  return dims;
}

Shape with_size(const Shape& shape, int axis, std::int64_t size) {
  if (!shape.has_rank()) return shape;
  Dims dims = shape.dims();
  dims[normalize_axis(axis, shape.rank())] = size;
  return dims;
}

Shape concatenate(const Shape& front, const Shape& back) {
  if (!front.has_rank() || !back.has_rank()) return Shape::unknown();
  Dims dims = front.dims();
  dims.insert(dims.end(), back.dims().begin(), back.dims().end());
  return dims;
}

Shape merge_shapes(const Shape& a, const Shape& b) {
  if (!a.is_compatible_with(b)) invalid("shapes {} and {} must be equal", a, b);
  if (!a.has_rank()) return b;
  if (!b.has_rank()) return a;
  Dims dims = a.dims();
  for (int i = 0; i < a.rank(); ++i) dims[i] = std::max(dims[i], b[i]);
  return dims;
}

Shape common_shape(const Shape& a, const Shape& b) {
  if (!a.has_rank() || !b.has_rank() || a.rank() != b.rank()) return Shape::unknown();
  Dims dims = a.dims();
  for (int i = 0; i < a.rank(); ++i) {
    if (dims[i] != b[i]) dims[i] = kUnknown;
  }
  return dims;
}

Shape broadcast_shapes(const Shape& a, const Shape& b) {
  if (!a.has_rank() || !b.has_rank()) return Shape::unknown();
  const int rank = std::max(a.rank(), b.rank());
  Dims dims(rank);
  for (int back = 1; back <= rank; ++back) {
    const std::int64_t x = back <= a.rank() ? a[-back] : 1;
    const std::int64_t y = back <= b.rank() ? b[-back] : 1;
    if (x == 1 || y == 1) {
      dims[rank - back] = x == 1 ? y : x;
    } else if (x == y || x == kUnknown || y == kUnknown) {
      dims[rank - back] = std::max(x, y);
    } else {
      invalid("shapes {} and {} do not broadcast", a, b);
    }
  }
  return dims;
}

}  // namespace shardloop
