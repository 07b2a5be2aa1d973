#include "ops/host_rules.h"

#include <algorithm>

namespace shardloop::ops {

void copy_row(Tensor& target, std::int64_t to, const Tensor& source, std::int64_t from) {
  const std::int64_t width = product(target.shape().dims(), 1, target.shape().rank());
  const std::int64_t bytes = width * static_cast<std::int64_t>(size_of(target.dtype()));
  copy_elements(target.dtype(), target.bytes() + to * bytes, source.bytes() + from * bytes, width);
}

Tensor take_rows(const Tensor& source, const Dims& rows, const Shape& row_shape) {
  Tensor taken(source.dtype(), with_axis(row_shape, 0, std::ssize(rows)));
  for (std::int64_t i = 0; i < std::ssize(rows); ++i) copy_row(taken, i, source, rows[i]);
  return taken;
}

void fill_elements(Tensor& target, const Tensor& value) {
  if (target.size() == 0) return;
  const DType dtype = target.dtype();
  copy_elements(dtype, target.bytes(), value.bytes(), 1);
  for (std::int64_t done = 1; done < target.size(); done *= 2) {
    copy_elements(dtype, target.bytes() + done * size_of(dtype), target.bytes(),
                  std::min(done, target.size() - done));
  }
}

std::int64_t broadcast_source(const Shape& from, const Shape& to, std::int64_t index) {
  std::int64_t source = 0;
  std::int64_t stride = 1;
  for (int axis = -1; axis >= -from.rank(); --axis) {
    source += index % to[axis] % from[axis] * stride;
    index /= to[axis];
    stride *= from[axis];
  }
  return source;
}

Shape shape_left_by(const Shape& shape, const std::optional<Dims>& axes, bool keep_dims) {
  if (!shape.has_rank()) return shape;
  if (!axes) return keep_dims ? shape_of_rank(shape.rank()) : Shape::unknown();
  const Dims reduced = distinct_axes(*axes, shape.rank());
  Dims dims;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (!std::ranges::binary_search(reduced, axis)) {
      dims.push_back(shape[axis]);
    } else if (keep_dims) {
      dims.push_back(1);
    }
  }
  return dims;
}

Tensors map_texts(const Tensor& input, FunctionRef<std::string(const std::string&)> change) {
  Tensor result(DType::kString, input.shape());
  std::ranges::transform(texts(input), result.data<std::string>().begin(), change);
  return {result};
}

}  // namespace shardloop::ops
