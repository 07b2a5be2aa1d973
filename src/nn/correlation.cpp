#include "nn/correlation.h"

#include <limits>

#include "nn/operands.h"
#include "nn/tally.h"
#include "shardloop/ops.h"

namespace shardloop::metrics {
namespace {

// The sums are doubles, because centring them cancels their leading digits.
Metric comovement(Tally& tally, const Operand& labels, const Operand& predictions,
                  const Weights& weights, bool normalized) {
  const auto [wanted, found] = tally.align(labels, predictions);
  const Value y = cast(wanted, DType::kFloat64);
  const Value p = cast(found, DType::kFloat64);
  const Value w = cast(tally.weigh(weights, y), DType::kFloat64);
  tally.add("count", reduce_sum(w));
  tally.add("labels", reduce_sum(w * y));
  tally.add("predictions", reduce_sum(w * p));
  tally.add("products", reduce_sum(w * y * p));
  if (normalized) {
    tally.add("squared_labels", reduce_sum(w * y * y));
    tally.add("squared_predictions", reduce_sum(w * p * p));
  }
  return tally.result([normalized](const Tally::Sums& sums) {
    const Value& count = sums[0];
    const auto centered = [&](std::size_t products, std::size_t a, std::size_t b) {
      return sums[products] - sums[a] * sums[b] / count;
    };
    const Value divisor = normalized ? sqrt(centered(4, 1, 1) * centered(5, 2, 2)) : count - 1;
    return select(count > 1, cast(centered(3, 1, 2) / divisor, DType::kFloat32),
                  std::numeric_limits<double>::quiet_NaN());
  });
}

}  // namespace

Metric covariance(const Operand& labels, const Operand& predictions, const Weights& weights,
                  const Name& name) {
  Tally tally({labels, predictions}, name, "covariance");
  return comovement(tally, labels, predictions, weights, false);
}

Metric pearson_correlation(const Operand& labels, const Operand& predictions,
                           const Weights& weights, const Name& name) {
  Tally tally({labels, predictions}, name, "pearson_r");
  return comovement(tally, labels, predictions, weights, true);
}

}  // namespace shardloop::metrics
