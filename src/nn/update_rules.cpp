// The optimisers that come with the library. Their arithmetic is in ops/update_ops.cpp.

#include <limits>
#include <utility>

#include "core/errors.h"
#include "nn/operands.h"
#include "ops/call.h"
#include "shardloop/layers.h"
#include "shardloop/ops.h"
#include "shardloop/optimizers.h"

namespace shardloop {
namespace {

Value setting(const Operand& operand, const Variable& variable, std::string_view name) {
  return nn::as(variable.graph(), operand, variable.dtype(), name);
}

Variable slot_of(const Slots& slots, const Variable& variable, std::string_view name) {
  Variable slot = slots.find(variable, name);
  if (!slot) invalid("variable {} has no slot '{}'; create the slots first", variable.name(), name);
  return slot;
}

// Adds the dense or sparse op of `rule`, whose gradient comes between `before` and `after`.
Operation apply(std::string_view rule, ops::Operands before, const Gradient& gradient,
                const ops::Operands& after = {}, Attrs attrs = {}) {
  before.emplace_back(gradient.values);
  if (gradient.is_sparse()) before.emplace_back(gradient.indices);
  before.insert(before.end(), after.begin(), after.end());
  const std::string type =
      fmt::format("Resource{}Apply{}", gradient.is_sparse() ? "Sparse" : "", rule);
  return ops::call_in(ops::graph_of(before), type, before, std::move(attrs), {});
}

void expect_within(const Operand& operand, double limit, std::string_view name) {
  const double number = nn::bare_number(operand).value_or(0);
  if (number >= 0 && number < limit) return;
  invalid("{} must be in [0, {}), not {}", name, limit, number);
}

// A whole number would make an integer variable.
Operand as_real(const Operand& operand) {
  const auto* integer = std::get_if<std::int64_t>(&operand.content());
  return integer == nullptr ? operand : static_cast<double>(*integer);
}

}  // namespace

GradientDescent::GradientDescent(Operand learning_rate, std::string name)
    : RuleOptimizer(std::move(name)), learning_rate_(std::move(learning_rate)) {}

Operation GradientDescent::update(const Slots& /*slots*/, const Gradient& gradient,
                                  const Variable& variable) const {
  const Value rate = setting(learning_rate_, variable, "learning_rate");
  if (!gradient.is_sparse()) return apply("GradientDescent", {variable, rate}, gradient);
  return ops::call_in(variable.graph(), "ResourceScatterAdd",
                      {variable, gradient.indices, -gradient.values * rate}, {}, {});
}

Momentum::Momentum(Operand learning_rate, MomentumOptions options)
    : RuleOptimizer(options.name),
      learning_rate_(std::move(learning_rate)),
      options_(std::move(options)) {}

void Momentum::create_slots(Slots& slots, const std::vector<Variable>& variables) const {
  for (const Variable& variable : variables) slots.make(variable, "momentum", name());
}

Operation Momentum::update(const Slots& slots, const Gradient& gradient,
                           const Variable& variable) const {
  return apply("Momentum",
               {variable, slot_of(slots, variable, "momentum"),
                setting(learning_rate_, variable, "learning_rate")},
               gradient, {setting(options_.momentum, variable, "momentum")},
               {{"use_nesterov", options_.nesterov}});
}

Adagrad::Adagrad(Operand learning_rate, AdagradOptions options)
    : RuleOptimizer(options.name),
      learning_rate_(std::move(learning_rate)),
      options_(std::move(options)) {
  if (options_.initial_accumulator > 0) return;
  invalid("Adagrad's initial accumulator must be positive, not {}", options_.initial_accumulator);
}

void Adagrad::create_slots(Slots& slots, const std::vector<Variable>& variables) const {
  for (const Variable& variable : variables) {
    slots.make(variable, "accumulator", name(), constant_initializer(options_.initial_accumulator));
  }
}

Operation Adagrad::update(const Slots& slots, const Gradient& gradient,
                          const Variable& variable) const {
  return apply("Adagrad",
               {variable, slot_of(slots, variable, "accumulator"),
                setting(learning_rate_, variable, "learning_rate")},
               gradient);
}

RMSProp::RMSProp(Operand learning_rate, RMSPropOptions options)
    : RuleOptimizer(options.name),
      learning_rate_(std::move(learning_rate)),
      options_(std::move(options)) {}

void RMSProp::create_slots(Slots& slots, const std::vector<Variable>& variables) const {
  for (const Variable& variable : variables) {
    slots.make(variable, "rms", name(), constant_initializer(1));
    if (options_.centered) slots.make(variable, "mg", name());
    slots.make(variable, "momentum", name());
  }
}

Operation RMSProp::update(const Slots& slots, const Gradient& gradient,
                          const Variable& variable) const {
  ops::Operands operands{variable,
                         slot_of(slots, variable, "rms"),
                         slot_of(slots, variable, "momentum"),
                         setting(learning_rate_, variable, "learning_rate"),
                         setting(options_.decay, variable, "decay"),
                         setting(options_.momentum, variable, "momentum"),
                         setting(options_.epsilon, variable, "epsilon")};
  if (options_.centered) operands.insert(operands.begin() + 1, slot_of(slots, variable, "mg"));
  return apply(options_.centered ? "CenteredRMSProp" : "RMSProp", std::move(operands), gradient);
}

Adam::Adam(Operand learning_rate, AdamOptions options)
    : RuleOptimizer(options.name),
      learning_rate_(std::move(learning_rate)),
      options_(std::move(options)) {
  expect_within(options_.beta1, 1, "Adam's beta1");
  expect_within(options_.beta2, 1, "Adam's beta2");
  expect_within(options_.epsilon, std::numeric_limits<double>::infinity(), "Adam's epsilon");
}

void Adam::create_slots(Slots& slots, const std::vector<Variable>& variables) const {
  for (const Variable& variable : variables) {
    slots.make_shared(variable, "beta1_power", as_real(options_.beta1));
    slots.make_shared(variable, "beta2_power", as_real(options_.beta2));
    slots.make(variable, "m", name());
    slots.make(variable, "v", name());
  }
}

Operation Adam::update(const Slots& slots, const Gradient& gradient,
                       const Variable& variable) const {
  const auto power = [&](std::string_view name) {
    return setting(slots.find_shared(variable.graph(), name), variable, name);
  };
  // Every row decays and moves, so a sparse gradient gains nothing from staying sparse.
  return apply(
      "Adam",
      {variable, slot_of(slots, variable, "m"), slot_of(slots, variable, "v"), power("beta1_power"),
       power("beta2_power"), setting(learning_rate_, variable, "learning_rate"),
       setting(options_.beta1, variable, "beta1"), setting(options_.beta2, variable, "beta2"),
       setting(options_.epsilon, variable, "epsilon")},
      gradient.dense());
}

Operation Adam::finish(const Slots& slots, const std::vector<Operation>& updates,
                       const Name& name) const {
  const Operation updated = RuleOptimizer::finish(slots, updates, "updates");
  const Graph graph = updated.graph();
  const ControlDependencies after(graph, {updated});
  const auto advance = [&](std::string_view key, const Operand& beta) {
    const Variable power = slots.find_shared(graph, key);
    return power.assign(power * setting(beta, power, "beta")).op();
  };
  return group(graph,
               {advance("beta1_power", options_.beta1), advance("beta2_power", options_.beta2)},
               name);
}

Ftrl::Ftrl(Operand learning_rate, FtrlOptions options)
    : RuleOptimizer(options.name),
      learning_rate_(std::move(learning_rate)),
      options_(std::move(options)) {
  constexpr double kAny = std::numeric_limits<double>::infinity();
  expect_within(options_.initial_accumulator, kAny, "FTRL's initial accumulator");
  expect_within(options_.l1, kAny, "FTRL's l1");
  expect_within(options_.l2, kAny, "FTRL's l2");
  expect_within(options_.l2_shrinkage, kAny, "FTRL's l2_shrinkage");
  if (const double power = nn::bare_number(options_.learning_rate_power).value_or(0); power > 0) {
    invalid("FTRL's learning_rate_power must be at most 0, not {}", power);
  }
}

void Ftrl::create_slots(Slots& slots, const std::vector<Variable>& variables) const {
  const auto label = [&](const std::string& own) { return own.empty() ? name() : own; };
  for (const Variable& variable : variables) {
    slots.make(variable, "accum", label(options_.accumulator_label),
               constant_initializer(options_.initial_accumulator));
    slots.make(variable, "linear", label(options_.linear_label));
  }
}

Operation Ftrl::update(const Slots& slots, const Gradient& gradient,
                       const Variable& variable) const {
  const Value rate = setting(learning_rate_, variable, "learning_rate");
  // The op has no beta, which acts as a penalty.
  const Value l2 = setting(options_.l2, variable, "l2") +
                   setting(options_.beta, variable, "beta") / (maximum(rate, 1e-36) * 2.0);
  ops::Operands after{rate, setting(options_.l1, variable, "l1"), l2};
  const bool shrinks = nn::bare_number(options_.l2_shrinkage) != 0.0;
  if (shrinks) after.emplace_back(setting(options_.l2_shrinkage, variable, "l2_shrinkage"));
  after.emplace_back(setting(options_.learning_rate_power, variable, "learning_rate_power"));
  return apply(shrinks ? "FtrlV2" : "Ftrl",
               {variable, slot_of(slots, variable, "accum"), slot_of(slots, variable, "linear")},
               gradient, after);
}

}  // namespace shardloop
