#pragma once

#include <cstdint>
#include <string>

#include "shardloop/tensor.h"

namespace shardloop::ops {

/// As TensorFlow's Print shows a tensor: the first `count` elements, or all if that is negative, in
/// the brackets of their rows.
std::string leading_elements(const Tensor& x, std::int64_t count);

}  // namespace shardloop::ops
