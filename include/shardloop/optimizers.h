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

/// The variables in which optimisers keep their state. None is trainable.
class Slots {
 public:
  /// The slot `name` of `variable`. If there is none yet, it is created as `<variable>/<label>`,
  /// under the current VariableScope and with a suffix if that is taken. It starts as what
  /// `initializer` gives for the variable's shape and type, or else as zeros.
  Variable make(const Variable& variable, std::string_view name, std::string_view label,
                const Initializer& initializer = {});
  /// An empty handle if there is no such slot.
  Variable find(const Variable& variable, std::string_view name) const;

  /// The same for state that belongs to no one variable, of which each graph has its own.
  /// `name` is its name under the current NameScope, and it is of the same kind as `beside`.
  Variable make_shared(const Variable& beside, std::string_view name, const Operand& initial);
  Variable find_shared(const Graph& graph, std::string_view name) const;

  /// The names of the slots, sorted, without the shared ones.
  std::vector<std::string> names() const;
  /// All the state in `graph`, sorted by name.
  std::vector<Variable> variables(const Graph& graph) const;

 private:
  struct Entry {
    Variable owner;  ///< Empty if shared.
    std::string name;
    Variable state;
  };
  std::vector<Entry> entries_;
};

/// An optimiser that updates each variable on its own. `apply_gradients` calls the steps below, in
/// order, for the variables that have a gradient, and then advances the global step.
///
/// In the optimisers here, a setting may be a number, or a value or variable of any floating type.
class RuleOptimizer : public Optimizer {
 public:
  /// `name` is the default for its ops' scope, and the label of its slots.
  explicit RuleOptimizer(std::string name) : name_(std::move(name)) {}

  Operation apply_gradients(const std::vector<GradientAndVariable>& gradients,
                            const Variable& global_step = {}, const Name& name = {}) override;

  const std::string& name() const { return name_; }
  const Slots& slots() const { return slots_; }

  /// Called outside any branch, loop or replica.
  virtual void create_slots(Slots& /*slots*/, const std::vector<Variable>& /*variables*/) const {}
  /// Adds whatever ops all the updates share.
  virtual void prepare() {}
  /// The op that updates one variable.
  virtual Operation update(const Slots& slots, const Gradient& gradient,
                           const Variable& variable) const = 0;
  /// The op that completes a step, after `updates`.
  virtual Operation finish(const Slots& slots, const std::vector<Operation>& updates,
                           const Name& name) const;

 private:
  std::string name_;
  Slots slots_;
};

// With a sparse gradient these sum the rows that repeat. All but Adam then leave every other row,
// and its slots, untouched.

/// w ← w − learning_rate·g.
class GradientDescent final : public RuleOptimizer {
 public:
  explicit GradientDescent(Operand learning_rate, std::string name = "GradientDescent");
  Operation update(const Slots& slots, const Gradient& gradient,
                   const Variable& variable) const override;

 private:
  Operand learning_rate_;
};

struct MomentumOptions {
  Operand momentum = 0.9;
  /// Steps by g + momentum·a instead.
  bool nesterov = false;
  std::string name = "Momentum";
};

/// a ← momentum·a + g, then w ← w − learning_rate·a. Its slot is "momentum".
class Momentum final : public RuleOptimizer {
 public:
  explicit Momentum(Operand learning_rate, MomentumOptions options = {});
  void create_slots(Slots& slots, const std::vector<Variable>& variables) const override;
  Operation update(const Slots& slots, const Gradient& gradient,
                   const Variable& variable) const override;

 private:
  Operand learning_rate_;
  MomentumOptions options_;
};

struct AdagradOptions {
  /// Must be positive.
  double initial_accumulator = 0.1;
  std::string name = "Adagrad";
};

/// a ← a + g², then w ← w − learning_rate·g/√a. Its slot is "accumulator".
class Adagrad final : public RuleOptimizer {
 public:
  explicit Adagrad(Operand learning_rate, AdagradOptions options = {});
  void create_slots(Slots& slots, const std::vector<Variable>& variables) const override;
  Operation update(const Slots& slots, const Gradient& gradient,
                   const Variable& variable) const override;

 private:
  Operand learning_rate_;
  AdagradOptions options_;
};

struct RMSPropOptions {
  Operand decay = 0.9;
  Operand momentum = 0.0;
  Operand epsilon = 1e-10;
  /// Subtracts the square of the running mean of g, kept in the slot "mg", under the root.
  bool centered = false;
  std::string name = "RMSProp";
};

/// s ← momentum·s + learning_rate·g/√(r + epsilon), then w ← w − s, where r is the running mean of
/// g² and starts at 1. Its slots are "rms" and "momentum".
class RMSProp final : public RuleOptimizer {
 public:
  explicit RMSProp(Operand learning_rate, RMSPropOptions options = {});
  void create_slots(Slots& slots, const std::vector<Variable>& variables) const override;
  Operation update(const Slots& slots, const Gradient& gradient,
                   const Variable& variable) const override;

 private:
  Operand learning_rate_;
  RMSPropOptions options_;
};

struct AdamOptions {
  Operand beta1 = 0.9;
  Operand beta2 = 0.999;
  Operand epsilon = 1e-8;
  std::string name = "Adam";
};

/// Adam as TensorFlow 1 has it, which adds epsilon to the root of the uncorrected second moment.
/// Its slots are "m" and "v", and it shares "beta1_power" and "beta2_power". Every row decays and
/// moves, even with a sparse gradient.
class Adam final : public RuleOptimizer {
 public:
  explicit Adam(Operand learning_rate = 0.001, AdamOptions options = {});
  void create_slots(Slots& slots, const std::vector<Variable>& variables) const override;
  Operation update(const Slots& slots, const Gradient& gradient,
                   const Variable& variable) const override;
  Operation finish(const Slots& slots, const std::vector<Operation>& updates,
                   const Name& name) const override;

 private:
  Operand learning_rate_;
  AdamOptions options_;
};

struct FtrlOptions {
  /// At most 0. A weight's learning rate follows this power of its summed squared gradients.
  Operand learning_rate_power = -0.5;
  double initial_accumulator = 0.1;
  Operand l1 = 0.0;
  Operand l2 = 0.0;
  /// A penalty that is added to the gradient, as 2·l2_shrinkage·w, but not to the accumulator.
  Operand l2_shrinkage = 0.0;
  Operand beta = 0.0;
  std::string name = "Ftrl";
  /// The labels of its slots, if not `name`.
  std::string accumulator_label;
  std::string linear_label;
};

/// Follow the regularised leader (McMahan and others, 2013). Its slots are "accum" and "linear".
/// With a sparse gradient it sums the rows that repeat, and leaves the others untouched.
class Ftrl final : public RuleOptimizer {
 public:
  explicit Ftrl(Operand learning_rate, FtrlOptions options = {});
  void create_slots(Slots& slots, const std::vector<Variable>& variables) const override;
  Operation update(const Slots& slots, const Gradient& gradient,
                   const Variable& variable) const override;

 private:
  Operand learning_rate_;
  FtrlOptions options_;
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
