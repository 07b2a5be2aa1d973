#include "shardloop/optimizers.h"

#include <algorithm>

#include "core/errors.h"
#include "graph/scopes.h"
#include "ops/call.h"
#include "shardloop/layers.h"
#include "shardloop/ops.h"
#include "shardloop/replicas.h"

namespace shardloop {
namespace {

using Pairs = std::vector<GradientAndVariable>;

Pairs with_gradients(const Pairs& pairs) {
  Pairs present;
  std::string names;
  for (const GradientAndVariable& pair : pairs) {
    if (pair.gradient) present.push_back(pair);
    names += (names.empty() ? "" : ", ") + pair.variable.name();
  }
  if (present.empty()) {
    invalid("no variable has a gradient; check that the loss depends on one of [{}]", names);
  }
  return present;
}

// A hyperparameter, in the type of the variable that it applies to.
Value setting(const Operand& operand, const Variable& variable, std::string_view name) {
  const Value value = ops::to_value(variable.graph(), operand, variable.dtype(), name);
  return value.dtype() == variable.dtype() ? value : cast(value, variable.dtype());
}

Operation finish(const Graph& graph, const std::vector<Operation>& updates,
                 const Variable& global_step, const NameScope& scope) {
  if (!global_step) return group(graph, updates, scope.prefix());
  const ControlDependencies after(graph, updates);
  return ops::call_in(graph, "AssignAddVariableOp", {global_step, 1}, {}, scope.prefix());
}

}  // namespace

Operation Optimizer::minimize(const Value& loss, const MinimizeOptions& options, const Name& name) {
  graph::note_source(graph::Access::data(loss.graph()), name.where);
  return apply_gradients(compute_gradients(loss, options.variables), options.global_step, name);
}

Pairs Optimizer::compute_gradients(const Value& loss, const std::vector<Variable>& variables) {
  if (!is_floating(loss.dtype())) {
    invalid("the loss must be floating, but {} is {}", loss.name(), loss.dtype());
  }
  const std::vector<Variable> chosen =
      variables.empty() ? shardloop::variables(loss.graph(), kTrainableVariables) : variables;
  if (chosen.empty()) invalid("there are no trainable variables to optimise");
  const std::vector<Gradient> found = gradients(loss, chosen);
  Pairs pairs(chosen.size());
  for (std::size_t i = 0; i < chosen.size(); ++i) pairs[i] = {found[i], chosen[i]};
  return pairs;
}

Operation GradientDescent::apply_gradients(const Pairs& gradients, const Variable& global_step,
                                           const Name& name) {
  const Pairs pairs = with_gradients(gradients);
  const Graph graph = pairs[0].variable.graph();
  const graph::CallScope scope(graph, name, "GradientDescent");
  std::vector<Operation> updates;
  for (const auto& [gradient, variable] : pairs) {
    const NameScope each(graph, "update_" + variable.name());
    const Value rate = setting(learning_rate_, variable, "learning_rate");
    updates.push_back(gradient.is_sparse()
                          ? ops::call_in(graph, "ResourceScatterAdd",
                                         {variable, gradient.indices, -gradient.values * rate}, {},
                                         {})
                          : ops::call_in(graph, "ResourceApplyGradientDescent",
                                         {variable, rate, gradient.values}, {}, {}));
  }
  return finish(graph, updates, global_step, scope);
}

Adam::Adam(Operand learning_rate, AdamOptions options)
    : learning_rate_(std::move(learning_rate)), options_(options) {
  const auto is_decay = [](double beta) { return beta >= 0 && beta < 1; };
  if (!is_decay(options.beta1) || !is_decay(options.beta2) || !(options.epsilon >= 0)) {
    invalid("Adam needs betas in [0, 1) and an epsilon of 0 or more, not {}, {} and {}",
            options.beta1, options.beta2, options.epsilon);
  }
}

const Adam::Moments& Adam::moments_of(const Variable& variable) {
  const auto found = std::ranges::find(moments_, variable, &Moments::variable);
  if (found != moments_.end()) return *found;
  const Graph graph = variable.graph();
  const auto slot = [&] {
    const VariableScope scope(graph, variable.name() + "/Adam", {.unique = true});
    const graph::InRegion top(graph::Access::data(graph), nullptr);
    const NameScope root(graph, "");
    return make_variable(graph, zeros(graph, variable.shape().dims(), variable.dtype()),
                         {.trainable = false}, scope.name());
  };
  return moments_.emplace_back(Moments{variable, slot(), slot()});
}

Operation Adam::apply_gradients(const Pairs& gradients, const Variable& global_step,
                                const Name& name) {
  const Pairs pairs = with_gradients(gradients);
  const Graph graph = pairs[0].variable.graph();
  if (!beta1_power_) {
    const bool wide = pairs[0].variable.dtype() == DType::kFloat64;
    const VariableOptions kind{.dtype = wide ? DType::kFloat64 : DType::kFloat32,
                               .trainable = false};
    beta1_power_ = make_variable(graph, options_.beta1, kind, "beta1_power");
    beta2_power_ = make_variable(graph, options_.beta2, kind, "beta2_power");
  }
  for (const GradientAndVariable& pair : pairs) moments_of(pair.variable);

  const graph::CallScope scope(graph, name, "Adam");
  std::vector<Operation> updates;
  for (const auto& [gradient, variable] : pairs) {
    const NameScope each(graph, "update_" + variable.name());
    const Moments& moments = moments_of(variable);
    // Every row decays and moves, so a sparse gradient gains nothing from staying sparse.
    updates.push_back(ops::call_in(
        graph, "ResourceApplyAdam",
        {variable, moments.first, moments.second, setting(beta1_power_, variable, {}),
         setting(beta2_power_, variable, {}), setting(learning_rate_, variable, "learning_rate"),
         options_.beta1, options_.beta2, options_.epsilon, gradient.dense()},
        {}, {}));
  }
  const ControlDependencies after(graph, updates);
  const auto advance = [&](const Variable& power, double beta) {
    return ops::call_in(graph, "AssignVariableOp", {power, power * beta}, {}, {});
  };
  return finish(graph,
                {advance(beta1_power_, options_.beta1), advance(beta2_power_, options_.beta2)},
                global_step, scope);
}

Pairs CrossShardOptimizer::compute_gradients(const Value& loss,
                                             const std::vector<Variable>& variables) {
  const int replicas = replica_count(loss.graph());
  const auto shards = options_.groups.empty() ? replicas : std::ssize(options_.groups[0]);
  const bool mean = options_.reduction == Reduction::kMean && replicas > 1;
  return optimizer_->compute_gradients(mean ? loss * (1.0 / static_cast<double>(shards)) : loss,
                                       variables);
}

Operation CrossShardOptimizer::apply_gradients(const Pairs& gradients, const Variable& global_step,
                                               const Name& name) {
  Pairs summed = gradients;
  for (GradientAndVariable& pair : summed) {
    if (!pair.gradient) continue;
    pair.gradient = cross_replica_sum(pair.gradient.dense(), options_.groups, name.where);
  }
  return optimizer_->apply_gradients(summed, global_step, name);
}

}  // namespace shardloop
