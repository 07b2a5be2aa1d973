#pragma once

// Sizes are often worked out in floats, as in `cast(sqrt(cast(count)))`, and TensorFlow knows the
// shapes that they give. So shape rules follow known scalars through the arithmetic that IEEE 754
// rounds exactly, which is sure to agree with a run.

#include <cmath>
#include <limits>
#include <optional>

#include "shardloop/dtype.h"

namespace shardloop::ops {

/// `exact` as a value of `dtype`. None for bfloat16, or beyond the normal range of float32.
inline std::optional<double> known_number(DType dtype, double exact) {
  using Limits = std::numeric_limits<float>;
  const bool usual = std::abs(exact) >= Limits::min() && std::abs(exact) <= Limits::max();
  if (!usual && exact != 0) return std::nullopt;
  if (dtype == DType::kFloat32) return static_cast<float>(exact);
  return dtype == DType::kFloat64 ? std::optional(exact) : std::nullopt;
}

}  // namespace shardloop::ops
