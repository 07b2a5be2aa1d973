#pragma once

// What TensorFlow 1's metrics of two classes share with Keras's.

#include <vector>

#include "shardloop/metrics.h"

namespace shardloop::metrics {

/// The total weight of each outcome, at each threshold. The three inputs have one shape.
std::vector<Value> count_outcomes(const std::vector<Outcome>& outcomes, const Value& labels,
                                  const Value& predictions, const Value& weights,
                                  const Thresholds& thresholds);

/// The area under a curve, from the counts of all four outcomes at rising thresholds. `prior` is
/// added to both sides of recall and precision.
Value curve_area(const std::vector<Value>& counts, Curve curve, Summation summation, double prior);

}  // namespace shardloop::metrics
