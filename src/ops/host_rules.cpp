#include "ops/host_rules.h"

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

}  // namespace shardloop::ops
