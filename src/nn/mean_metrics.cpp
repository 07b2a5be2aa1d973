// The metrics that are a weighted mean of something.

#include "core/errors.h"
#include "nn/operands.h"
#include "nn/tally.h"
#include "ops/call.h"
#include "shardloop/ops.h"

namespace shardloop::metrics {
namespace {

using Sums = Tally::Sums;

Value ratio(const Sums& sums) { return nn::divide_or_zero(sums[0], maximum(sums[1], 0)); }

Metric average(
    Tally& tally, const Operand& values, const Weights& weights,
    Tally::Formula formula = [](const Sums& sums) { return ratio(sums); }) {
  const Value real = nn::as(tally.graph(), values, DType::kFloat32);
  const Value spread = tally.weigh(weights, real);
  tally.add("total", reduce_sum(real * spread));
  tally.add("count", reduce_sum(spread));
  return tally.result(formula);
}

}  // namespace

Metric mean(const Operand& values, const Weights& weights, const Name& name) {
  Tally tally({values}, name, "mean");
  return average(tally, values, weights);
}

Metric mean_tensor(const Operand& values, const Weights& weights, const Name& name) {
  Tally tally({values}, name, "mean");
  const Value real = nn::as(tally.graph(), values, DType::kFloat32);
  if (!real.shape().is_static()) {
    invalid("{}: the values need a fully known shape, not {}", tally.describe(), real.shape());
  }
  const Value spread = tally.weigh(weights, real);
  tally.add("total_tensor", real * spread, real.shape());
  tally.add("count_tensor", spread, real.shape());
  return tally.result([](const Sums& sums) { return ratio(sums); });
}

Metric percentage_below(const Operand& values, const Operand& threshold, const Weights& weights,
                        const Name& name) {
  Tally tally({values}, name, "percentage_below_threshold");
  return average(tally, less(values, threshold), weights);
}

Metric accuracy(const Operand& labels, const Operand& predictions, const Weights& weights,
                const Name& name) {
  Tally tally({labels, predictions}, name, "accuracy");
  const auto [y, p] = tally.align(labels, predictions);
  return average(tally, equal(y, nn::as(tally.graph(), p, y.dtype())), weights);
}

Metric mean_absolute_error(const Operand& labels, const Operand& predictions,
                           const Weights& weights, const Name& name) {
  Tally tally({labels, predictions}, name, "mean_absolute_error");
  const auto [y, p] = tally.align(labels, predictions);
  return average(tally, abs(p - y), weights);
}

Metric mean_squared_error(const Operand& labels, const Operand& predictions, const Weights& weights,
                          const Name& name) {
  Tally tally({labels, predictions}, name, "mean_squared_error");
  const auto [y, p] = tally.align(labels, predictions);
  return average(tally, square(p - y), weights);
}

Metric root_mean_squared_error(const Operand& labels, const Operand& predictions,
                               const Weights& weights, const Name& name) {
  Tally tally({labels, predictions}, name, "root_mean_squared_error");
  const auto [y, p] = tally.align(labels, predictions);
  return average(tally, square(p - y), weights, [](const Sums& sums) { return sqrt(ratio(sums)); });
}

Metric mean_relative_error(const Operand& labels, const Operand& predictions,
                           const Operand& normalizer, const Weights& weights, const Name& name) {
  Tally tally({labels, predictions}, name, "mean_relative_error");
  const auto [y, p] = tally.align(labels, predictions);
  const auto [error, scale] = tally.align(abs(p - y), normalizer);
  return average(tally, nn::divide_or_zero(error, scale), weights);
}

Metric mean_cosine_distance(const Operand& labels, const Operand& predictions, std::int64_t axis,
                            const Weights& weights, const Name& name) {
  Tally tally({labels, predictions}, name, "mean_cosine_distance");
  const auto [y, p] = tally.align(labels, predictions);
  return average(tally, reduce_sum(y * p, axis, {.keepdims = true}), weights,
                 [](const Sums& sums) { return 1 - ratio(sums); });
}

}  // namespace shardloop::metrics
