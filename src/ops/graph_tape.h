#pragma once

#include <cstddef>
#include <set>
#include <utility>
#include <vector>

#include "ops/autodiff.h"

namespace shardloop::ops {

/// Differentiates just the ops that were added to a graph while it recorded, and that depend on
/// something that it watched by then.
class GraphTape {
 public:
  /// If it `watches_variables`, that includes each trainable variable that those ops read.
  GraphTape(Graph graph, bool watches_variables)
      : graph_(std::move(graph)), watches_variables_(watches_variables) {}

  void start();
  void stop();
  /// A value, or a variable's handle.
  void watch(const Value& value);
  /// In order of their first use.
  std::vector<Variable> variables();
  Gradients gradients(const std::vector<Value>& ys, const std::vector<Value>& xs,
                      const std::vector<Value>& seeds);

 private:
  /// Takes in the nodes that are new since the last call.
  void catch_up();
  void track(graph::Edge edge);

  Graph graph_;
  bool watches_variables_;
  bool recording_ = false;
  std::size_t seen_ = 0;
  std::set<graph::Edge> tracked_;
  std::set<const graph::Node*> recorded_;
  std::vector<Variable> variables_;
};

}  // namespace shardloop::ops
