#pragma once

// What can be told of a GraphDef before any of it is built: its nodes and functions by name, the
// ops in it that we lack, and the nodes that a reading takes.

#include <map>
#include <set>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "core/function_ref.h"
#include "exchange/graph_reader.h"
#include "exchange/node_defs.h"

namespace shardloop::exchange {

using NodeDefSet = std::set<const proto::NodeDef*>;

/// The nodes at the top of a file or in one function.
class NodeIndex {
 public:
  explicit NodeIndex(const NodeDefs& nodes);

  /// The node that gives `input`, or null.
  const proto::NodeDef* find(std::string_view input) const;
  /// The `roots`, and all that they depend on.
  NodeDefSet closure(const std::vector<std::string>& roots) const;
  /// Each after its inputs, unless they form a cycle, and otherwise as the file has them.
  const std::vector<const proto::NodeDef*>& in_order() const { return order_; }
  /// The nodes that are `chosen`, and all that depend on them.
  NodeDefSet downstream(FunctionRef<bool(const proto::NodeDef&)> chosen) const;

 private:
  std::unordered_map<std::string_view, const proto::NodeDef*> by_name_;
  std::vector<const proto::NodeDef*> order_;
};

struct ParsedFunction {
  explicit ParsedFunction(const proto::FunctionDef& function);

  const std::string& source_of_result(int number) const;
  /// Whether a loop with this body leaves the value as it is.
  bool passes_on(int number) const;

  const proto::FunctionDef& def;
  NodeIndex index;
  /// In order, the nodes that its results and effects need.
  std::vector<const proto::NodeDef*> live;
};

struct PlannedNode {
  const proto::NodeDef* node;
  /// Otherwise it is built only if it can be.
  bool needed;
};

/// It refers to the message, which must outlast it.
class GraphFile {
 public:
  /// Throws UnimplementedError if the file asks for a later reader.
  explicit GraphFile(const proto::GraphDef& def);

  /// That of the program that wrote it, or 0 if it does not say.
  int version() const { return version_; }
  const NodeIndex& top() const { return top_; }
  bool has_function(const std::string& name) const { return functions_.contains(name); }
  const ParsedFunction& function(const std::string& name) const;

  /// The ops that we lack, of the node and of the functions that it calls.
  TypeNames lacking_in(const proto::NodeDef& node, int depth = 0);
  /// The nodes to build, in order. Throws UnimplementedError with all the needed ops that we lack.
  std::vector<PlannedNode> plan(const GraphReadOptions& options);

 private:
  const TypeNames& lacking_in_function(const std::string& name, int depth);
  NodeDefSet needed_nodes(const GraphReadOptions& options, const NodeDefSet& saving);

  int version_;
  NodeIndex top_;
  std::map<std::string, ParsedFunction> functions_;
  std::map<std::string, TypeNames> lacking_;
};

/// Throws InvalidArgumentError beyond `kMaxCallDepth`.
void expect_call_depth(int depth);

}  // namespace shardloop::exchange
