#pragma once

// The rarer functions of `tf.nn`. The terms of ops/array_formulas.h apply.

#include <cstdint>
#include <vector>

#include "shardloop/ops.h"

namespace shardloop::ops {

/// A sigmoid cross-entropy in which the positive labels count `weight` times.
Value weighted_cross_entropy(const Value& labels, const Value& logits, const Value& weight,
                             const Name& name);
/// The `full` loss includes the term that depends on the targets alone.
Value log_poisson_loss(const Value& targets, const Value& logs, bool full);
Moments weighted_moments(const Value& x, const Value& axes, const Value& weights, bool keepdims);

struct ShardedIds {
  Value shards;
  Value rows;
};

/// For shards of the given lengths that hold consecutive ids, the first of them one more.
ShardedIds locate_in_blocks(const Value& ids, const std::vector<Value>& lengths);

struct SamplerOptions {
  /// Whether the chance of class i is in proportion to log((i + 2) / (i + 1)), rather than even.
  bool logarithmic = false;
  std::int64_t classes = 0;
  std::int64_t samples = 0;
  bool distinct = false;
  Seed seed;
};

/// Some classes, and how often each true and sampled one was expected to be drawn.
struct Candidates {
  Value sampled;
  Value true_counts;
  Value sampled_counts;
};

/// `true_classes` is int64. One that is out of range fails the run.
Candidates sample_candidates(const Value& true_classes, const SamplerOptions& options);

/// For each example: its true classes, and then the sampled ones.
struct SampledLogits {
  Value targets;
  Value logits;
};

/// `weights` and `biases` have a row for each label, and then one for each sampled class. Each
/// example has `true_count` labels. `without_hits` rules out a sample that is one of them.
SampledLogits sampled_logits(const Value& weights, const Value& biases, const Value& labels,
                             const Value& inputs, std::int64_t true_count,
                             const Candidates& candidates, bool without_hits);

}  // namespace shardloop::ops
