#include "ops/graph_tape.h"

#include <algorithm>

#include "core/errors.h"
#include "ops/variables.h"

namespace shardloop::ops {

using graph::Access;
using graph::Edge;
using graph::Node;

void GraphTape::start() {
  catch_up();
  recording_ = true;
}

void GraphTape::stop() {
  catch_up();
  recording_ = false;
}

void GraphTape::watch(const Value& value) {
  if (value.graph() != graph_) invalid("{} belongs to another graph than the tape", value.name());
  catch_up();
  track(Access::edge(value));
}

std::vector<Variable> GraphTape::variables() {
  catch_up();
  return variables_;
}

void GraphTape::track(Edge edge) {
  if (!tracked_.insert(edge).second) return;
  if (const Variable variable = variable_of(Access::value(edge))) variables_.push_back(variable);
}

void GraphTape::catch_up() {
  graph::GraphData& data = Access::data(graph_);
  const auto is_tracked = [&](Edge edge) {
    return tracked_.contains(edge) || recorded_.contains(edge.node);
  };
  for (; recording_ && seen_ < data.nodes.size(); ++seen_) {
    const Node& node = data.nodes[seen_];
    if (node.outputs.empty()) continue;
    for (const Edge input : node.inputs) {
      const auto found = data.variables_by_handle.find(input.node);
      if (!watches_variables_ || found == data.variables_by_handle.end()) continue;
      if (found->second->trainable) track(input);
    }
    if (std::ranges::any_of(node.inputs, is_tracked)) recorded_.insert(&node);
  }
  seen_ = data.nodes.size();
}

Gradients GraphTape::gradients(const std::vector<Value>& ys, const std::vector<Value>& xs,
                               const std::vector<Value>& seeds) {
  catch_up();
  Gradients found = gradients_through(ys, xs, seeds, {},
                                      [&](const Node& node) { return recorded_.contains(&node); });
  for (std::size_t i = 0; i < xs.size(); ++i) {
    const Edge x = Access::edge(xs[i]);
    if (!tracked_.contains(x) && !recorded_.contains(x.node)) found[i] = {};
  }
  return found;
}

}  // namespace shardloop::ops
