#pragma once

#include <cstdint>

#include "shardloop/operand.h"

namespace shardloop::nn {

/// The mean of the steps along `axis` that `mask` keeps. `x` has rank 3, and the mask is
/// [batch, steps]. A row with no such step gives NaN.
Value masked_mean(const Operand& x, const Operand& mask, std::int64_t axis = 1,
                  bool keepdims = false, const Name& name = {});

}  // namespace shardloop::nn
