#pragma once

// Keras's update rules, on state that the caller keeps. A variable is passed as its handle.

#include <string_view>
#include <vector>

#include "shardloop/gradients.h"
#include "shardloop/keras.h"

namespace shardloop::keras {

struct UpdateRule {
  OptimizerOptions options;
  /// As `keras.optimizers.legacy` has the rule. Some place epsilon differently, and some leave
  /// alone the rows that a sparse gradient lacks.
  bool legacy = false;
};

/// Throws InvalidArgumentError for a setting out of range.
void check_settings(const OptimizerOptions& options);

struct SlotKind {
  std::string_view name;
  double initial = 0;
};

/// The state that the rule keeps for each variable, in the shape of that.
std::vector<SlotKind> slot_kinds(const UpdateRule& rule);

/// The sum of the replicas' gradients. A sparse one stays so, with the rows of all of them.
Gradient summed_over_replicas(const Gradient& gradient);

std::vector<Gradient> clipped(const OptimizerOptions& options, std::vector<Gradient> gradients);

/// Rises in a straight line from `rate` to `peak`, and then follows `cosine_decay`.
Value cosine_after_warm_up(const Value& rate, const Value& step, const Value& decay_steps,
                           const Value& alpha, const Value& peak, const Value& warm_up_steps,
                           const Name& name);

/// What all the updates of one step share.
struct UpdateStep {
  Value rate;
  Value iterations;  ///< The steps taken before this one.
  Value product;     ///< Nadam's, as `next_product` gave it for this step.
};

/// Nadam keeps the product of its momenta so far, which starts at 1.
Value next_product(const UpdateRule& rule, const Value& product, const Value& iterations);

/// The op that updates `variable` and its slots.
Operation update_variable(const UpdateRule& rule, const UpdateStep& step, const Gradient& gradient,
                          const Value& variable, const std::vector<Value>& slots);

}  // namespace shardloop::keras
