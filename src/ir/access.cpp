#include "ir/access.h"

#include <algorithm>

#include "core/shapes.h"

namespace shardloop::ir {

Access Access::whole(const Dims& dims) { return {0, dims, row_major_strides(dims)}; }

Access Access::broadcast(const Dims& to) const {
  Access result{offset, to, Dims(to.size(), 0)};
  const std::size_t added = to.size() - dims.size();
  for (std::size_t i = 0; i < dims.size(); ++i) {
    if (dims[i] != 1) result.strides[added + i] = strides[i];
  }
  return result;
}

Access Access::transposed(const Dims& permutation) const {
  Access result{offset, {}, {}};
  for (const std::int64_t axis : permutation) {
    result.dims.push_back(dims[axis]);
    result.strides.push_back(strides[axis]);
  }
  return result;
}

Access Access::sliced(const Dims& starts, const Dims& sizes) const {
  Access result{offset, sizes, strides};
  for (std::size_t i = 0; i < starts.size(); ++i) result.offset += starts[i] * strides[i];
  return result;
}

std::optional<Access> Access::reshaped(const Dims& to) const {
  if (product(to, 0, std::ssize(to)) == 0) return whole(to);
  // Each new axis has to be a factor of one collapsed axis.
  const Access from = collapsed();
  Access result{offset, to, Dims(to.size(), 0)};
  std::size_t axis = 0;
  std::int64_t left = from.dims[0];
  for (std::size_t i = 0; i < to.size(); ++i) {
    if (to[i] == 1) continue;
    if (left == 1) left = from.dims[++axis];
    if (left % to[i] != 0) return std::nullopt;
    left /= to[i];
    result.strides[i] = from.strides[axis] * left;
  }
  return result;
}

Access Access::collapsed() const {
  if (std::ranges::count(dims, 0) > 0) return {0, {0}, {1}};
  Access result{offset, {}, {}};
  for (std::size_t i = 0; i < dims.size(); ++i) {
    if (dims[i] == 1) continue;
    if (!result.dims.empty() && result.strides.back() == strides[i] * dims[i]) {
      result.dims.back() *= dims[i];
      result.strides.back() = strides[i];
    } else {
      result.dims.push_back(dims[i]);
      result.strides.push_back(strides[i]);
    }
  }
  return result.dims.empty() ? Access{offset, {1}, {1}} : result;
}

bool Access::is_contiguous() const { return collapsed().strides == Dims{1}; }
bool Access::is_splat() const { return collapsed().strides == Dims{0}; }

}  // namespace shardloop::ir
