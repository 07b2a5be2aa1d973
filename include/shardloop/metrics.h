#pragma once

// Metrics that accumulate over batches, as in `tf.metrics`. Each keeps its sums in variables that
// join `kLocalVariables` and `kMetricVariables`; initialising those starts it afresh.
//
// Labels and predictions have one shape, except that either may have a spare last axis of size 1.
// Weights are a scalar, or have that rank (or one more or less, in the same way) with sizes that
// are the same or 1. A ratio whose divisor is zero is zero, unless a function says otherwise.

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "shardloop/graph.h"
#include "shardloop/operand.h"

namespace shardloop::metrics {

inline constexpr std::string_view kMetricVariables = "metric_variables";

struct Metric {
  Value value;   ///< The result so far. Running it changes nothing.
  Value update;  ///< Adds a batch, and gives the new result.
};

using Weights = std::optional<Operand>;

// Means.

Metric mean(const Operand& values, const Weights& weights = {}, const Name& name = {});
/// The mean of each element. The shape must be known.
Metric mean_tensor(const Operand& values, const Weights& weights = {}, const Name& name = {});
/// The share of `values` that are less than `threshold`.
Metric percentage_below(const Operand& values, const Operand& threshold,
                        const Weights& weights = {}, const Name& name = {});
/// The share of predictions that equal their label, once cast to its type.
Metric accuracy(const Operand& labels, const Operand& predictions, const Weights& weights = {},
                const Name& name = {});
Metric mean_absolute_error(const Operand& labels, const Operand& predictions,
                           const Weights& weights = {}, const Name& name = {});
Metric mean_squared_error(const Operand& labels, const Operand& predictions,
                          const Weights& weights = {}, const Name& name = {});
Metric root_mean_squared_error(const Operand& labels, const Operand& predictions,
                               const Weights& weights = {}, const Name& name = {});
/// The mean of the absolute errors, each divided by its `normalizer`.
Metric mean_relative_error(const Operand& labels, const Operand& predictions,
                           const Operand& normalizer, const Weights& weights = {},
                           const Name& name = {});
/// For vectors of length 1 along `axis`.
Metric mean_cosine_distance(const Operand& labels, const Operand& predictions, std::int64_t axis,
                            const Weights& weights = {}, const Name& name = {});

// Two classes. Labels are cast to bool. Without thresholds, so are predictions. With them, a
// prediction must be in [0, 1], is positive if above a threshold, and there is a result for each.

using Thresholds = std::optional<std::vector<double>>;

enum class Outcome : std::uint8_t { kTruePositive, kFalseNegative, kTrueNegative, kFalsePositive };

/// The total weight of the predictions with this outcome.
Metric count(Outcome outcome, const Operand& labels, const Operand& predictions,
             const Weights& weights = {}, const Thresholds& thresholds = {}, const Name& name = {});
Metric precision(const Operand& labels, const Operand& predictions, const Weights& weights = {},
                 const Thresholds& thresholds = {}, const Name& name = {});
Metric recall(const Operand& labels, const Operand& predictions, const Weights& weights = {},
              const Thresholds& thresholds = {}, const Name& name = {});

enum class Curve : std::uint8_t { kRoc, kPrecisionRecall };
/// The height of a curve between two points. Along a precision-recall curve, `kInterpolated` takes
/// the counts, rather than the precision, to change linearly.
enum class Summation : std::uint8_t { kTrapezoid, kInterpolated, kLower, kUpper };

struct AucOptions {
  Curve curve = Curve::kRoc;
  Summation summation = Summation::kTrapezoid;
  /// How many evenly spaced thresholds to use, both ends included; 2 to 1,000,000.
  std::int64_t points = 200;
  /// The inner thresholds, in place of those.
  Thresholds thresholds;
};

/// The area under a curve.
Metric auc(const Operand& labels, const Operand& predictions, const Weights& weights = {},
           const AucOptions& options = {}, const Name& name = {});
/// The one rate, at whichever of `points` thresholds brings the other nearest to `target`.
Metric sensitivity_at_specificity(const Operand& labels, const Operand& predictions, double target,
                                  const Weights& weights = {}, std::int64_t points = 200,
                                  const Name& name = {});
Metric specificity_at_sensitivity(const Operand& labels, const Operand& predictions, double target,
                                  const Weights& weights = {}, std::int64_t points = 200,
                                  const Name& name = {});

// Several classes.

/// The mean over all classes of each one's recall. Its update gives the recalls.
Metric mean_per_class_accuracy(const Operand& labels, const Operand& predictions,
                               std::int64_t classes, const Weights& weights = {},
                               const Name& name = {});
/// The mean intersection over union of the classes seen. Its update gives the confusion matrix.
Metric mean_iou(const Operand& labels, const Operand& predictions, std::int64_t classes,
                const Weights& weights = {}, const Name& name = {});

/// How well the `k` highest `scores` of each row match its labels: one class number, or a last axis
/// of them. Ties go to the lower class. Weights have one entry a row. The result is float64, and
/// NaN before any update.
Metric recall_at_k(const Operand& labels, const Operand& scores, std::int64_t k,
                   const Weights& weights = {}, const Name& name = {});
Metric precision_at_k(const Operand& labels, const Operand& scores, std::int64_t k,
                      const Weights& weights = {}, const Name& name = {});

}  // namespace shardloop::metrics
