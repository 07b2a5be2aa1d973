#include "ops/shared_variables.h"

#include <string>

#include "graph/eager_link.h"
#include "graph/scopes.h"
#include "shardloop/ops.h"

namespace shardloop::ops {

using graph::Access;

std::shared_ptr<graph::SharedCell> cell_of(const Variable& variable) {
  return graph::shared_cell(*Access::data(variable).handle);
}

Variable in_graph(const Graph& graph, const std::shared_ptr<graph::SharedCell>& cell) {
  graph::GraphData& data = Access::data(graph);
  // No name that `get_variable` accepts starts like this.
  const std::string key = "#" + std::to_string(cell->identity);
  if (const auto found = data.shared_variables.find(key); found != data.shared_variables.end()) {
    return Access::variable(*found->second);
  }
  const graph::InRegion top(data, nullptr);
  const graph::WithoutRunning paused(data);
  const NameScope root(graph, "");
  const Operation handle = add_op(graph, "VarHandleOp", {},
                                  {{"dtype", cell->value.dtype()},
                                   {"shape", cell->value.shape()},
                                   {"cell", std::shared_ptr<const graph::Attachment>(cell)}},
                                  cell->name);
  const Operation read = add_op(graph, "ReadVariableOp", {handle.output(0)}, {}, "Read");
  // It has its value already, and running the handle does nothing, so that is its initialiser.
  graph::Node* node = &Access::node(handle);
  graph::VariableData& variable = data.variables.emplace_back(
      graph::VariableData{node, node, &Access::node(read), cell->trainable});
  data.variables_by_handle.emplace(node, &variable);
  data.shared_variables.emplace(key, &variable);
  return Access::variable(variable);
}

Variable in_graph(const Graph& graph, const Variable& variable) {
  const std::shared_ptr<graph::SharedCell> cell = cell_of(variable);
  return cell != nullptr ? in_graph(graph, cell) : variable;
}

Variable detached(const Variable& variable) {
  return cell_of(variable) != nullptr ? in_graph(Graph(), variable) : variable;
}

bool same_variable(const Variable& a, const Variable& b) {
  if (a == b) return true;
  const std::shared_ptr<graph::SharedCell> cell = cell_of(a);
  return cell != nullptr && cell == cell_of(b);
}

}  // namespace shardloop::ops
