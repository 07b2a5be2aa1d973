#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "shardloop/gradients.h"
#include "shardloop/graph.h"
#include "shardloop/operand.h"
#include "shardloop/variable.h"

namespace shardloop {

struct GradientAndVariable {
  Gradient gradient;
  Variable variable;
};

struct MinimizeOptions {
  /// The graph's trainable variables if empty.
  std::vector<Variable> variables;
  /// If given, incremented after the update.
  Variable global_step;
};

/// Builds the ops of a training step.
class Optimizer {
 public:
  Optimizer() = default;
  virtual ~Optimizer() = default;
  Optimizer(const Optimizer&) = delete;
  Optimizer& operator=(const Optimizer&) = delete;

  /// `compute_gradients`, then `apply_gradients`.
  Operation minimize(const Value& loss, const MinimizeOptions& options = {}, const Name& name = {});

  /// For the trainable variables if `variables` is empty.
  virtual std::vector<GradientAndVariable> compute_gradients(
      const Value& loss, const std::vector<Variable>& variables = {});

  /// An op that updates the variables. Those without a gradient are skipped, but one must have it.
  virtual Operation apply_gradients(const std::vector<GradientAndVariable>& gradients,
                                    const Variable& global_step = {}, const Name& name = {}) = 0;
};

/// w ← w − learning_rate·g. A sparse gradient touches only its rows.
class GradientDescent final : public Optimizer {
 public:
  explicit GradientDescent(Operand learning_rate) : learning_rate_(std::move(learning_rate)) {}

  Operation apply_gradients(const std::vector<GradientAndVariable>& gradients,
                            const Variable& global_step = {}, const Name& name = {}) override;

 private:
  Operand learning_rate_;
};

struct AdamOptions {
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;
};

/// Adam as TensorFlow 1 has it, which adds epsilon to the root of the uncorrected second moment.
/// Its variables are `<w>/Adam`, `<w>/Adam_1`, `beta1_power` and `beta2_power`, in one graph.
class Adam final : public Optimizer {
 public:
  explicit Adam(Operand learning_rate = 0.001, AdamOptions options = {});

  Operation apply_gradients(const std::vector<GradientAndVariable>& gradients,
                            const Variable& global_step = {}, const Name& name = {}) override;

 private:
  struct Moments {
    Variable variable;
    Variable first;
    Variable second;
  };
  const Moments& moments_of(const Variable& variable);

  Operand learning_rate_;
  AdamOptions options_;
  std::vector<Moments> moments_;
  Variable beta1_power_;
  Variable beta2_power_;
};

enum class Reduction : std::uint8_t { kMean, kSum };

struct CrossShardOptions {
  Reduction reduction = Reduction::kMean;
  /// As for `cross_replica_sum`.
  std::vector<Dims> groups;
};

/// Makes an optimiser, which must outlive it, apply the sum of the replicas' gradients.
///
/// For a mean, `compute_gradients` divides the loss by the number of replicas in a group, and
/// gives this replica's own gradients. `apply_gradients` always sums, making sparse ones dense.
class CrossShardOptimizer final : public Optimizer {
 public:
  explicit CrossShardOptimizer(Optimizer& optimizer, CrossShardOptions options = {})
      : optimizer_(&optimizer), options_(std::move(options)) {}

  std::vector<GradientAndVariable> compute_gradients(
      const Value& loss, const std::vector<Variable>& variables = {}) override;
  Operation apply_gradients(const std::vector<GradientAndVariable>& gradients,
                            const Variable& global_step = {}, const Name& name = {}) override;

 private:
  Optimizer* optimizer_;
  CrossShardOptions options_;
};

}  // namespace shardloop
