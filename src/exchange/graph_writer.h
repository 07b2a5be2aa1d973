#pragma once

// From a graph to the GraphDef of the same computation in TensorFlow.

#include <optional>
#include <string>
#include <vector>

#include "graph/node.h"

namespace shardloop::proto {
class GraphDef;
}  // namespace shardloop::proto

namespace shardloop::exchange {

struct GraphWriteOptions {
  /// These must be written as they are, with all that they depend on. Any other op that no file can
  /// hold is replaced by placeholders.
  std::vector<graph::Node*> needed;
  /// If given, nothing is written but these, the needed ones, and what they depend on.
  std::optional<std::vector<graph::Node*>> only;
  /// Also replaces the large constants that no written op uses, such as a dataset's.
  bool lean = false;
  bool add_shapes = false;
};

/// Throws UnimplementedError with all the needed ops that no file can hold.
void write_graph(const Graph& graph, const GraphWriteOptions& options, proto::GraphDef& out);

/// The name, in the file, of the node that does what `node` does to a variable.
std::string name_of_write(const graph::Node& node);

}  // namespace shardloop::exchange
