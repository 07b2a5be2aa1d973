#pragma once

#include <utility>

#include "graph/node.h"
#include "graph/resources.h"

namespace shardloop::graph {

/// Ties a graph to eager execution, which the runtime provides. The variables created in such a
/// graph are shared ones, and its sessions use the process's resources.
class EagerLink {
 public:
  EagerLink() = default;
  virtual ~EagerLink() = default;
  EagerLink(const EagerLink&) = delete;
  EagerLink& operator=(const EagerLink&) = delete;

  /// Is shown each node that is added at the top of the graph, and may run it.
  virtual void added(Node& node) = 0;
  /// Computes a value now, without the ops that only control edges lead to.
  virtual Tensor evaluate(Edge edge) = 0;
  virtual Resources& resources() = 0;

  bool paused = false;  ///< Whether `added` is left uncalled.
};

/// Keeps the nodes that are added during its life from running.
class WithoutRunning {
 public:
  explicit WithoutRunning(const GraphData& graph)
      : link_(graph.eager.get()),
        was_paused_(link_ != nullptr && std::exchange(link_->paused, true)) {}
  ~WithoutRunning() {
    if (link_ != nullptr) link_->paused = was_paused_;
  }
  WithoutRunning(const WithoutRunning&) = delete;
  WithoutRunning& operator=(const WithoutRunning&) = delete;

 private:
  EagerLink* link_;
  bool was_paused_;
};

}  // namespace shardloop::graph
