#pragma once

// A graph's storage. Nodes are only appended, so the order of their ids is one in which they can
// run. A finished node changes in three ways alone: an If or While may gain exported outputs, more
// may become known of an output's shape, and until its region is finished a node may be pointed at
// another variable, whose handle never runs.

#include <compare>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <shared_mutex>
#include <string>
#include <unordered_map>
#include <vector>

#include "graph/op_def.h"
#include "shardloop/variable.h"

namespace shardloop::graph {

class EagerLink;

/// One output of a node.
struct Edge {
  Node* node = nullptr;
  int index = 0;

  const ValueInfo& info() const;
  std::string name() const;
  bool operator==(const Edge& other) const = default;
  /// In order of creation.
  std::strong_ordering operator<=>(const Edge& other) const;
};
using Edges = std::vector<Edge>;

struct SourceLine {
  const char* file = "";
  std::uint32_t line = 0;
};

/// The inside of a branch, loop or replicated computation. Its nodes use outer values directly.
struct Region {
  Region* parent = nullptr;
  /// Of the replicated computation that this is or is in; 0 on the host.
  int replicas = 0;
  std::vector<Node*> params;

  // Set when the region is finished.
  Edges results;
  std::vector<Node*> live;  ///< The nodes that run, in order.
  Edges captures;
  std::vector<Node*> outer_controls;
  std::vector<const Node*> writes;  ///< The variables, and random ops, whose state it changes.
  std::uint8_t queue_use = 0;

  // A region that differentiates another reaches that one's values through `import`.
  const Region* forward = nullptr;
  std::function<Edge(Edge)> import;
  std::map<Edge, Edge> imported;
};

/// A value from inside an If or While that a gradient needs outside.
struct Export {
  int region = 0;
  Edge edge;
  /// An If gives the value here. A While gives every iteration's value, stacked, and then their
  /// shapes.
  int output = 0;
};

struct Node {
  GraphData* graph = nullptr;
  int id = 0;
  const OpDef* def = nullptr;
  std::string name;
  Attrs attrs;
  Edges inputs;
  std::vector<Node*> control_inputs;
  /// By pointer, so that references survive an export.
  std::vector<std::unique_ptr<ValueInfo>> outputs;
  Region* region = nullptr;  ///< The one that it is in; null at the top.
  std::vector<Region*> regions;
  std::vector<Export> exports;
  SourceLine source;
  /// For a variable: the task of a cluster that keeps it, such as "/job:ps/task:0", or else the
  /// variable that it is kept with. Both are set under the graph's mutex.
  std::string device;
  const Node* beside = nullptr;

  /// Such as "dense/MatMul (train.cpp:41)".
  std::string describe() const;
  Role role(int input) const;
  /// For a VarHandleOp or random op: the type and shape of its state.
  ValueInfo state_info() const;
  /// The variables and random ops whose state it changes.
  std::vector<const Node*> writes() const;
  std::uint8_t queue_use() const;
};

struct VariableData {
  Node* handle = nullptr;
  Node* initializer = nullptr;
  Node* snapshot = nullptr;  ///< The read that fetching the variable runs.
  bool trainable = false;
};

/// Where new nodes go, and what they inherit.
struct BuildContext {
  Region* region = nullptr;
  std::string name_prefix;
  std::vector<Node*> control_inputs;
  /// Whether ops that touch state run in order of creation, as in a `tf.function`.
  bool ordered = false;
  Node* last_effect = nullptr;  ///< If so, the one that the next must follow.
};

class GraphData : public std::enable_shared_from_this<GraphData> {
 public:
  /// Held exclusively to add nodes or outputs, and shared to read them from other threads.
  mutable std::shared_mutex mutex;
  std::deque<Node> nodes;
  std::unordered_map<std::string_view, Node*> nodes_by_name;
  /// Set from the start if its variables and resources belong to the process, not to a session.
  std::shared_ptr<EagerLink> eager;

  // The rest belongs to the building thread.
  std::deque<Region> regions;
  BuildContext context;
  SourceLine source;
  std::unordered_map<std::string, int> name_counts;
  std::optional<std::int64_t> seed;
  bool finalized = false;  ///< Whether adding a node is an error.
  std::map<std::string, Edges, std::less<>> collections;

  std::deque<VariableData> variables;
  std::unordered_map<const Node*, VariableData*> variables_by_handle;
  std::map<std::string, std::vector<VariableData*>, std::less<>> variable_collections;
  std::unordered_map<std::string, VariableData*> shared_variables;
  std::string variable_scope;
  Reuse reuse = Reuse::kInherit;
  std::map<std::string, int> variable_scope_counts;
};

/// Converts between the public handles and the storage. Empty handles throw.
struct Access {
  static GraphData& data(const Graph& graph);
  static Node& node(const Operation& op);
  static Edge edge(const Value& value);
  static VariableData& data(const Variable& variable);

  static Graph graph(GraphData& data);
  static Operation operation(Node& node);
  static Value value(Edge edge);
  static Variable variable(VariableData& data);

  static Edges edges(const std::vector<Value>& values);
  static std::vector<Value> values(const Edges& edges);
};

}  // namespace shardloop::graph
