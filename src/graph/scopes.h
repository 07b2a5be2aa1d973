#pragma once

#include <source_location>
#include <string>
#include <string_view>
#include <vector>

#include "graph/node.h"
#include "shardloop/error.h"

namespace shardloop::graph {

/// Reserves `name` under the current prefix, adding a suffix if it is taken. Like TensorFlow, it
/// ignores case. A name that ends in a slash is used as it stands, without the slash.
std::string unique_name(GraphData& graph, std::string_view name);

/// Attributes new nodes to `where`, unless that is inside the library: then they keep the line
/// from which the user called it.
void note_source(GraphData& graph, const std::source_location& where);

/// The name scope of a function that adds several ops for one call.
class CallScope : public NameScope {
 public:
  CallScope(const Graph& graph, const Name& name, std::string_view default_name);

  /// Such as "while (train.cpp:41)".
  std::string describe() const;
  /// Throws `error` again, naming this call.
  [[noreturn]] void blame(const Error& error) const;

 private:
  SourceLine source_;
};

/// Sends new nodes to `region` (null for the top) while it lives, free of the control
/// dependencies in force.
class InRegion {
 public:
  InRegion(GraphData& graph, Region* region);
  ~InRegion();
  InRegion(const InRegion&) = delete;
  InRegion& operator=(const InRegion&) = delete;

 private:
  GraphData* graph_;
  BuildContext outer_;
};

/// Suspends the control dependencies in force while it lives.
class WithoutControlDependencies {
 public:
  explicit WithoutControlDependencies(GraphData& graph);
  ~WithoutControlDependencies();
  WithoutControlDependencies(const WithoutControlDependencies&) = delete;
  WithoutControlDependencies& operator=(const WithoutControlDependencies&) = delete;

 private:
  GraphData* graph_;
  std::vector<Node*> outer_;
};

/// While it lives, each op that touches state follows the last one that had an effect, which the
/// context holds. A region built meanwhile runs its effects even if no result depends on them.
class InProgramOrder {
 public:
  explicit InProgramOrder(GraphData& graph);
  ~InProgramOrder();
  InProgramOrder(const InProgramOrder&) = delete;
  InProgramOrder& operator=(const InProgramOrder&) = delete;

 private:
  GraphData* graph_;
  bool nested_;
};

}  // namespace shardloop::graph
