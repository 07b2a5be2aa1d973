#include "graph/stand_ins.h"

#include <fmt/core.h>

#include <shared_mutex>

namespace shardloop::graph {

std::string stand_in_name(Edge inner) {
  return fmt::format("stand_in/{}/{}/", inner.node->name, inner.index);
}

Edge fetched_edge(Edge edge) {
  if (edge.node->region == nullptr) return edge;
  std::string name = stand_in_name(edge);
  name.pop_back();
  const GraphData& graph = *edge.node->graph;
  const std::shared_lock lock(graph.mutex);
  const auto found = graph.nodes_by_name.find(name);
  return found == graph.nodes_by_name.end() ? edge : Edge{found->second, 0};
}

}  // namespace shardloop::graph
