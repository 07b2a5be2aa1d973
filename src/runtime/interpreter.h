#pragma once

#include <unordered_map>
#include <vector>

#include "graph/node.h"
#include "runtime/eager.h"

namespace shardloop::eager {

/// Runs the nodes of one graph eagerly, one by one, so that tapes see each op. Branches and loops
/// are followed as they go; a replicated computation is refused.
class Interpreter {
 public:
  /// Gives a node its outputs, so that it need not run.
  void bind(const graph::Node& node, Data outputs) { values_[&node] = std::move(outputs); }
  bool knows(const graph::Node& node) const { return values_.contains(&node); }

  void run(graph::Node& node);
  /// If it is not known yet, this first runs the nodes that it is computed from.
  Datum value(graph::Edge edge);
  Data values(const graph::Edges& edges);

 private:
  Data run_region(const graph::Region& region, const Data& parameters);
  Data run_if(const graph::Node& node);
  Data run_while(const graph::Node& node);

  std::unordered_map<const graph::Node*, Data> values_;
};

}  // namespace shardloop::eager
