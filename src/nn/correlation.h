#pragma once

// How predictions vary with labels. Weights count repeats, and both metrics are NaN until they add
// up to more than 1.

#include "shardloop/metrics.h"

namespace shardloop::metrics {

/// The unbiased covariance.
Metric covariance(const Operand& labels, const Operand& predictions, const Weights& weights = {},
                  const Name& name = {});
Metric pearson_correlation(const Operand& labels, const Operand& predictions,
                           const Weights& weights = {}, const Name& name = {});

}  // namespace shardloop::metrics
