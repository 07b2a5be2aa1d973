#pragma once

// Weighted means of the losses at a sequence's steps.

#include <vector>

#include "shardloop/graph.h"

namespace shardloop::nn {

/// Weighs `losses` of [batch, steps] and sums them along `axes`. Each sum is divided by that of its
/// weights or, if `by_count`, by the number that are not zero. Dividing by zero gives zero.
Value reduce_step_losses(const Value& losses, const Value& weights, const Dims& axes,
                         bool by_count);

/// The weighted sum, or the weighted mean, of one loss for each step.
Value add_step_losses(const std::vector<Value>& losses, const std::vector<Value>& weights,
                      bool mean);

}  // namespace shardloop::nn
