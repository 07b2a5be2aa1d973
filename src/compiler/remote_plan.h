#pragma once

// Divides one region's nodes between this process and the tasks that keep their variables.
//
// Local work alternates with rounds of remote programs, of which there are as few as the
// dependencies allow: a usual training step reads in one and updates in the next. A write takes
// with it the element-wise arithmetic that leads to it from its task's variables, and reads those
// afresh, so `v.assign(v + x)` loses no other worker's update.

#include <cstdint>
#include <vector>

#include "compiler/remote.h"

namespace shardloop::compiler {

struct LocalVisit {
  enum class Kind : std::uint8_t {
    kLower,
    kMeasure,  ///< It needs only the shape of its input, which is not fetched for that.
    kPass,     ///< It only hands on the order of the writes before it.
  };
  const graph::Node* node = nullptr;
  Kind kind = Kind::kLower;
};

struct RemoteResult {
  const graph::Node* node = nullptr;
  /// If set, it is this variable's value, read once for a whole loop or replicated computation.
  const graph::Node* hoisted = nullptr;
};

/// Local work, and then a round.
struct RemoteStage {
  std::vector<LocalVisit> visits;
  std::vector<RemoteProgram> programs;
  /// Of one program after another.
  graph::Edges arguments;
  std::vector<RemoteResult> results;
};

struct RemoteContext {
  FunctionRef<int(const graph::Node&)> task_of;
  FunctionRef<bool(graph::Edge)> is_fed;
  /// Whether something outside the nodes uses it.
  FunctionRef<bool(graph::Edge)> is_wanted;
};

/// `nodes` are in an order in which they can run.
std::vector<RemoteStage> plan_remote_work(const std::vector<graph::Node*>& nodes,
                                          const RemoteContext& context);

}  // namespace shardloop::compiler
