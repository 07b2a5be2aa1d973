#include "compiler/lower.h"

#include <algorithm>
#include <set>
#include <utility>

#include "compiler/lowerer.h"
#include "core/shapes.h"
#include "graph/build.h"
#include "ir/emit.h"

namespace shardloop::compiler {

using graph::Edge;
using graph::Form;
using graph::Node;
using graph::Role;
using ir::Val;
using ir::Vals;

namespace {

void expect_at_top(const Request& request, const Node& node, std::string_view verb) {
  if (node.region == nullptr || request.region != nullptr) return;
  invalid("{} is inside a branch, loop or replicated computation, and cannot be {}",
          node.describe(), verb);
}

void expect_tensor(const Request& request, Edge edge, std::string_view verb) {
  expect_at_top(request, *edge.node, verb);
  if (edge.info().dtype != DType::kResource) return;
  invalid("{} is a variable's handle, and cannot be {}", edge.node->describe(), verb);
}

std::vector<Node*> needed_nodes(const Request& request) {
  std::set<Edge> fed;
  for (const FedValue& feed : request.feeds) fed.insert(feed.edge);
  if (request.region != nullptr) {
    std::vector<Node*> nodes;
    for (const Edge capture : request.region->captures) {
      if (capture.node->def->name == "Const") nodes.push_back(capture.node);
    }
    nodes.insert(nodes.end(), request.region->live.begin(), request.region->live.end());
    return nodes;
  }
  std::vector<Node*> roots = request.targets;
  for (const Edge fetch : request.fetches) {
    if (!fed.contains(fetch)) roots.push_back(fetch.node);
  }
  return dependencies(std::move(roots), [&](Edge edge) { return !fed.contains(edge); });
}

std::uint8_t queue_use(const std::vector<Node*>& nodes) {
  std::uint8_t use = 0;
  for (const Node* node : nodes) use |= node->queue_use();
  return use;
}

// Moves the nodes that are `wanted`, and all that they depend on, to the front.
void run_first(std::vector<Node*>& nodes, bool (*wanted)(const Node&)) {
  std::vector<Node*> roots = nodes;
  std::erase_if(roots, [&](const Node* node) { return !wanted(*node); });
  if (roots.empty()) return;
  const std::vector<Node*> early = dependencies(std::move(roots));
  std::ranges::stable_partition(nodes, [&](const Node* node) {
    return std::ranges::binary_search(early, node->id, {}, &Node::id);
  });
}

// Input is taken before all else, so a step that finds none has written nothing.
bool takes_input(const Node& node) {
  return node.def->name == "IteratorGetNext" || node.def->name == "MakeIterator";
}

// One thread runs a program, so if it has both ends of a queue, the filling must come first.
void order_queue_ends(std::vector<Node*>& nodes, std::uint8_t use) {
  if ((use & graph::kFillsOutfeed) != 0 && (use & graph::kDrainsOutfeed) != 0) {
    std::unordered_set<const Node*> late;
    const auto is_late = [&](const Node* node) { return late.contains(node); };
    for (const Node* node : nodes) {
      if ((node->queue_use() & graph::kDrainsOutfeed) != 0 ||
          std::ranges::any_of(node->inputs, is_late, &Edge::node) ||
          std::ranges::any_of(node->control_inputs, is_late)) {
        late.insert(node);
      }
    }
    std::ranges::stable_partition(nodes, [&](const Node* node) { return !is_late(node); });
  }
  if ((use & graph::kFillsInfeed) != 0 && (use & graph::kDrainsInfeed) != 0) {
    run_first(nodes,
              [](const Node& node) { return (node.queue_use() & graph::kFillsInfeed) != 0; });
  }
}

}  // namespace

Lowerer::Lowerer(const Request& request, Evaluator evaluator, Lowered& lowered)
    : request_(request), lowered_(lowered), builder_(lowered.program), ops_(builder_, evaluator) {}

void Lowerer::run() {
  for (const Edge fetch : request_.fetches) expect_tensor(request_, fetch, "fetched");
  for (const Node* target : request_.targets) expect_at_top(request_, *target, "run by itself");
  add_feeds();
  std::vector<Node*> nodes = needed_nodes(request_);
  lowered_.queue_use = queue_use(nodes);
  if (request_.region == nullptr) run_first(nodes, takes_input);
  order_queue_ends(nodes, lowered_.queue_use);
  StateScope scope([&](const Node& state) { return initial_value(state); });
  lower_nodes(nodes, scope);

  ir::Program& program = lowered_.program;
  for (const Edge fetch : request_.fetches) program.main.results.push_back(value_of(fetch).id());
  for (const Node* node : nodes) {
    for (const Node* state : node->writes()) {
      if (scope.is_written(*state)) add_slot(*state);
    }
  }
  for (std::size_t slot = 0; slot < program.state.size(); ++slot) {
    const Node& state = *lowered_.state[slot];
    program.state[slot].written = scope.is_written(state);
    if (program.state[slot].written) program.main.results.push_back(scope.latest(state).id());
  }
}

void Lowerer::add_feeds() {
  for (const FedValue& feed : request_.feeds) {
    expect_tensor(request_, feed.edge, "fed");
    const graph::ValueInfo& wanted = feed.edge.info();
    if (feed.dtype != wanted.dtype || !feed.shape.is_compatible_with(wanted.shape)) {
      invalid("{}: it is {}{}, and cannot be fed {}{}", feed.edge.node->describe(), wanted.dtype,
              wanted.shape, feed.dtype, feed.shape);
    }
    const Val param = builder_.new_value({feed.dtype, feed.shape});
    if (!feeds_.emplace(feed.edge, param).second) invalid("{} is fed twice", feed.edge.name());
    lowered_.program.main.params.push_back(param.id());
  }
}

Val Lowerer::add_slot(const Node& state) {
  Val& param = slots_[&state];
  if (param) return param;
  const graph::ValueInfo info = state.state_info();
  param = builder_.new_value({info.dtype, info.shape});
  slot_values_.insert(param.id());
  lowered_.program.main.params.push_back(param.id());
  lowered_.program.state.push_back({state.name});
  lowered_.state.push_back(&state);
  return param;
}

Val Lowerer::initial_value(const Node& state) {
  if (is_remote(state)) return hoisted_value(state);
  // Each variable is asked about once, since another thread may initialise it meanwhile.
  if (std::ranges::count(lowered_.uninitialized, &state) > 0) return {};
  if (slots_.contains(&state) || state.def->random || request_.is_initialized(state)) {
    return add_slot(state);
  }
  lowered_.uninitialized.push_back(&state);
  return {};
}

Val Lowerer::initialized(Val value, const Node& state) {
  if (value) return value;
  fail(ErrorCode::kFailedPrecondition, "variable {} is uninitialized; run its initializer first",
       state.describe());
}

Val Lowerer::value_of(Edge edge) const {
  const auto fed = feeds_.find(edge);
  return fed != feeds_.end() ? fed->second : outputs_.at(edge.node)[edge.index];
}

Val Lowerer::fit(Val value, const Shape& known) {
  const Shape& shape = value.shape();
  if (shape.is_static() && shape.is_compatible_with(known)) return value;
  const Shape wanted = shape.is_compatible_with(known) ? merge_shapes(shape, known) : known;
  return ir::convert(value, {value.dtype(), wanted, value.type().replicas});
}

void Lowerer::lower_nodes(const std::vector<Node*>& nodes, StateScope& scope) {
  const int outer_origin = builder_.origin();
  if (request_.remote != nullptr) {
    lower_with_remote(nodes, scope);
  } else {
    for (const Node* node : nodes) lower_in_order(*node, scope);
  }
  builder_.set_origin(outer_origin);
}

void Lowerer::lower_in_order(const Node& node, StateScope& scope) {
  scope.enter(node, [&](Edge edge) { return !feeds_.contains(edge); });
  if (node.def->form == Form::kParameter || node.def->form == Form::kVariable) return;
  builder_.add_origin(node.describe());
  Vals outputs = lower_node(node, scope);
  if (node.def->blank) blanks_.insert(outputs[0].id());
  outputs_[&node] = std::move(outputs);
}

Vals Lowerer::lower_node(const Node& node, StateScope& scope) {
  switch (node.def->form) {
    case Form::kIf: return lower_if(node, scope);
    case Form::kWhile: return lower_while(node, scope);
    case Form::kLoopRow: return lower_loop_row(node, scope);
    case Form::kReplicate: return lower_replicate(node, scope);
    case Form::kIsInitialized:
      return {
          builder_.constant(Tensor::scalar(static_cast<bool>(scope.read(*node.inputs[0].node))))};
    case Form::kPlaceholder:
      if (std::ranges::any_of(request_.feeds,
                              [&](auto& feed) { return feed.edge.node == &node; })) {
        return {};
      }
      invalid("{}: this placeholder needs a feed of {}{}", node.describe(), node.outputs[0]->dtype,
              node.outputs[0]->shape);
    default: return blaming(node, [&] { return lower_op(node, scope); });
  }
}

Vals Lowerer::lower_op(const Node& node, StateScope& scope) {
  const int replicas = node.region != nullptr ? node.region->replicas : 0;
  Vals values;
  std::vector<const Node*> written;
  for (int i = 0; i < std::ssize(node.inputs); ++i) {
    const Role role = node.role(i);
    const Node& source = *node.inputs[i].node;
    if (is_write(role)) written.push_back(&source);
    if (role == Role::kOverwrite) {
      const graph::ValueInfo info = source.state_info();
      values.push_back(ir::zeros(builder_, info.dtype, info.shape));
    } else if (is_state(role)) {
      values.push_back(
          initialized(role == Role::kRead ? scope.read(source) : scope.latest(source), source));
    } else {
      values.push_back(value_of(node.inputs[i]));
    }
  }

  if (const auto core = node.attrs.find("device_ordinal"); core != node.attrs.end()) {
    const auto number = std::get<std::int64_t>(core->second);
    if (number >= request_.cores) {
      invalid("there is no core {}: the session has {} cores", number, request_.cores);
    }
  }

  Attrs seeded;
  if (node.def->random) {
    const Val step = scope.latest(node);
    scope.write(node, step + 1.0);
    values.insert(values.end(), {step, ir::replica_id(builder_, std::max(replicas, 1))});
    const auto is_zero = [&](const char* key) {
      return std::get<std::int64_t>(node.attrs.at(key)) == 0;
    };
    if (is_zero("seed") && is_zero("seed2")) {
      seeded = node.attrs;
      seeded["seed"] = request_.entropy;
      seeded["seed2"] = std::int64_t{node.id};
    }
  }

  Vals results = ops_.apply(*node.def, seeded.empty() ? node.attrs : seeded, values, replicas);
  const std::size_t count = node.outputs.size();
  ensure(results.size() == count + written.size(), "a lowering gives every output and write");
  for (std::size_t i = 0; i < written.size(); ++i) {
    if (replicas <= 1) lowered_.written_by_host.insert(written[i]);
    scope.write(*written[i], fit(results[count + i], written[i]->state_info().shape));
  }
  results.resize(count);
  for (std::size_t i = 0; i < count; ++i) {
    ensure(results[i].dtype() == node.outputs[i]->dtype, "a lowering gives the inferred types");
    results[i] = fit(results[i], node.outputs[i]->shape);
  }
  return results;
}

Lowered lower(const Request& request, Evaluator evaluator) {
  Lowered lowered;
  Lowerer(request, evaluator, lowered).run();
  return lowered;
}

std::uint8_t queue_use(const Request& request) { return queue_use(needed_nodes(request)); }

}  // namespace shardloop::compiler
