#include "core/stacking.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "core/errors.h"
#include "core/shapes.h"
#include "core/tensors.h"

namespace shardloop {

Tensor joined_values(TensorRows rows, std::size_t index, Shape shape) {
  const DType dtype = rows[0][index].dtype();
  const auto width = static_cast<std::int64_t>(size_of(dtype));
  Tensor all = uninitialized_tensor(dtype, std::move(shape));
  std::byte* to = all.bytes();
  for (const auto& row : rows) {
    copy_elements(dtype, to, row[index].bytes(), row[index].size());
    to += row[index].size() * width;
  }
  return all;
}

bool advance_position(Dims& position, const Dims& dims, int axes) {
  for (int axis = axes - 1; axis >= 0; --axis) {
    if (++position[axis] < dims[axis]) return true;
    position[axis] = 0;
  }
  return false;
}

Dims enclosing_shape(TensorRows rows, std::size_t index, const Dims& wanted) {
  Dims dims = wanted;
  for (const auto& row : rows) {
    const Dims& own = row[index].shape().dims();
    const auto fits = [](std::int64_t size, std::int64_t most) { return most < 0 || size <= most; };
    if (!std::ranges::equal(own, wanted, fits)) {
      fail(own.size() == wanted.size() ? ErrorCode::kDataLoss : ErrorCode::kInvalidArgument,
           "component {} has shape {}, which does not fit within {}", index, row[index].shape(),
           to_string(wanted));
    }
    for (std::size_t axis = 0; axis < dims.size(); ++axis) {
      dims[axis] = std::max(dims[axis], own[axis]);
    }
  }
  return dims;
}

Tensor stack_component(TensorRows rows, std::size_t index) {
  const Shape& shape = rows[0][index].shape();
  for (std::size_t row = 1; row < rows.size(); ++row) {
    if (rows[row][index].shape() == shape) continue;
    invalid(
        "Cannot batch tensors with different shapes in component {}: the first element has shape "
        "{}, and element {} has {}; padded_batch pads them",
        index, shape, row, rows[row][index].shape());
  }
  return joined_values(rows, index, with_axis(shape, 0, std::ssize(rows)));
}

Tensor stack_padded(TensorRows rows, std::size_t index, const Dims& shape, const Tensor& value) {
  const Shape padded = enclosing_shape(rows, index, shape);
  const DType dtype = value.dtype();
  const auto width = static_cast<std::int64_t>(size_of(dtype));
  Tensor batch = uninitialized_tensor(dtype, with_axis(padded, 0, std::ssize(rows)));
  if (batch.size() == 0) return batch;
  copy_elements(dtype, batch.bytes(), value.bytes(), 1);
  for (std::int64_t done = 1; done < batch.size(); done *= 2) {
    copy_elements(dtype, batch.bytes() + done * width, batch.bytes(),
                  std::min(done, batch.size() - done));
  }
  const Dims strides = row_major_strides(padded.dims());
  Dims position(padded.rank());
  std::byte* to = batch.bytes();
  for (const auto& row : rows) {
    const Dims& dims = row[index].shape().dims();
    const std::int64_t run = dims.empty() ? 1 : dims.back();
    const std::byte* from = row[index].bytes();
    for (bool more = row[index].size() > 0; more; from += run * width) {
      const std::int64_t offset =
          std::inner_product(position.begin(), position.end(), strides.begin(), std::int64_t{0});
      copy_elements(dtype, to + offset * width, from, run);
      more = advance_position(position, dims, padded.rank() - 1);
    }
    to += padded.elements() * width;
  }
  return batch;
}

}  // namespace shardloop
