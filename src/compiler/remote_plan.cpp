// Time is counted in turns: local work has the even ones, and rounds the odd ones.

#include "compiler/remote_plan.h"

#include <algorithm>
#include <iterator>
#include <map>
#include <optional>
#include <set>
#include <unordered_map>
#include <utility>

#include "core/errors.h"
#include "ops/table.h"

namespace shardloop::compiler {
namespace {

using graph::Edge;
using graph::Node;

class RemotePlanner {
 public:
  RemotePlanner(const std::vector<Node*>& nodes, const RemoteContext& context) : context_(context) {
    for (const Node* node : nodes) add(*node);
  }

  std::vector<RemoteStage> plan() {
    set_turns();
    put_off_writes();
    set_turns();
    place();
    return stages();
  }

 private:
  static constexpr int kHere = RemoteVariables::kHere;
  static constexpr int kAnyTask = -2;
  static constexpr int kOutside = -1;

  enum class Kind : std::uint8_t {
    kPure,
    kMeasure,
    kActs,  ///< Local, with effects or state.
    kRead,
    kRows,  ///< A gather from a read, which becomes a read of those rows.
    kHoist,
    kWrite,
  };

  /// A turn, and the one task that acts in it if there is only one.
  struct Moment {
    int turn = 0;
    int task = kHere;

    void join(Moment other) {
      if (other.turn > turn) *this = other;
      if (other.turn == turn && other.task != task) task = kHere;
    }
    int first_local_turn() const { return turn + turn % 2; }
    int first_turn_of(int next) const {
      if (turn % 2 == 0) return turn + 1;
      return task == next ? turn : turn + 2;
    }
    auto operator<=>(const Moment&) const = default;
  };

  struct Item {
    const Node* node = nullptr;
    Kind kind = Kind::kPure;
    int task = kHere;
    const Node* variable = nullptr;  ///< The one that it reads.
    /// For each input, the item that gives it, or `kOutside`.
    std::vector<int> inputs;
    /// All that must come first.
    std::vector<int> before;
    /// The writes that it depends on, sorted.
    std::vector<int> seen;
    /// For each task that could compute it, the first turn in which that could.
    std::map<int, int> movable;
    int turn = 0;
    int least_turn = 0;
    /// When it, and all that acts before it, is done.
    Moment done;
    bool needed_here = false;
    /// The programs that hold it.
    std::set<Moment> programs;

    bool is_remote() const { return task != kHere; }
    bool acts() const { return kind >= Kind::kActs; }
    std::optional<int> first_turn_at(int other) const {
      auto found = movable.find(other);
      if (found == movable.end()) found = movable.find(kAnyTask);
      return found == movable.end() ? std::nullopt : std::optional(found->second);
    }
  };

  struct Draft {
    RemoteProgram program;
    graph::Edges arguments;
    std::vector<RemoteResult> results;
    std::map<int, int> items;
    std::map<Edge, int> sources;
  };

  static bool is_handle(Edge edge) { return edge.info().dtype == DType::kResource; }

  int item_of(const Node* node) const {
    const auto found = positions_.find(node);
    return found == positions_.end() ? kOutside : found->second;
  }

  // Building the items.

  void add(const Node& node) {
    Item item{.node = &node};
    for (const Edge input : node.inputs) {
      const bool outside = is_handle(input) || context_.is_fed(input);
      item.inputs.push_back(outside ? kOutside : item_of(input.node));
    }
    item.before = item.inputs;
    for (const Node* control : node.control_inputs) item.before.push_back(item_of(control));
    std::erase(item.before, kOutside);
    for (const int earlier : item.before) {
      std::vector<int> both;
      std::ranges::set_union(item.seen, items_[earlier].seen, std::back_inserter(both));
      item.seen = std::move(both);
    }
    classify(item);
    hoist_reads(item);

    const int position = static_cast<int>(items_.size());
    const auto follow = [&](std::vector<int>& chain) {
      if (!chain.empty() && chain.back() != position) item.before.push_back(chain.back());
      chain.push_back(position);
    };
    for (const Node* state : node.writes()) {
      if (state->def->random) continue;
      follow(writes_[state]);
      if (item.seen.empty() || item.seen.back() != position) item.seen.push_back(position);
    }
    if (node.queue_use() != 0) follow(queue_users_);
    positions_[&node] = position;
    items_.push_back(std::move(item));
  }

  void classify(Item& item) const {
    const Node& node = *item.node;
    const auto handle = std::ranges::find_if(node.inputs, is_handle);
    if (handle != node.inputs.end() && graph::is_state(node.role(handle - node.inputs.begin()))) {
      item.variable = handle->node;
      item.task = common_task(node, *handle->node);
    }
    if (item.is_remote()) {
      item.kind = node.writes().empty() ? Kind::kRead : Kind::kWrite;
    } else if (handle != node.inputs.end() || node.def->effect || node.queue_use() != 0 ||
               !node.regions.empty() || node.def->name == "Assert") {
      item.kind = Kind::kActs;
    } else if (const Item* read = whole_read_behind(item)) {
      const std::string_view type = node.def->name;
      if (type == "Shape" || type == "Size" || type == "Rank" || type == "ZerosLike" ||
          type == "OnesLike") {
        item.kind = Kind::kMeasure;
        item.inputs[0] = kOutside;
      } else if (takes_rows(node) && !writes_.contains(read->variable)) {
        item.kind = Kind::kRows;
        item.task = read->task;
        item.variable = read->variable;
        item.inputs = {kOutside, item.inputs[1]};
      }
    }
  }

  int common_task(const Node& node, const Node& first) const {
    const int task = context_.task_of(first);
    for (const Edge input : node.inputs) {
      if (!is_handle(input) || context_.task_of(*input.node) == task) continue;
      invalid("{}: it updates both {} and {}, so one task must keep them both", node.describe(),
              first.name, input.node->name);
    }
    return task;
  }

  // The read of a remote variable that is the item's first input, if it is one.
  const Item* whole_read_behind(const Item& item) const {
    for (const Item* next = &item; !next->inputs.empty() && next->inputs[0] != kOutside;) {
      next = &items_[next->inputs[0]];
      const std::string_view type = next->node->def->name;
      if (next->kind == Kind::kRead && type == "ReadVariableOp") return next;
      if (type != "Identity") break;
    }
    return nullptr;
  }

  bool takes_rows(const Node& node) const {
    if (node.def->name != "GatherV2" || context_.is_fed(node.inputs[2])) return false;
    return node.inputs[2].info().ints == graph::KnownInts{0} &&
           std::get<std::int64_t>(node.attrs.at("batch_dims")) == 0;
  }

  // Each iteration, or each replica, would otherwise fetch the same value again.
  void hoist_reads(Item& owner) {
    const Node& node = *owner.node;
    const bool replicas = node.def->form == graph::Form::kReplicate;
    if (!replicas && node.def->form != graph::Form::kWhile) return;
    const std::vector<const Node*> written = node.writes();
    std::set<Edge> read;
    collect_reads(node, replicas, read);
    const std::vector<int> before = owner.before;
    for (const Edge handle : read) {
      const int task = context_.task_of(*handle.node);
      if (task == kHere) continue;
      if (std::ranges::count(written, handle.node) == 0) {
        owner.before.push_back(static_cast<int>(items_.size()));
        items_.push_back({.node = &node,
                          .kind = Kind::kHoist,
                          .task = task,
                          .variable = handle.node,
                          .before = before,
                          .seen = owner.seen,
                          .needed_here = true});
      } else if (replicas) {
        fail(ErrorCode::kUnimplemented,
             "{}: replicas cannot update {}, which another task keeps; return the update from them",
             node.describe(), handle.node->name);
      }
    }
  }

  static void collect_reads(const Node& node, bool any_use, std::set<Edge>& handles) {
    if (any_use || node.def->name == "ReadVariableOp") {
      std::ranges::copy_if(node.inputs, std::inserter(handles, handles.end()), is_handle);
    }
    for (const graph::Region* region : node.regions) {
      for (const Node* inner : region->live) collect_reads(*inner, any_use, handles);
    }
  }

  // Choosing the turns.

  int local_turn(int position) const {
    return position == kOutside ? 0 : Moment{items_[position].turn}.first_local_turn();
  }

  // The first turn in which `task` can have all of the item's inputs.
  int turn_of_inputs(const Item& item, int task) const {
    int turn = 1;
    for (const int input : item.inputs) {
      const auto there = input == kOutside ? std::nullopt : items_[input].first_turn_at(task);
      turn = std::max(turn, there.value_or(local_turn(input) + 1));
    }
    return turn;
  }

  // An op without effects waits only for its inputs. It hands its control edges on, in `done`.
  void set_turns() {
    for (Item& item : items_) {
      item.done = {};
      for (const int earlier : item.before) item.done.join(items_[earlier].done);
      if (item.is_remote()) {
        item.turn = std::max(
            {item.least_turn, item.done.first_turn_of(item.task), turn_of_inputs(item, item.task)});
        item.movable[item.task] = item.turn;
      } else if (item.acts()) {
        item.turn = item.done.first_local_turn();
      } else {
        for (const int input : item.inputs) item.turn = std::max(item.turn, local_turn(input));
        const bool spreads = spreads_rows(*item.node);
        if (spreads) item.movable[kAnyTask] = turn_of_inputs(item, kAnyTask);
        if (spreads || is_update_arithmetic(*item.node->def)) set_movable(item);
      }
      if (item.acts()) item.done = {item.turn, item.task};
    }
  }

  // Whether it makes a sparse gradient dense, so that it is cheaper to send its inputs.
  static bool spreads_rows(const Node& node) {
    constexpr std::int64_t kLeastElements = 4096;
    if (node.def->name != "UnsortedSegmentSum") return false;
    const std::int64_t elements = node.outputs[0]->shape.elements();
    return elements >= kLeastElements && node.inputs[0].info().shape.elements() < elements;
  }

  void set_movable(Item& item) const {
    for (const int input : item.inputs) {
      if (input == kOutside) continue;
      for (const auto& [task, turn] : items_[input].movable) {
        item.movable[task] = turn_of_inputs(item, task);
      }
    }
  }

  // The writes that nothing waits for go together, and last. So they follow every read and check.
  void put_off_writes() {
    int last_round = 1;
    std::vector<int> awaited_until(items_.size());
    for (std::size_t i = items_.size(); i-- > 0;) {
      const Item& item = items_[i];
      if (item.is_remote()) last_round = std::max(last_round, item.turn);
      if (item.kind == Kind::kActs && !follows_remote_write(item)) {
        last_round = std::max(last_round, item.turn + 1);
      }
      const int turn = std::max(awaited_until[i], item.acts() ? item.turn : 0);
      for (const int earlier : item.before) {
        awaited_until[earlier] = std::max(awaited_until[earlier], turn);
      }
    }
    std::map<int, std::int64_t> overwritten;
    for (std::size_t i = 0; i < items_.size(); ++i) {
      Item& item = items_[i];
      if (item.kind != Kind::kWrite || awaited_until[i] > item.turn) continue;
      item.least_turn = last_round;
      // A whole model's initial values may not fit in one message.
      if (item.node->role(0) == graph::Role::kOverwrite && !is_computed_there(item)) {
        const std::int64_t bytes = overwritten[item.task] += bytes_of_variable(*item.variable);
        item.least_turn += 2 * static_cast<int>(bytes / kRemoteBatchBytes);
      }
    }
  }

  bool follows_remote_write(const Item& item) const {
    return std::ranges::any_of(item.seen, [&](int write) { return items_[write].is_remote(); });
  }

  bool is_computed_there(const Item& item) const {
    return std::ranges::any_of(item.inputs, [&](int input) {
      return input != kOutside && items_[input].first_turn_at(item.task);
    });
  }

  // Choosing the places. An item may be both here and in programs.

  bool can_join(const Item& item, Moment program) const {
    if (!item.first_turn_at(program.task)) return false;
    if (!item.is_remote() || item.turn == program.turn) return true;
    if (item.kind == Kind::kWrite) return false;
    // A read cannot be repeated after a write that it should not see.
    const auto writes = writes_.find(item.variable);
    return writes == writes_.end() || std::ranges::none_of(writes->second, [&](int write) {
             return items_[write].turn < program.turn &&
                    !std::ranges::binary_search(item.seen, write);
           });
  }

  void place() {
    for (std::size_t i = items_.size(); i-- > 0;) {
      Item& item = items_[i];
      if (item.movable.empty()) item.needed_here = true;
      if (!item.node->outputs.empty()) {
        const Edge output{const_cast<Node*>(item.node), 0};
        item.needed_here |= context_.is_wanted(output) && !context_.is_fed(output);
      }
      if (item.kind == Kind::kWrite || (item.is_remote() && item.needed_here)) {
        item.programs.insert({item.turn, item.task});
      }
      for (const int position : item.inputs) {
        if (position == kOutside) continue;
        Item& input = items_[position];
        if (item.needed_here && !item.is_remote()) input.needed_here = true;
        for (const Moment program : item.programs) {
          if (can_join(input, program)) {
            input.programs.insert(program);
          } else {
            input.needed_here = true;
          }
        }
      }
    }
  }

  // Writing the programs.

  static int source(Draft& draft, Edge edge) {
    const auto [found, is_new] = draft.sources.emplace(edge, 0);
    if (!is_new) return found->second;
    if (is_handle(edge)) return found->second = draft.program.add_variable(*edge.node);
    draft.arguments.push_back(edge);
    return found->second = draft.program.add_argument(edge.info().dtype);
  }

  void write_op(int position, Moment program, Draft& draft) const {
    const Item& item = items_[position];
    const Node& node = *item.node;
    RemoteOp op{node.def, node.name, node.attrs};
    graph::Edges inputs = node.inputs;
    const Edge handle{const_cast<Node*>(item.variable), 0};
    if (item.kind == Kind::kRows) {
      op = {&ops::find_op("ResourceGather"), node.name};
      inputs = {handle, node.inputs[1]};
    } else if (item.kind == Kind::kHoist) {
      op = {&ops::find_op("ReadVariableOp"), "read"};
      inputs = {handle};
    }
    const bool spreads = spreads_rows(node);
    if (spreads) inputs.pop_back();
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      const auto inside = draft.items.find(i < item.inputs.size() ? item.inputs[i] : kOutside);
      op.inputs.push_back(inside != draft.items.end() ? inside->second : source(draft, inputs[i]));
    }
    if (spreads) {
      // The task must know the result's size before it runs anything.
      const Tensor rows = Tensor::scalar(node.outputs[0]->shape[0]);
      op.inputs.push_back(draft.program.add({&ops::find_op("Const"), "rows", {{"value", rows}}}));
    }
    if (item.kind != Kind::kWrite && writes_.contains(item.variable)) {
      for (const int write : writes_.at(item.variable)) {
        if (draft.items.contains(write) && std::ranges::binary_search(item.seen, write)) {
          op.after = draft.items.at(write);
        }
      }
    }
    const int added = draft.items[position] = draft.program.add(std::move(op));
    if (item.is_remote() && item.needed_here && item.turn == program.turn) {
      draft.program.results.push_back(added);
      draft.results.push_back({&node, item.kind == Kind::kHoist ? item.variable : nullptr});
    }
  }

  std::vector<RemoteStage> stages() const {
    std::vector<RemoteStage> stages;
    const auto at = [&](int turn) -> RemoteStage& {
      stages.resize(std::max<std::size_t>(stages.size(), turn / 2 + 1));
      return stages[turn / 2];
    };
    std::map<Moment, Draft> drafts;
    for (int i = 0; i < std::ssize(items_); ++i) {
      const Item& item = items_[i];
      for (const Moment program : item.programs) write_op(i, program, drafts[program]);
      if (item.kind == Kind::kHoist) continue;
      using Visit = LocalVisit::Kind;
      const bool lowered = item.needed_here && !item.is_remote();
      if (lowered) {
        at(item.turn).visits.push_back(
            {item.node, item.kind == Kind::kMeasure ? Visit::kMeasure : Visit::kLower});
      }
      if (const int turn = item.done.first_local_turn(); !lowered || turn > item.turn) {
        at(turn).visits.push_back({item.node, Visit::kPass});
      }
    }
    for (auto& [program, draft] : drafts) {
      RemoteStage& stage = at(program.turn);
      draft.program.task = program.task;
      stage.programs.push_back(std::move(draft.program));
      std::ranges::copy(draft.arguments, std::back_inserter(stage.arguments));
      std::ranges::copy(draft.results, std::back_inserter(stage.results));
    }
    return stages;
  }

  const RemoteContext& context_;
  std::vector<Item> items_;
  std::unordered_map<const Node*, int> positions_;
  /// The items that write each variable, in order.
  std::unordered_map<const Node*, std::vector<int>> writes_;
  std::vector<int> queue_users_;
};

}  // namespace

std::vector<RemoteStage> plan_remote_work(const std::vector<Node*>& nodes,
                                          const RemoteContext& context) {
  return RemotePlanner(nodes, context).plan();
}

}  // namespace shardloop::compiler
