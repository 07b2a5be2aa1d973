#include "shardloop/optimizers.h"

#include <algorithm>
#include <numeric>

#include "core/errors.h"
#include "graph/scopes.h"
#include "nn/cross_shard.h"
#include "ops/call.h"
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

Operation RuleOptimizer::apply_gradients(const Pairs& gradients, const Variable& global_step,
                                         const Name& name) {
  const Pairs pairs = with_gradients(gradients);
  const Graph graph = pairs[0].variable.graph();
  graph::note_source(graph::Access::data(graph), name.where);
  std::vector<Variable> variables;
  for (const auto& [gradient, variable] : pairs) {
    if (!is_floating(variable.dtype()) || gradient.values.dtype() != variable.dtype()) {
      invalid("{}: variable {} is {} and its gradient {}, but both must be of one floating type",
              name_, variable.name(), variable.dtype(), gradient.values.dtype());
    }
    variables.push_back(variable);
  }
  {
    const graph::InRegion top(graph::Access::data(graph), nullptr);
    create_slots(slots_, variables);
  }

  const graph::CallScope scope(graph, name, name_);
  prepare();
  std::vector<Operation> updates;
  for (const auto& [gradient, variable] : pairs) {
    const NameScope each(graph, "update_" + variable.name());
    updates.push_back(update(slots_, gradient, variable));
  }
  if (!global_step) return finish(slots_, updates, scope.prefix());
  const ControlDependencies after(graph, {finish(slots_, updates, "update")});
  return ops::call_in(graph, "AssignAddVariableOp", {global_step, 1}, {}, scope.prefix());
}

Operation RuleOptimizer::finish(const Slots& /*slots*/, const std::vector<Operation>& updates,
                                const Name& name) const {
  if (updates.empty()) invalid("{}: there are no updates to finish", name_);
  return group(updates[0].graph(), updates, name);
}

Value nn::share_of_loss(const Value& loss, const CrossShardOptions& options) {
  const int replicas = replica_count(loss.graph());
  Dims members;
  for (const Dims& group : options.groups)
    members.insert(members.end(), group.begin(), group.end());
  Dims all(replicas);
  std::iota(all.begin(), all.end(), 0);
  if (!options.groups.empty() && !std::ranges::is_permutation(members, all)) {
    invalid("the groups must name each of the {} replicas once, but they name {}", replicas,
            to_string(members));
  }
  const auto shards = options.groups.empty() ? replicas : std::ssize(options.groups[0]);
  const bool mean = options.reduction == Reduction::kMean && shards > 1;
  return mean ? loss * (1.0 / static_cast<double>(shards)) : loss;
}

Pairs CrossShardOptimizer::compute_gradients(const Value& loss,
                                             const std::vector<Variable>& variables) {
  return optimizer_->compute_gradients(nn::share_of_loss(loss, options_), variables);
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
