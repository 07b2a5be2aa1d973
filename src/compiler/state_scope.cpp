#include "compiler/state_scope.h"

#include <algorithm>
#include <iterator>

namespace shardloop::compiler {

StateScope::Seen StateScope::joined(const Seen& a, const Seen& b) {
  if (a == nullptr || a == b) return b;
  if (b == nullptr) return a;
  Counts all;
  std::ranges::merge(*a, *b, std::back_inserter(all));
  // Of two counts for one state, the later is the larger.
  const auto dropped =
      std::ranges::unique(all.rbegin(), all.rend(), {}, &Counts::value_type::first);
  all.erase(all.begin(), dropped.begin().base());
  if (all == *a) return a;
  return all == *b ? b : std::make_shared<const Counts>(std::move(all));
}

void StateScope::enter(const graph::Node& node, FunctionRef<bool(graph::Edge)> follow) {
  node_ = &node;
  seen_ = nullptr;
  if (seen_by_node_.empty()) return;
  const auto inherit = [&](const graph::Node* from) {
    const auto found = seen_by_node_.find(from);
    if (found != seen_by_node_.end()) seen_ = joined(seen_, found->second);
  };
  for (const graph::Edge input : node.inputs) {
    if (follow(input)) inherit(input.node);
  }
  std::ranges::for_each(node.control_inputs, inherit);
  if (seen_ != nullptr) seen_by_node_[&node] = seen_;
}

ir::Val StateScope::read(const graph::Node& state) const {
  if (seen_ != nullptr) {
    const auto found = std::ranges::lower_bound(*seen_, std::pair(state.id, 0));
    if (found != seen_->end() && found->first == state.id) {
      return writes_.at(&state)[found->second - 1];
    }
  }
  return start_(state);
}

ir::Val StateScope::latest(const graph::Node& state) const {
  const auto found = writes_.find(&state);
  return found == writes_.end() ? start_(state) : found->second.back();
}

void StateScope::write(const graph::Node& state, ir::Val value) {
  ir::Vals& writes = writes_[&state];
  writes.push_back(value);
  // Nothing reads a random op's counter, so nodes need not remember having seen it.
  if (state.def->random) return;
  const std::pair count(state.id, static_cast<int>(writes.size()));
  seen_ = seen_by_node_[node_] = joined(seen_, std::make_shared<const Counts>(1, count));
}

}  // namespace shardloop::compiler
