#pragma once

#include <map>
#include <optional>
#include <unordered_map>
#include <unordered_set>
#include <utility>
#include <vector>

#include "compiler/lower.h"
#include "compiler/op_lowerer.h"
#include "compiler/state_scope.h"
#include "core/errors.h"
#include "ir/ranges.h"

namespace shardloop::compiler {

struct LocalVisit;
struct RemoteStage;

/// The walk over a graph. Ops that own regions are in lower_regions.cpp, other tasks' variables in
/// lower_remote.cpp, and the rest in lower.cpp.
class Lowerer {
 public:
  Lowerer(const Request& request, Evaluator evaluator, Lowered& lowered);
  void run();

 private:
  /// The state that an op with regions changes, on its way through them.
  struct Threaded {
    std::vector<const graph::Node*> nodes;
    ir::Vals values;
  };
  /// What is known of the rows of a stack that a loop exported.
  struct Rows {
    Shape shape;
    ir::Val same;    ///< Every row, if they are all one value from outside the loop.
    ir::Val pushed;  ///< The row as the loop's body knows it.
    ir::Val fixed;   ///< The rows in a static value, which may have more, if they are kept so.
  };
  struct Branch;

  template <class Work>
  auto blaming(const graph::Node& node, const Work& work) {
    try {
      return work();
    } catch (const Error& error) {
      throw_with_context(error, node.describe());
    }
  }

  void add_feeds();
  ir::Val add_slot(const graph::Node& state);
  ir::Val initial_value(const graph::Node& state);
  ir::Val value_of(graph::Edge edge) const;
  void lower_nodes(const std::vector<graph::Node*>& nodes, StateScope& scope);
  void lower_in_order(const graph::Node& node, StateScope& scope);
  ir::Vals lower_node(const graph::Node& node, StateScope& scope);
  ir::Vals lower_op(const graph::Node& node, StateScope& scope);
  /// `value`, checked against what the graph says of its shape.
  static ir::Val fit(ir::Val value, const Shape& known);
  static ir::Val initialized(ir::Val value, const graph::Node& state);

  bool is_remote(const graph::Node& state) const;
  ir::Val hoisted_value(const graph::Node& state) const;
  void lower_with_remote(const std::vector<graph::Node*>& nodes, StateScope& scope);
  void lower_visit(const LocalVisit& visit, StateScope& scope);
  void lower_round(const RemoteStage& stage);

  Threaded take_state(const graph::Node& node, const StateScope& scope) const;
  static void commit_state(const Threaded& state, StateScope& scope);
  ir::Vals inline_region(const graph::Region& region, const ir::Vals& params, Threaded& state,
                         const StateScope& outer);
  bool attempt(ir::Block& block, FunctionRef<void()> lower_inside);
  ir::Val usable_outside(ir::Val value, ir::ValueId first_inside);
  ir::Val placeholder_value(const ir::Type& type);
  ir::Vals lower_if(const graph::Node& node, StateScope& scope);
  ir::Vals inline_if(const graph::Node& node, int taken, StateScope& scope);
  Branch lower_branch(const graph::Node& node, int index, const std::vector<ir::Type>& carried,
                      Threaded state, const StateScope& scope);
  ir::Vals lower_while(const graph::Node& node, StateScope& scope);
  bool settle_blanks(ir::Vals& initial, std::vector<ir::Type>& types, const ir::Vals& next);
  ir::Vals exported_rows(const graph::Node& node, bool lowered);
  std::optional<ir::Trips> static_trips(const ir::Vals& operands, const ir::Block& body) const;
  ir::Val first_rows(ir::Val stack, ir::Val count);
  ir::Val static_row(const Rows& rows, ir::Val index);
  ir::Vals lower_loop_row(const graph::Node& node, StateScope& scope);
  ir::Vals lower_replicate(const graph::Node& node, StateScope& scope);

  // In lower_hosts.cpp.
  /// While it lives, the first host's values stand in for those that a region captures.
  struct SharedCaptures {
    SharedCaptures(Lowerer& lowerer, const graph::Region& region);
    ~SharedCaptures();
    SharedCaptures(const SharedCaptures&) = delete;
    SharedCaptures& operator=(const SharedCaptures&) = delete;

    std::vector<std::pair<ir::Val*, ir::Val>> replaced;
  };
  bool may_differ_among_hosts(ir::Val value) const;

  const Request& request_;
  Lowered& lowered_;
  ir::Builder builder_;
  OpLowerer ops_;
  std::map<graph::Edge, ir::Val> feeds_;
  std::unordered_map<const graph::Node*, ir::Vals> outputs_;
  std::unordered_map<const graph::Node*, ir::Val> slots_;
  std::unordered_set<ir::ValueId> slot_values_;
  std::unordered_map<ir::ValueId, Rows> stacks_;
  /// TensorArrays that have not been written, and so may take any element shape.
  std::unordered_set<ir::ValueId> blanks_;
  /// In a cluster: the nodes being lowered, outermost first, and the values that were read for one
  /// of them from another task's variable.
  std::vector<const graph::Node*> open_regions_;
  std::map<std::pair<const graph::Node*, const graph::Node*>, ir::Val> hoisted_;
};

}  // namespace shardloop::compiler
