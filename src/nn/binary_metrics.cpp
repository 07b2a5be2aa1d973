// The metrics that count true and false positives and negatives.

#include <algorithm>
#include <array>

#include "core/errors.h"
#include "nn/curves.h"
#include "nn/operands.h"
#include "nn/tally.h"
#include "shardloop/ops.h"

namespace shardloop::metrics {
namespace {

using Sums = Tally::Sums;
using enum Outcome;

constexpr double kTiny = 1e-7;

std::string_view name_of(Outcome outcome) {
  constexpr std::array kNames{"true_positives", "false_negatives", "true_negatives",
                              "false_positives"};
  return kNames.at(static_cast<std::size_t>(outcome));
}

// Adds a sum for each of `outcomes`.
void add_counts(Tally& tally, const std::vector<Outcome>& outcomes, const Operand& labels,
                const Operand& predictions, const Weights& weights, const Thresholds& thresholds) {
  const auto [y, p] = tally.align(labels, predictions);
  std::vector<Operation> checks;
  if (thresholds) {
    const Tensor text = Tensor::scalar<std::string>("predictions must be in [0, 1]");
    checks.push_back(assert_true(reduce_all(logical_and(p >= 0, p <= 1)), {text, p}));
  }
  const Value spread = tally.weigh(weights, p);
  const std::vector<Value> counts = [&] {
    const ControlDependencies after(tally.graph(), checks);
    return count_outcomes(outcomes, y, p, spread, thresholds);
  }();
  for (std::size_t i = 0; i < outcomes.size(); ++i) {
    std::string name(name_of(outcomes[i]));
    if (!thresholds) name = outcomes.size() == 1 ? "count" : fmt::format("{}/count", name);
    tally.add(name, counts[i], thresholds ? Shape{std::ssize(*thresholds)} : Shape());
  }
}

// The share of true positives among them and `other`.
Metric share(Outcome other, const Operand& labels, const Operand& predictions,
             const Weights& weights, const Thresholds& thresholds, const Name& name,
             std::string default_name) {
  if (thresholds) default_name += "_at_thresholds";
  Tally tally({labels, predictions}, name, default_name);
  add_counts(tally, {kTruePositive, other}, labels, predictions, weights, thresholds);
  return tally.result([](const Sums& n) { return nn::divide_or_zero(n[0], n[0] + n[1]); });
}

// The four counts at each threshold, in rising order.
struct Counts {
  explicit Counts(const Sums& sums) : tp(sums[0]), fn(sums[1]), tn(sums[2]), fp(sums[3]) {}
  Value tp;
  Value fn;
  Value tn;
  Value fp;
};

std::vector<double> inner_thresholds(const Tally& tally, std::int64_t points) {
  constexpr std::int64_t kMaxPoints = 1'000'000;
  if (points < 2 || points > kMaxPoints) {
    invalid("{}: there must be 2 to {} thresholds, not {}", tally.describe(), kMaxPoints, points);
  }
  std::vector<double> inner;
  for (std::int64_t i = 1; i < points - 1; ++i) {
    inner.push_back(static_cast<double>(i) / static_cast<double>(points - 1));
  }
  return inner;
}

// Every prediction is above the first threshold.
void add_curve(Tally& tally, const Operand& labels, const Operand& predictions,
               const Weights& weights, std::vector<double> inner, double last = 1 + kTiny) {
  std::ranges::sort(inner);
  inner.insert(inner.begin(), -kTiny);
  inner.push_back(last);
  add_counts(tally, {kTruePositive, kFalseNegative, kTrueNegative, kFalsePositive}, labels,
             predictions, weights, inner);
}

// The values at the lower and upper end of each interval between thresholds.
Value lower(const Value& x) { return slice(x, {0}, {x.shape()[0] - 1}); }
Value upper(const Value& x) { return slice(x, {1}, {-1}); }

// Within an interval tp = slope · positives + intercept, so precision has a closed integral.
Value interpolated_area(const Counts& n) {
  const Value positives = n.tp + n.fp;
  const Value gained = lower(n.tp) - upper(n.tp);
  const Value slope = nn::divide_or_zero(gained, maximum(lower(positives) - upper(positives), 0));
  const Value intercept = upper(n.tp) - slope * upper(positives);
  const Value both = logical_and(lower(positives) > 0, upper(positives) > 0);
  const Value growth = select(both, lower(positives) / upper(positives), 1);
  return reduce_sum(nn::divide_or_zero(slope * (gained + intercept * log(growth)),
                                       maximum(upper(n.tp + n.fn), 0)));
}

Value sensitivity(const Counts& n) { return n.tp / (n.tp + n.fn + kTiny); }
Value specificity(const Counts& n) { return n.tn / (n.tn + n.fp + kTiny); }

void expect_rate(const Tally& tally, double target) {
  if (target >= 0 && target <= 1) return;
  invalid("{}: the target must be in the range [0, 1], not {}", tally.describe(), target);
}

}  // namespace

std::vector<Value> count_outcomes(const std::vector<Outcome>& outcomes, const Value& labels,
                                  const Value& predictions, const Value& weights,
                                  const Thresholds& thresholds) {
  const Value spread = reshape(weights, {-1});
  const Value truth = reshape(cast(labels, DType::kBool), {-1});
  Value guess = reshape(predictions, {-1});
  if (thresholds) {
    const std::vector<float> levels(thresholds->begin(), thresholds->end());
    guess = cast(guess, DType::kFloat32) > Tensor::of({std::ssize(levels), 1}, levels);
  }
  guess = cast(guess, DType::kBool);
  std::vector<Value> counts;
  for (const Outcome outcome : outcomes) {
    const bool is = outcome == kTruePositive || outcome == kFalseNegative;
    const bool said = outcome == kTruePositive || outcome == kFalsePositive;
    const Value hit = logical_and(equal(truth, is), equal(guess, said));
    counts.push_back(reduce_sum(cast(hit, DType::kFloat32) * spread, -1));
  }
  return counts;
}

Value curve_area(const std::vector<Value>& counts, Curve curve, Summation summation, double prior) {
  const Counts n(counts);
  const bool roc = curve == Curve::kRoc;
  if (!roc && summation == Summation::kInterpolated) return interpolated_area(n);
  const Value recall = nn::divide_or_zero(n.tp + prior, n.tp + n.fn + prior);
  const Value x = roc ? nn::divide_or_zero(n.fp, n.fp + n.tn + prior) : recall;
  const Value y = roc ? recall : nn::divide_or_zero(n.tp + prior, n.tp + n.fp + prior);
  const Value height = summation == Summation::kLower   ? minimum(lower(y), upper(y))
                       : summation == Summation::kUpper ? maximum(lower(y), upper(y))
                                                        : (lower(y) + upper(y)) / 2;
  return reduce_sum((lower(x) - upper(x)) * height);
}

Metric count(Outcome outcome, const Operand& labels, const Operand& predictions,
             const Weights& weights, const Thresholds& thresholds, const Name& name) {
  Tally tally({labels, predictions}, name, name_of(outcome));
  add_counts(tally, {outcome}, labels, predictions, weights, thresholds);
  return tally.result([](const Sums& sums) { return sums[0]; });
}

Metric precision(const Operand& labels, const Operand& predictions, const Weights& weights,
                 const Thresholds& thresholds, const Name& name) {
  return share(kFalsePositive, labels, predictions, weights, thresholds, name, "precision");
}

Metric recall(const Operand& labels, const Operand& predictions, const Weights& weights,
              const Thresholds& thresholds, const Name& name) {
  return share(kFalseNegative, labels, predictions, weights, thresholds, name, "recall");
}

Metric auc(const Operand& labels, const Operand& predictions, const Weights& weights,
           const AucOptions& options, const Name& name) {
  Tally tally({labels, predictions}, name, "auc");
  add_curve(tally, labels, predictions, weights,
            options.thresholds ? *options.thresholds : inner_thresholds(tally, options.points));
  // With this, recall and precision are 1 where they would be 0 / 0.
  constexpr double kPrior = 1e-6;
  return tally.result(
      [&](const Sums& sums) { return curve_area(sums, options.curve, options.summation, kPrior); });
}

Metric sensitivity_at_specificity(const Operand& labels, const Operand& predictions, double target,
                                  const Weights& weights, std::int64_t points, const Name& name) {
  Tally tally({labels, predictions}, name, "sensitivity_at_specificity");
  expect_rate(tally, target);
  add_curve(tally, labels, predictions, weights, inner_thresholds(tally, points));
  return tally.result([&](const Sums& sums) {
    const Counts n(sums);
    return gather(sensitivity(n), argmin(abs(specificity(n) - target), 0));
  });
}

Metric specificity_at_sensitivity(const Operand& labels, const Operand& predictions, double target,
                                  const Weights& weights, std::int64_t points, const Name& name) {
  Tally tally({labels, predictions}, name, "specificity_at_sensitivity");
  expect_rate(tally, target);
  add_curve(tally, labels, predictions, weights, inner_thresholds(tally, points), 1 - kTiny);
  return tally.result([&](const Sums& sums) {
    // Of thresholds that come equally near, the highest is the most specific.
    const Counts n(sums);
    const Value miss = abs(sensitivity(n) - target);
    const Value nearest = select(equal(miss, reduce_min(miss)), range(0, size(miss)), 0);
    return gather(specificity(n), reduce_max(nearest));
  });
}

}  // namespace shardloop::metrics
