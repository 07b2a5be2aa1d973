#pragma once

// Weighted losses, as in `tf.losses`, and penalties on variables. Labels may be of any numeric
// type, and have the shape of the predictions unless a function says otherwise. Sums are taken in
// float32. A result is float32 too, except that a cross-entropy keeps the type of its logits.

#include <cstdint>
#include <string>
#include <string_view>

#include "shardloop/graph.h"
#include "shardloop/operand.h"

namespace shardloop::losses {

inline constexpr std::string_view kLosses = "losses";

/// What the sum of the weighted losses is divided by. Dividing by zero gives zero.
enum class Reduction : std::uint8_t {
  kNone,                 ///< They are not even summed.
  kSum,                  ///< Nothing.
  kMean,                 ///< The sum of the weights.
  kSumOverBatchSize,     ///< The number of losses.
  kSumByNonzeroWeights,  ///< The number of losses whose weight is not zero.
};

struct Options {
  /// A scalar, or of the losses' rank, with sizes that are the same or 1.
  Operand weights = 1.0;
  Reduction reduction = Reduction::kSumByNonzeroWeights;
  /// The collection that the result joins, unless empty.
  std::string collection{kLosses};
};

/// Weighs and reduces losses of the caller's own, and keeps their type.
Value weighted(const Operand& losses, const Options& options = {}, const Name& name = {});

Value absolute_difference(const Operand& labels, const Operand& predictions,
                          const Options& options = {}, const Name& name = {});
Value mean_squared_error(const Operand& labels, const Operand& predictions,
                         const Options& options = {}, const Name& name = {});
/// Half the squared error up to `delta`, and linear beyond.
Value huber(const Operand& labels, const Operand& predictions, const Operand& delta = 1.0,
            const Options& options = {}, const Name& name = {});
/// For labels of 0 and 1.
Value hinge(const Operand& labels, const Operand& logits, const Options& options = {},
            const Name& name = {});
/// The cross-entropy of probabilities, to which `epsilon` is added.
Value log_loss(const Operand& labels, const Operand& predictions, double epsilon = 1e-7,
               const Options& options = {}, const Name& name = {});
/// For vectors of length 1 along `axis`, which stays, with size 1.
Value cosine_distance(const Operand& labels, const Operand& predictions, std::int64_t axis,
                      const Options& options = {}, const Name& name = {});
/// The mean squared error of the differences between all pairs of an example's elements, summed
/// over the batch. It has no other reduction, and refuses one.
Value mean_pairwise_squared_error(const Operand& labels, const Operand& predictions,
                                  const Options& options = {}, const Name& name = {});

// `smoothing` is the share of each label that is spread evenly over the classes.

/// One loss for each element.
Value sigmoid_cross_entropy(const Operand& labels, const Operand& logits, double smoothing = 0,
                            const Options& options = {}, const Name& name = {});
/// One loss for each row. No gradient reaches the labels.
Value softmax_cross_entropy(const Operand& labels, const Operand& logits, double smoothing = 0,
                            const Options& options = {}, const Name& name = {});
/// For labels that are class numbers. They and the weights may have a spare last axis of size 1.
Value sparse_softmax_cross_entropy(const Operand& labels, const Operand& logits,
                                   const Options& options = {}, const Name& name = {});

/// l1 · Σ|w| + l2 · Σw² / 2, in the type of `weights`. A scale that is the number 0 adds no ops.
Value penalty(const Operand& weights, const Operand& l1, const Operand& l2, const Name& name = {});

}  // namespace shardloop::losses
