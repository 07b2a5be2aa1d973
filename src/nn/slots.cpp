#include <algorithm>
#include <mutex>

#include "core/errors.h"
#include "graph/scopes.h"
#include "ops/call.h"
#include "ops/shared_variables.h"
#include "ops/variables.h"
#include "shardloop/layers.h"
#include "shardloop/optimizers.h"

namespace shardloop {
namespace {

// State that the process holds serves every graph of eager execution.
bool serves_graph(const Variable& state, const Graph& graph) {
  return ops::cell_of(state) != nullptr ? graph::Access::data(graph).eager != nullptr
                                        : state.graph() == graph;
}

// In a cluster, one task must hold all that an update changes.
void keep_beside(const Variable& state, const Variable& variable) {
  graph::Node& handle = *graph::Access::data(state).handle;
  const std::unique_lock lock(handle.graph->mutex);
  handle.beside = graph::Access::data(variable).handle;
}

}  // namespace

Variable Slots::make(const Variable& variable, std::string_view name, std::string_view label,
                     const Initializer& initializer) {
  if (Variable existing = find(variable, name)) return existing;
  const Graph graph = variable.graph();
  const VariableScope scope(graph, fmt::format("{}/{}", variable.name(), label),
                            {.unique = true, .name_scope = false});
  // The slash names the slot after the scope itself.
  const std::string full_name = scope.name() + "/";
  Variable slot = ops::find_shared_variable(graph, full_name, graph::Access::data(graph).reuse,
                                            Shape::unknown(), {});
  if (!slot) {
    const ops::InitialValue initial = [&] {
      return (initializer ? initializer : zeros_initializer())(graph, variable.shape(),
                                                               variable.dtype());
    };
    slot = ops::create_shared_variable(graph, full_name, Shape::unknown(), initial,
                                       {.trainable = false}, ops::kind_of(variable));
    keep_beside(slot, variable);
  }
  entries_.push_back({ops::detached(variable), std::string(name), ops::detached(slot)});
  return slot;
}

Variable Slots::find(const Variable& variable, std::string_view name) const {
  for (const Entry& entry : entries_) {
    if (entry.owner && entry.name == name && ops::same_variable(entry.owner, variable)) {
      return ops::in_graph(variable.graph(), entry.state);
    }
  }
  return {};
}

Variable Slots::make_shared(const Variable& beside, std::string_view name, const Operand& initial) {
  const Graph graph = beside.graph();
  if (Variable existing = find_shared(graph, name)) return existing;
  // A bare number must be as precise as the variables that it will be combined with.
  const bool wide =
      beside.dtype() == DType::kFloat64 && std::holds_alternative<double>(initial.content());
  const ops::InitialValue first = [&] {
    return ops::to_value(graph, initial, wide ? std::optional(DType::kFloat64) : std::nullopt,
                         "initial_value");
  };
  Variable state = ops::create_variable(graph, name, Shape::unknown(), first, {.trainable = false},
                                        ops::kind_of(beside));
  keep_beside(state, beside);
  entries_.push_back({{}, std::string(name), ops::detached(state)});
  return state;
}

Variable Slots::find_shared(const Graph& graph, std::string_view name) const {
  for (const Entry& entry : entries_) {
    if (!entry.owner && entry.name == name && serves_graph(entry.state, graph)) {
      return ops::in_graph(graph, entry.state);
    }
  }
  return {};
}

std::vector<std::string> Slots::names() const {
  std::vector<std::string> names;
  for (const Entry& entry : entries_) {
    if (entry.owner && std::ranges::count(names, entry.name) == 0) names.push_back(entry.name);
  }
  std::ranges::sort(names);
  return names;
}

std::vector<Variable> Slots::variables(const Graph& graph) const {
  std::vector<Variable> all;
  for (const Entry& entry : entries_) {
    if (serves_graph(entry.state, graph)) all.push_back(entry.state);
  }
  std::ranges::sort(all, {}, &Variable::name);
  return all;
}

}  // namespace shardloop
