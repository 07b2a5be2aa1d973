#pragma once

// From a GraphDef to the ops of a graph. Functions are inlined, or become regions.

#include <cstdint>
#include <map>
#include <stop_token>
#include <string>
#include <string_view>
#include <vector>

#include "graph/node.h"

namespace shardloop::proto {
class GraphDef;
}  // namespace shardloop::proto

namespace shardloop::exchange {

/// Functions may call each other this deep, and inline to this many nodes.
inline constexpr int kMaxCallDepth = 64;
inline constexpr std::int64_t kMaxReadNodes = std::int64_t{1} << 20U;
/// The most that all the constants of one graph may hold.
inline constexpr std::int64_t kMaxConstantBytes = std::int64_t{1} << 32U;

/// What becomes of the nodes that are not needed. Those that write checkpoints are never built.
enum class OtherNodes : std::uint8_t {
  kNeeded,
  /// Gradients that we lack ops for are left out with a warning, and so is all that follows them.
  kNeededButForGradients,
  kIfPossible,
  kLeftOut,
};

struct GraphReadOptions {
  /// Goes in front of each name, such as "import/".
  std::string prefix;
  /// Names of nodes or tensors.
  std::vector<std::string> needed;
  OtherNodes others = OtherNodes::kNeeded;
  /// Values to use in place of the file's, such as "x:0", or "^x" for control.
  std::map<std::string, Value> inputs;
  /// Nodes to replace with string constants.
  std::map<std::string, std::string> paths;
  /// If given, the graph may read files under this folder, and do nothing else to the outside.
  std::string confinement;
  std::stop_token stop;
};

/// What one node of the file became.
struct ReadNode {
  graph::Edges outputs;
  /// What must have run when it has. The last one stands for it.
  std::vector<graph::Node*> ops;
};

/// The nodes that were built, by their names in the file. It does not keep the graph alive.
struct ReadGraph {
  bool contains(std::string_view name) const;
  /// These throw InvalidArgumentError if there is none.
  Value value(std::string_view name) const;
  Operation operation(std::string_view name) const;

  std::map<std::string, ReadNode, std::less<>> nodes;
};

/// Throws UnimplementedError, before it adds anything, with all the needed ops that we lack.
ReadGraph read_graph(const Graph& graph, const proto::GraphDef& file,
                     const GraphReadOptions& options);

}  // namespace shardloop::exchange
