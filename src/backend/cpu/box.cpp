#include "backend/cpu/box.h"

#include <algorithm>

#include "core/errors.h"
#include "core/shapes.h"
#include "core/tensors.h"

namespace shardloop::cpu {
namespace {

// Copies `from` into the first corner of `to`, which is at least as large along every axis.
void copy_into_corner(Tensor to, const Tensor& from) {
  const Dims& sizes = from.shape().dims();
  const Dims& room = to.shape().dims();
  if (from.size() == 0) return;
  if (std::equal(sizes.begin() + 1, sizes.end(), room.begin() + 1)) {
    copy_elements(from.dtype(), to.bytes(), from.bytes(), from.size());
    return;
  }
  for (std::int64_t i = 0; i < sizes[0]; ++i) {
    copy_into_corner(to.rows(i, i + 1).reshaped(without_axis(to.shape(), 0)),
                     from.rows(i, i + 1).reshaped(without_axis(from.shape(), 0)));
  }
}

}  // namespace

Box Box::pushed(const Tensor& row) const {
  const std::int64_t count = tensor_.shape()[0];
  Dims largest = row.shape().dims();
  if (count > 0) {
    const Shape earlier = without_axis(tensor_.shape(), 0);
    if (earlier.rank() != row.shape().rank()) {
      invalid("a gradient needs values of one rank from all iterations, but they have {} and {}",
              earlier, row.shape());
    }
    for (int axis = 0; axis < earlier.rank(); ++axis) {
      largest[axis] = std::max(largest[axis], earlier[axis]);
    }
  }
  Box result = *this;
  if (room_ == nullptr || room_->used != count || room_->rows.shape()[0] == count ||
      without_axis(room_->rows.shape(), 0) != Shape(largest)) {
    const Tensor rows(row.dtype(), with_axis(largest, 0, 2 * count + 1));
    copy_into_corner(rows, tensor_);
    result.room_ = std::make_shared<Room>(Room{rows});
  }
  Room& room = *result.room_;
  copy_into_corner(room.rows.rows(count, count + 1), row.reshaped(with_axis(row.shape(), 0, 1)));
  room.used = count + 1;
  result.tensor_ = room.rows.rows(0, room.used);
  return result;
}

}  // namespace shardloop::cpu
