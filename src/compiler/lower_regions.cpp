// Lowers branches, loops and replicated computations.
//
// A carried value starts with the type of its input. If the inside gives it another shape, or makes
// it differ among replicas, the type is widened and the inside lowered again.

#include <algorithm>
#include <array>
#include <utility>

#include "compiler/lowerer.h"
#include "core/shapes.h"
#include "ir/compose.h"
#include "ir/emit.h"
#include "ir/replicas.h"
#include "ops/control_flow.h"
#include "ops/table.h"

namespace shardloop::compiler {

using graph::Edge;
using graph::Node;
using graph::Region;
using ir::Prim;
using ir::Type;
using ir::Val;
using ir::Vals;
using Types = std::vector<Type>;

namespace {

void append(Vals& to, const Vals& more) { to.insert(to.end(), more.begin(), more.end()); }

Vals part(const Vals& values, std::size_t first, std::size_t count) {
  const auto begin = values.begin() + static_cast<std::ptrdiff_t>(first);
  return {begin, begin + static_cast<std::ptrdiff_t>(count)};
}

Types types_of(const Vals& values) {
  Types types(values.size());
  std::ranges::transform(values, types.begin(), &Val::type);
  return types;
}

Type joined(const Type& a, const Type& b) {
  return {a.dtype, common_shape(a.shape, b.shape), std::max(a.replicas, b.replicas)};
}

// Makes the carried `types` fit `values` too, and says whether any changed. Once replicas may
// disagree on the predicate, which is the first, they may on everything.
bool widen(Types& types, const Vals& values) {
  const Types before = types;
  for (std::size_t i = 0; i < types.size(); ++i) {
    types[i] = joined(types[i], values[i].type());
    types[i].replicas = std::max(types[i].replicas, types[0].replicas);
  }
  return types != before;
}

Vals converted(Vals values, const Types& types) {
  for (std::size_t i = 0; i < values.size(); ++i) values[i] = ir::convert(values[i], types[i]);
  return values;
}

Vals add_params(ir::Builder& builder, ir::Block& block, const Types& types) {
  Vals params;
  for (const Type& type : types) {
    block.params.push_back(params.emplace_back(builder.new_value(type)).id());
  }
  return params;
}

ir::ValueId next_id(const ir::Builder& builder) {
  return static_cast<ir::ValueId>(builder.program().values.size());
}

bool is_passed_through(const Region& body, std::size_t index) {
  Edge result = body.results[index];
  while (result.node->def->name == "Identity") result = result.node->inputs[0];
  return result.node == body.params[index];
}

// Whether to set aside all the rows that a loop may stack. A limit may be far above what it needs.
bool suits_static_stack(const Type& row, const ir::Trips& trips) {
  constexpr std::int64_t kMostSpareBytes = std::int64_t{256} << 20U;
  if (row.is_dynamic() || row.dtype == DType::kString) return false;
  return trips.exact || row.bytes() <= kMostSpareBytes / trips.count;
}

// Points the queues of the instructions from `first` on at each replica's first core.
void use_assigned_cores(ir::Program& program, std::size_t first, const Dims& cores, int replicas,
                        int available) {
  if (const std::int64_t last = std::ranges::max(cores); last >= available) {
    invalid("core {} was assigned, but the session has {} cores", last, available);
  }
  for (std::size_t i = first; i < program.storage.size(); ++i) {
    ir::Instr& instr = program.storage[i];
    if (instr.prim != Prim::kEnqueue && instr.prim != Prim::kDequeue) continue;
    for (std::size_t at = 0; at < cores.size(); at += cores.size() / replicas) {
      instr.ints.push_back(cores[at]);
    }
  }
}

}  // namespace

Lowerer::Threaded Lowerer::take_state(const Node& node, const StateScope& scope) const {
  Threaded state{node.writes(), {}};
  std::erase_if(state.nodes, [&](const Node* written) { return is_remote(*written); });
  for (const Node* written : state.nodes) state.values.push_back(scope.latest(*written));
  return state;
}

void Lowerer::commit_state(const Threaded& state, StateScope& scope) {
  for (std::size_t i = 0; i < state.nodes.size(); ++i) {
    if (state.values[i]) scope.write(*state.nodes[i], state.values[i]);
  }
}

Vals Lowerer::inline_region(const Region& region, const Vals& params, Threaded& state,
                            const StateScope& outer) {
  for (std::size_t i = 0; i < params.size(); ++i) outputs_[region.params[i]] = {params[i]};
  StateScope scope([&](const Node& wanted) {
    const auto found = std::ranges::lower_bound(state.nodes, wanted.id, {}, &Node::id);
    if (found == state.nodes.end() || *found != &wanted) return outer.read(wanted);
    return state.values[found - state.nodes.begin()];
  });
  lower_nodes(region.live, scope);
  for (std::size_t i = 0; i < state.nodes.size(); ++i) {
    state.values[i] = scope.latest(*state.nodes[i]);
  }
  Vals results;
  for (const Edge result : region.results) results.push_back(value_of(result));
  return results;
}

// A region that does not fit this run's shapes is at fault only if it is reached, so its block
// becomes a failure. Says whether the region could be lowered.
bool Lowerer::attempt(ir::Block& block, FunctionRef<void()> lower_inside) {
  const ir::Builder::InBlock inside(builder_, block);
  const int origin = builder_.origin();
  try {
    lower_inside();
    return true;
  } catch (const Error& error) {
    const ErrorCode code = error.code();
    if (code != ErrorCode::kInvalidArgument && code != ErrorCode::kFailedPrecondition) throw;
    block.instrs.clear();
    builder_.set_origin(0);
    builder_.emit({.prim = Prim::kAssert,
                   .operands = {builder_.constant(Tensor::scalar(false)).id()},
                   .ints = {static_cast<std::int64_t>(code)},
                   .text = error.what()},
                  {});
    builder_.set_origin(origin);
    return false;
  }
}

// `value` as it can be used after its block, if it does not depend on what happens there. This
// keeps shapes constant, and weights out of a gradient's stacks.
Val Lowerer::usable_outside(Val value, ir::ValueId first_inside) {
  if (value.id() < first_inside || slot_values_.contains(value.id()) ||
      builder_.program().is_constant(value.id())) {
    return value;
  }
  if (!ops_.is_foldable(value) || value.elements() > graph::ValueInfo::kMaxInts) return {};
  try {
    return builder_.constant(ops_.evaluate(value));
  } catch (const InvalidArgumentError&) {
    return {};
  }
}

// Zeros, with no extent where the type leaves that open.
Val Lowerer::placeholder_value(const Type& type) {
  Dims dims = type.shape.has_rank() ? type.shape.dims() : Dims{0};
  std::ranges::replace(dims, kUnknown, 0);
  return ir::convert(ir::zeros(builder_, type.dtype, dims), type);
}

struct Lowerer::Branch {
  ir::Block block;
  Vals carried;
  /// One for each output of the op; empty for those that this branch does not give.
  Vals outputs;
};

Lowerer::Branch Lowerer::lower_branch(const Node& node, int index, const Types& carried,
                                      Threaded state, const StateScope& scope) {
  Branch branch;
  branch.carried = add_params(builder_, branch.block, carried);
  attempt(branch.block, [&] {
    state.values = part(branch.carried, 1, state.nodes.size());
    branch.outputs = inline_region(*node.regions[index], {}, state, scope);
    branch.outputs.resize(node.outputs.size());
    for (const graph::Export& exported : node.exports) {
      if (exported.region == index) branch.outputs[exported.output] = value_of(exported.edge);
    }
    std::ranges::copy(state.values, branch.carried.begin() + 1);
  });
  branch.outputs.resize(node.outputs.size());
  return branch;
}

Vals Lowerer::inline_if(const Node& node, int taken, StateScope& scope) {
  Threaded state = take_state(node, scope);
  Vals outputs = inline_region(*node.regions[taken], {}, state, scope);
  commit_state(state, scope);
  for (const graph::Export& exported : node.exports) {
    const graph::ValueInfo& info = exported.edge.info();
    outputs.push_back(exported.region == taken ? value_of(exported.edge)
                                               : placeholder_value({info.dtype, info.shape}));
  }
  return outputs;
}

Vals Lowerer::lower_if(const Node& node, StateScope& scope) {
  Vals inputs{blaming(node, [&] { return fit(value_of(node.inputs[0]), {}); })};
  if (ops_.is_foldable(inputs[0])) {
    const bool holds = blaming(node, [&] { return ops_.evaluate(inputs[0]).item<bool>(); });
    return inline_if(node, holds ? 0 : 1, scope);
  }
  Threaded state = take_state(node, scope);
  for (std::size_t i = 0; i < state.nodes.size(); ++i) {
    inputs.push_back(blaming(node, [&] { return initialized(state.values[i], *state.nodes[i]); }));
  }
  Types types = types_of(inputs);
  widen(types, inputs);
  const ir::ValueId first_inside = next_id(builder_);
  std::array<Branch, 2> branches;
  for (bool changed = true; changed;) {
    for (const int i : {0, 1}) branches[i] = lower_branch(node, i, types, state, scope);
    changed = widen(types, branches[0].carried);
    changed = widen(types, branches[1].carried) || changed;
  }
  const Vals operands = converted(inputs, types);

  // An output that is the same whichever branch gives it need not pass through them.
  Vals outputs(node.outputs.size());
  std::vector<std::size_t> passed;
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const Val a = branches[0].outputs[i] ? branches[0].outputs[i] : branches[1].outputs[i];
    const Val b = branches[1].outputs[i] ? branches[1].outputs[i] : a;
    const Val outer = a ? usable_outside(a, first_inside) : Val();
    if (outer && outer == (a == b ? outer : usable_outside(b, first_inside))) {
      outputs[i] = outer;
      continue;
    }
    passed.push_back(i);
    Type& type = types.emplace_back(a ? joined(a.type(), b.type())
                                      : Type{node.outputs[i]->dtype, node.outputs[i]->shape});
    type.replicas = std::max(type.replicas, types[0].replicas);
  }
  ir::Instr instr{.prim = Prim::kIf, .operands = ids_of(operands), .replicas = types[0].replicas};
  for (Branch& branch : branches) {
    const ir::Builder::InBlock inside(builder_, branch.block);
    Vals results = branch.carried;
    for (const std::size_t i : passed) {
      results.push_back(branch.outputs[i] ? branch.outputs[i]
                                          : placeholder_value(types[results.size()]));
    }
    branch.block.results = ids_of(converted(results, types));
    instr.blocks.push_back(branch.block);
  }
  const Vals results = builder_.emit_exactly(std::move(instr), types);
  state.values = part(results, 1, state.nodes.size());
  commit_state(state, scope);
  for (std::size_t i = 0; i < passed.size(); ++i) outputs[passed[i]] = results[inputs.size() + i];
  return outputs;
}

// What one iteration adds to each of a loop's stacks: a value, then its shape, for each export.
Vals Lowerer::exported_rows(const Node& node, bool lowered) {
  Vals rows;
  for (const graph::Export& exported : node.exports) {
    const graph::ValueInfo& info = exported.edge.info();
    rows.push_back(lowered ? value_of(exported.edge) : placeholder_value({info.dtype, info.shape}));
    append(rows,
           ops_.apply(ops::find_op("Shape"), {{"out_type", DType::kInt64}}, {rows.back()}, 0));
  }
  return rows;
}

// Gives the blanks that a loop starts with the shapes that its body writes, so that they stay
// static and are filled in place. Says whether there were any.
bool Lowerer::settle_blanks(Vals& initial, Types& types, const Vals& next) {
  bool any = false;
  for (std::size_t i = 0; i < initial.size(); ++i) {
    const Shape& shape = next[i].shape();
    if (!blanks_.contains(initial[i].id()) || !shape.is_static() || shape == types[i].shape)
      continue;
    if (types[i].is_dynamic() || shape.rank() == 0 || shape[0] != types[i].shape[0]) continue;
    initial[i] = ir::zeros(builder_, types[i].dtype, shape);
    types[i].shape = shape;
    any = true;
  }
  return any;
}

std::optional<ir::Trips> Lowerer::static_trips(const Vals& operands, const ir::Block& body) const {
  if (!request_.static_stacks) return std::nullopt;
  return ir::Ranges(builder_.program())
      .trips({.prim = Prim::kWhile, .operands = ids_of(operands), .blocks = {body}});
}

// A dynamic value. It is dropped again if the stack is only read row by row.
Val Lowerer::first_rows(Val stack, Val count) {
  const int rank = stack.shape().rank();
  const Val sizes =
      ir::concat({ir::reshape(count, {1}),
                  builder_.constant(Tensor::of(without_axis(stack.shape(), 0).dims()))},
                 0);
  const Val rows = ops_.apply(ops::find_op("Slice"), {},
                              {stack, builder_.constant(Tensor::of(Dims(rank, 0))), sizes}, 0)[0];
  return fit(rows, with_size(stack.shape(), 0, kUnknown));
}

// The condition is lowered twice, before the loop and at the end of its body. The loop carries the
// predicate, the user's values, the state, the number of iterations, and then the stacks.
Vals Lowerer::lower_while(const Node& node, StateScope& scope) {
  const Region& body = *node.regions[ops::kBody];
  const std::size_t count = body.params.size();
  const auto fitted = [&](Vals values) {
    for (std::size_t i = 0; i < count; ++i) {
      values[i] = blaming(node, [&] { return fit(values[i], node.outputs[i]->shape); });
    }
    return values;
  };
  const auto tested = [&](const Vals& values, Threaded& state, Val iterations) {
    const Val holds = inline_region(*node.regions[ops::kCondition], values, state, scope)[0];
    Vals carried{blaming(node, [&] { return fit(holds, {}); })};
    append(carried, values);
    for (std::size_t i = 0; i < state.nodes.size(); ++i) {
      carried.push_back(
          blaming(node, [&] { return initialized(state.values[i], *state.nodes[i]); }));
    }
    carried.push_back(iterations);
    return carried;
  };

  Vals inputs;
  for (std::size_t i = 0; i < count; ++i) inputs.push_back(value_of(node.inputs[i]));
  inputs = fitted(inputs);
  // A value that the body only hands on stays the outer one, which may be a constant.
  const auto user_values = [&](const Vals& carried) {
    Vals values = part(carried, 1, count);
    for (std::size_t i = 0; i < count; ++i) {
      if (is_passed_through(body, i)) values[i] = inputs[i];
    }
    return values;
  };
  Threaded state = take_state(node, scope);
  Vals initial = tested(inputs, state, builder_.constant(Tensor::scalar(std::int64_t{0})));
  Types types = types_of(initial);
  widen(types, initial);

  const ir::ValueId first_inside = next_id(builder_);
  ir::Block block;
  Vals next;
  bool lowered = false;
  do {
    block = {};
    const Vals params = next = add_params(builder_, block, types);
    lowered = attempt(block, [&] {
      state.values = part(params, 1 + count, state.nodes.size());
      const Vals values = fitted(inline_region(body, user_values(params), state, scope));
      next = tested(values, state, params.back() + 1.0);
    });
  } while (settle_blanks(initial, types, next) || widen(types, next));

  Vals operands = converted(initial, types);
  std::vector<Rows> stacks;
  std::optional<ir::Trips> trips;
  {
    const ir::Builder::InBlock inside(builder_, block);
    next = converted(next, types);
    block.results = ids_of(next);
    if (!node.exports.empty()) trips = static_trips(operands, block);
    const Val iteration = builder_[block.params.back()];
    for (const Val row : exported_rows(node, lowered)) {
      const bool fixed = trips && suits_static_stack(row.type(), *trips);
      const Type type{row.dtype(), with_axis(row.shape(), 0, fixed ? trips->count : kUnknown),
                      std::max(row.type().replicas, types[0].replicas)};
      types.push_back(type);
      const Val stack = add_params(builder_, block, {type})[0];
      next.push_back(fixed ? ir::scatter(Prim::kSelect, stack, iteration, row)
                           : builder_.emit(Prim::kPush, {stack, row}, type.dtype, type.shape));
      stacks.push_back({row.shape(), usable_outside(row, first_inside), row});
    }
    block.results = ids_of(next);
  }
  while (operands.size() < types.size()) {
    operands.push_back(placeholder_value(types[operands.size()]));
  }
  Vals results = builder_.emit_exactly({.prim = Prim::kWhile,
                                        .operands = ids_of(operands),
                                        .blocks = {std::move(block)},
                                        .replicas = types[0].replicas},
                                       types);
  state.values = part(results, 1 + count, state.nodes.size());
  commit_state(state, scope);
  Val& iterations = results[initial.size() - 1];
  if (trips && trips->exact) iterations = ir::index_constant(builder_, trips->count);
  for (std::size_t i = 0; i < stacks.size(); ++i) {
    Val& stack = results[initial.size() + i];
    if (!stack.type().is_dynamic()) {
      stacks[i].fixed = stack;
      if (!trips->exact) stack = first_rows(stack, iterations);
    }
    stacks_.emplace(stack.id(), stacks[i]);
  }
  Vals outputs = user_values(results);
  append(outputs, part(results, initial.size() - 1, 1 + stacks.size()));
  return outputs;
}

// The row may be the stack of an inner loop, of which much is known in its turn.
Val Lowerer::static_row(const Rows& rows, Val index) {
  const Val row = ir::gather(rows.fixed, ir::cast(index, DType::kInt64), 0);
  if (const auto found = stacks_.find(rows.pushed.id()); found != stacks_.end()) {
    Rows inner = found->second;
    if (inner.same && !builder_.program().is_constant(inner.same.id())) inner.same = {};
    inner.fixed = row;
    stacks_.emplace(row.id(), inner);
  }
  return row;
}

Vals Lowerer::lower_loop_row(const Node& node, StateScope& scope) {
  const Val stack = value_of(node.inputs[0]);
  const Val index = value_of(node.inputs[1]);
  if (const auto found = stacks_.find(stack.id()); found != stacks_.end()) {
    const Rows& rows = found->second;
    if (rows.same) return {rows.same};
    if (rows.shape.is_static() && index.shape() == Shape()) {
      if (rows.fixed) return {static_row(rows, index)};
      return {builder_.emit(Prim::kRow, {stack, ir::cast(index, DType::kInt64)}, stack.dtype(),
                            rows.shape)};
    }
  }
  // It may have come through a branch, or be the gradient of a stack.
  const Shape& wanted = node.outputs[0]->shape;
  if (request_.static_stacks && !stack.type().is_dynamic() && stack.shape().rank() > 0 &&
      index.shape() == Shape() && without_axis(stack.shape(), 0) == wanted) {
    return {ir::gather(stack, ir::check_range(index, 0, stack.dims()[0], "index"), 0)};
  }
  return blaming(node, [&] { return lower_op(node, scope); });
}

Vals Lowerer::lower_replicate(const Node& node, StateScope& scope) {
  const Region& region = *node.regions[0];
  const int replicas = region.replicas;
  const std::size_t count = region.params.size();
  const Vals params = blaming(node, [&] {
    if (replicas > request_.cores) {
      invalid("there are {} replicas, but the session has {} cores", replicas, request_.cores);
    }
    Vals values(count);
    for (std::size_t i = 0; i < count; ++i) {
      Vals each(replicas);
      for (int replica = 0; replica < replicas; ++replica) {
        each[replica] =
            fit(value_of(node.inputs[replica * count + i]), region.params[i]->outputs[0]->shape);
      }
      values[i] = ir::on_each_replica(each);
      // A replica's input comes from its own host, even if that gives all of them the same.
      if (request_.hosts > 1 && values[i].type().replicas == 1 &&
          may_differ_among_hosts(values[i])) {
        values[i] = ir::convert(values[i], {values[i].dtype(), values[i].shape(), replicas});
      }
    }
    return values;
  });

  Threaded state = take_state(node, scope);
  const std::size_t first_instr = lowered_.program.storage.size();
  Vals results;
  {
    const SharedCaptures shared(*this, region);
    results = inline_region(region, params, state, scope);
  }
  if (const auto found = node.attrs.find("cores"); found != node.attrs.end()) {
    blaming(node, [&] {
      use_assigned_cores(lowered_.program, first_instr, std::get<Dims>(found->second), replicas,
                         request_.cores);
    });
  }
  for (std::size_t i = 0; i < state.nodes.size(); ++i) {
    Val& value = state.values[i];
    if (!value || value.type().replicas == 1) continue;
    value = ir::collect(value, replicas);
    // A random op goes on from its furthest replica, so that none repeats its numbers.
    if (state.nodes[i]->def->random) value = ir::reduce(Prim::kMax, value, {0});
    value = ir::pick(value, 0, 0);
  }
  commit_state(state, scope);

  Vals outputs(replicas * results.size());
  for (std::size_t i = 0; i < results.size(); ++i) {
    const Vals each = ir::of_each_replica(results[i], replicas);
    for (int replica = 0; replica < replicas; ++replica) {
      outputs[replica * results.size() + i] = each[replica];
    }
  }
  return outputs;
}

}  // namespace shardloop::compiler
