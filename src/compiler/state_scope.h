#pragma once

#include <functional>
#include <memory>
#include <unordered_map>
#include <utility>
#include <vector>

#include "graph/node.h"
#include "ir/builder.h"

namespace shardloop::compiler {

/// Turns the state of one pass through a region into values. A piece of state is named by its node:
/// a variable's handle, or a random op. Its value is empty while it is uninitialised.
class StateScope {
 public:
  /// Gives a value as it was when the region was entered.
  using Start = std::function<ir::Val(const graph::Node&)>;
  explicit StateScope(Start start) : start_(std::move(start)) {}

  /// Moves on to `node`, which comes after all that it depends on.
  void enter(const graph::Node& node, FunctionRef<bool(graph::Edge)> follow);

  /// The value after the last write that the current node depends on.
  ir::Val read(const graph::Node& state) const;
  /// The value after all writes so far, which is what another write starts from.
  ir::Val latest(const graph::Node& state) const;
  void write(const graph::Node& state, ir::Val value);
  bool is_written(const graph::Node& state) const { return writes_.contains(&state); }

 private:
  /// Pairs of a state's id and the number of its writes that a node sees, sorted. Most nodes share
  /// their input's.
  using Counts = std::vector<std::pair<int, int>>;
  using Seen = std::shared_ptr<const Counts>;
  static Seen joined(const Seen& a, const Seen& b);

  Start start_;
  std::unordered_map<const graph::Node*, ir::Vals> writes_;
  std::unordered_map<const graph::Node*, Seen> seen_by_node_;
  const graph::Node* node_ = nullptr;
  Seen seen_;
};

}  // namespace shardloop::compiler
