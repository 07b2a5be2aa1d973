#include "ops/recurrent_steps.h"

#include <algorithm>
#include <array>
#include <cstdint>

#include "ir/recurrence.h"
#include "ops/rules.h"
#include "shardloop/control_flow.h"

namespace shardloop::ops {
namespace {

constexpr std::array<std::string_view, 4> kCellNames{"simple", "gru", "gru_reset_before", "lstm"};

// The columns of `count` gates, from gate `first` on.
Value gate_columns(const Cell& cell, const Value& x, std::int64_t first, std::int64_t count = 1) {
  const Operand units = gather(shape_of(cell.recurrent_kernel), 0);
  return slice(x, stack({0, units * first}), stack({-1, units * count}));
}

// `x` times some gates' weights, after each gate's dropout if there is any.
Value gate_products(const Cell& cell, const Value& x, const Value& weights,
                    const std::vector<Value>& dropout, std::int64_t first, std::int64_t count) {
  if (dropout.empty()) return matmul(x, gate_columns(cell, weights, first, count));
  std::vector<Operand> parts;
  for (std::int64_t gate = first; gate < first + count; ++gate) {
    const Value factor = x.shape().rank() == 3 ? expand_dims(dropout[gate], 1) : dropout[gate];
    parts.emplace_back(matmul(x * factor, gate_columns(cell, weights, gate)));
  }
  return count == 1 ? std::get<Value>(parts[0].content()) : concat(parts, -1);
}

Value swap_batch_and_steps(const Value& x) {
  Dims permutation(x.shape().rank());
  for (int axis = 0; axis < x.shape().rank(); ++axis) permutation[axis] = axis;
  std::swap(permutation[0], permutation[1]);
  return transpose(x, permutation);
}

// `x` in the rows where `live` holds, and `otherwise` in the rest.
Value where_live(Value live, const Value& x, const Value& otherwise) {
  for (int axis = 1; axis < x.shape().rank(); ++axis) live = expand_dims(live, axis);
  return select(live, x, otherwise);
}

// Restores what a loop's shape rule has forgotten.
Value reshaped_like(const Value& x, const Value& like) {
  return x.shape() == like.shape() ? x : reshape(x, shape(like));
}

}  // namespace

std::string_view cell_name(CellKind kind) { return kCellNames.at(static_cast<std::size_t>(kind)); }

CellKind cell_kind(std::string_view name) {
  const auto* found = std::ranges::find(kCellNames, name);
  if (found == kCellNames.end()) {
    invalid("'cell' must be simple, gru, gru_reset_before or lstm, not '{}'", name);
  }
  return static_cast<CellKind>(found - kCellNames.begin());
}

Value hard_sigmoid(const Value& x) { return clip_by_value(x * 0.2 + 0.5, 0, 1); }

Value project_inputs(const Cell& cell, const Value& x) {
  Value product = gate_products(cell, x, cell.kernel, cell.input_dropout, 0,
                                ir::RecurrentCell{cell.kind}.gates());
  if (!cell.bias) return product;
  return product + (cell.kind == CellKind::kGru ? unstack(cell.bias)[0] : cell.bias);
}

std::vector<Value> advance_cell(const Cell& cell, const Value& projected,
                                const std::vector<Value>& states) {
  const auto squash = [&](const Value& x) {
    return cell.activation ? cell.activation(x, {}) : tanh(x);
  };
  const auto open = [&](const Value& x) {
    if (cell.gate_activation) return cell.gate_activation(x, {});
    return cell.hard_gates ? hard_sigmoid(x) : sigmoid(x);
  };
  const auto recurrent = [&](const Value& x, std::int64_t first, std::int64_t count) {
    return gate_products(cell, x, cell.recurrent_kernel, cell.state_dropout, first, count);
  };
  const Value& before = states[0];
  if (cell.kind == CellKind::kSimple) return {squash(projected + recurrent(before, 0, 1))};
  if (cell.kind == CellKind::kLstm) {
    const std::vector<Value> gates = split(projected + recurrent(before, 0, 4), 4, 1);
    const Value memory = open(gates[1]) * states[1] + open(gates[0]) * squash(gates[2]);
    return {open(gates[3]) * squash(memory), memory};
  }
  const bool after = cell.kind == CellKind::kGru;
  Value product = recurrent(before, 0, after ? 3 : 2);
  if (after && cell.bias) product = product + unstack(cell.bias)[1];
  const std::vector<Value> given = split(projected, 3, 1);
  const std::vector<Value> held = split(product, after ? 3 : 2, 1);
  const Value update = open(given[0] + held[0]);
  const Value reset = open(given[1] + held[1]);
  const Value candidate =
      squash(given[2] + (after ? reset * held[2] : recurrent(reset * before, 2, 1)));
  return {update * before + (1 - update) * candidate};
}

// The loop carries its position, the states, the latest outputs and the arrays of all outputs.
Recurrence loop_over_steps(const std::vector<Value>& inputs, const RecurrentStep& step,
                           const RecurrenceOptions& options) {
  const Graph graph = inputs[0].graph();
  const std::vector<Value>& initial = options.initial_states;
  const Value steps = gather(shape(inputs[0]), 1);
  std::vector<Value> by_step;
  std::vector<Value> samples;
  for (const Value& input : inputs) {
    const Value& turned = by_step.emplace_back(swap_batch_and_steps(input));
    samples.push_back(zeros(graph, slice(shape(turned), {1}, {-1}), input.dtype()));
  }
  const Value mask = options.mask ? swap_batch_and_steps(options.mask) : Value();

  const std::vector<Value> probe = step(samples, initial);
  const std::size_t states = initial.size();
  if (probe.size() < states) {
    invalid("a step was given {} states, but returned only {} values", states, probe.size());
  }
  const std::size_t outputs = probe.size() - states;
  std::vector<Value> start{constant(graph, 0)};
  start.insert(start.end(), initial.begin(), initial.end());
  for (std::size_t i = 0; i < outputs; ++i) start.push_back(zeros_like(probe[i]));
  for (std::size_t i = 0; i < outputs; ++i) {
    start.push_back(zeros(graph, concat({stack({steps}), shape(probe[i])}, 0), probe[i].dtype()));
  }

  const auto body = [&](const std::vector<Value>& carried) {
    const Value time = options.backwards ? steps - 1 - carried[0] : carried[0];
    std::vector<Value> current;
    current.reserve(by_step.size());
    for (const Value& input : by_step) current.push_back(gather(input, time));
    const std::vector<Value> found = step(current, {&carried[1], &carried[1] + states});
    if (found.size() != probe.size()) {
      invalid("a step returned {} values, and then {}", probe.size(), found.size());
    }
    const Value live = mask ? gather(mask, time) : Value();
    std::vector<Value> next = carried;
    next[0] = carried[0] + 1;
    for (std::size_t i = 0; i < states; ++i) {
      const Value& state = found[outputs + i];
      next[1 + i] = live ? where_live(live, state, carried[1 + i]) : state;
    }
    for (std::size_t i = 0; i < outputs; ++i) {
      Value& latest = next[1 + states + i];
      Value& all = next[1 + states + outputs + i];
      const Value idle = options.zero_output_for_mask ? zeros_like(found[i]) : latest;
      latest = live ? where_live(live, found[i], idle) : found[i];
      all = call("ArrayWrite", {all, stack({time}), expand_dims(latest, 0)});
    }
    return Results(next);
  };
  // The batch may be known in some of the values and not in others.
  WhileOptions loop{.shape_invariants = {Shape()}};
  for (std::size_t i = 1; i < start.size(); ++i) {
    const bool is_array = i > states + outputs;
    const Shape& known = start[i].shape();
    if (!known.has_rank() || known.rank() == 0) {
      invalid("a recurrent step's states and outputs need a known rank, and an axis for the batch");
    }
    loop.shape_invariants.push_back(is_array ? shape_of_rank(known.rank())
                                             : with_size(known, 0, kUnknown));
  }
  const Results end = while_loop(
      graph, [&](const std::vector<Value>& carried) { return carried[0] < steps; }, body,
      {start.begin(), start.end()}, loop);

  Recurrence result;
  const auto last = [&](std::size_t i) { return reshaped_like(end[i], start[i]); };
  for (std::size_t i = 0; i < states; ++i) result.states.push_back(last(1 + i));
  for (std::size_t i = 0; i < outputs; ++i) {
    result.outputs.push_back(last(1 + states + i));
    result.sequences.push_back(swap_batch_and_steps(last(1 + states + outputs + i)));
  }
  return result;
}

Recurrence loop_over_cell(const Cell& cell, const Value& x, const Value& mask, bool backwards,
                          const std::vector<Value>& states) {
  std::vector<Value> inputs{project_inputs(cell, x)};
  if (mask) inputs.push_back(mask);
  const auto step = [&](const std::vector<Value>& current, const std::vector<Value>& before) {
    std::vector<Value> after = advance_cell(cell, current[0], before);
    for (std::size_t i = 0; mask && i < after.size(); ++i) {
      after[i] = where_live(current[1], after[i], before[i]);
    }
    after.insert(after.begin(), Value(after[0]));
    return after;
  };
  return loop_over_steps(inputs, step, {.backwards = backwards, .initial_states = states});
}

}  // namespace shardloop::ops
