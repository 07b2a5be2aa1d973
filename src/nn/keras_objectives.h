#pragma once

// How Keras measures a batch, and weighs and sums what it finds. An empty Value stands for none.

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "shardloop/keras.h"

namespace shardloop::keras {

/// Throws NotFoundError.
Measure measure_named(std::string_view name);

Value measure(Measure kind, const Value& labels, const Value& predictions,
              const MeasureOptions& options);
/// The binary cross-entropy of each element.
Value binary_crossentropies(const Value& labels, const Value& predictions, bool from_logits);

struct MaskedLosses {
  Value losses;
  Value kept;
};
/// The sparse cross-entropy, but 0 where the label is `ignored`, which need not be a class.
MaskedLosses sparse_losses_ignoring(const Value& labels, const Value& predictions,
                                    const MeasureOptions& options, std::int64_t ignored);

enum class Reduce : std::uint8_t { kNone, kSum, kMean };

/// Weighs and reduces `losses`. A mean is over the elements that `mask` keeps, on all replicas
/// together, and the replicas' results average to it.
Value weighted_loss(const Value& losses, const Value& weights, const Value& mask, Reduce reduce);

struct WeightedSum {
  Value total;
  Value weight;
};

/// What a batch adds to a mean. Axes of `values` that the weights lack are reduced by `reduce`.
WeightedSum weighted_sum(const Value& values, const Value& weights, Reduce reduce);

/// Each example's weight: that of its class in `table`, times `weights`.
Value class_weighted(const Value& labels, const std::vector<double>& table, const Value& weights);

struct ConfusionOptions {
  std::vector<double> thresholds;
  /// Only a row's highest predictions count as positive.
  std::optional<std::int64_t> top_k;
  std::optional<std::int64_t> class_id;
};

/// The weights of the true positives, false negatives, true negatives and false positives, at each
/// threshold.
std::vector<Value> confusion(const Value& labels, const Value& predictions, const Value& weights,
                             const ConfusionOptions& options);

}  // namespace shardloop::keras
