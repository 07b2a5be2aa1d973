#include "shardloop/recurrent.h"

#include <algorithm>
#include <optional>
#include <string>
#include <string_view>

#include "core/errors.h"
#include "core/shapes.h"
#include "graph/scopes.h"
#include "ir/recurrence.h"
#include "ops/call.h"
#include "ops/recurrent_steps.h"
#include "shardloop/ops.h"

namespace shardloop {
namespace {

void expect_operand(std::string_view role, const Value& value, DType dtype, const Shape& shape) {
  if (!value) invalid("{} is missing", role);
  if (value.dtype() == dtype && value.shape().has_rank() &&
      value.shape().is_compatible_with(shape)) {
    return;
  }
  invalid("{} must be {}{}, but is {}{}", role, dtype, shape, value.dtype(), value.shape());
}

std::int64_t units_of(const Cell& cell) { return cell.recurrent_kernel.shape()[0]; }

void expect_cell(const Cell& cell, const Value& x, int rank) {
  const DType dtype = x.dtype();
  if (!is_floating(dtype)) invalid("the input must be floating, but is {}", dtype);
  expect_operand("the input", x, dtype, shape_of_rank(rank));
  expect_operand("the recurrent kernel", cell.recurrent_kernel, dtype, shape_of_rank(2));
  const std::int64_t units = units_of(cell);
  if (units < 1) invalid("a cell needs a known, positive number of units");
  const std::int64_t gates = ir::RecurrentCell{cell.kind}.gates();
  const std::int64_t width = gates * units;
  expect_operand("the recurrent kernel", cell.recurrent_kernel, dtype, {units, width});
  expect_operand("the kernel", cell.kernel, dtype, {x.shape()[-1], width});
  if (cell.bias) {
    expect_operand("the bias", cell.bias, dtype,
                   cell.kind == CellKind::kGru ? Shape{2, width} : Shape{width});
  }
  for (const auto* factors : {&cell.input_dropout, &cell.state_dropout}) {
    if (!factors->empty() && std::ssize(*factors) != gates) {
      invalid("a cell with {} gates was given {} dropout factors", gates, factors->size());
    }
  }
}

// The states of each cell: those that are `given`, or else zeros.
std::vector<std::vector<Value>> states_by_cell(const Value& x, const std::vector<Cell>& cells,
                                               const std::vector<Value>& given) {
  std::size_t count = 0;
  for (const Cell& cell : cells) count += ir::RecurrentCell{cell.kind}.states();
  if (!given.empty() && given.size() != count) {
    invalid("expected {} states, but found {}", count, given.size());
  }
  std::vector<std::vector<Value>> all;
  auto next = given.begin();
  for (const Cell& cell : cells) {
    std::vector<Value>& own = all.emplace_back();
    while (std::ssize(own) < ir::RecurrentCell{cell.kind}.states()) {
      own.push_back(given.empty()
                        ? zeros(x.graph(), stack({gather(shape(x), 0), units_of(cell)}), x.dtype())
                        : *next++);
      expect_operand("a state", own.back(), x.dtype(), {x.shape()[0], units_of(cell)});
    }
  }
  return all;
}

bool fits_one_kernel(const std::vector<Cell>& cells) {
  return std::ranges::all_of(cells, [&](const Cell& cell) {
    return cell.kernel.dtype() == DType::kFloat32 && !cell.activation && !cell.gate_activation &&
           cell.input_dropout.empty() && cell.state_dropout.empty() && cell.kind == cells[0].kind &&
           cell.hard_gates == cells[0].hard_gates && units_of(cell) == units_of(cells[0]);
  });
}

// Gives the first states at all steps, and the last states.
Recurrence run_kernel(const Value& x, const std::vector<Cell>& cells, const Value& mask,
                      bool backwards, const std::vector<std::vector<Value>>& states) {
  const Graph graph = x.graph();
  const ir::RecurrentCell formula{cells[0].kind};
  const Dims bias_shape{formula.biases(), formula.gates() * units_of(cells[0])};
  ops::Operands kernels;
  ops::Operands recurrent_kernels;
  ops::Operands biases;
  ops::Operands starts;
  for (std::size_t i = 0; i < cells.size(); ++i) {
    const Cell& cell = cells[i];
    kernels.emplace_back(cell.kernel);
    recurrent_kernels.emplace_back(cell.recurrent_kernel);
    biases.emplace_back(cell.bias ? reshape(cell.bias, bias_shape) : zeros(graph, bias_shape));
    starts.emplace_back(stack({states[i].begin(), states[i].end()}));
  }
  const Value live = mask ? mask : fill(slice(shape(x), {0}, {2}), true);
  const Operation op = ops::call_in(
      graph, "Recurrence",
      {x, live, stack(kernels), stack(recurrent_kernels), stack(biases), stack(starts)},
      {{"cell", std::string(ops::cell_name(formula.kind))},
       {"hard_gates", cells[0].hard_gates},
       {"backwards", backwards}},
      {});
  Recurrence result{.sequences = {op.output(0)}};
  for (const Value& own : unstack(op.output(1))) {
    for (const Value& state : unstack(own)) result.states.push_back(state);
  }
  return result;
}

Value joined_outputs(const std::vector<Value>& parts) {
  return parts.size() == 1 ? parts[0] : concat({parts.begin(), parts.end()}, -1);
}

// A cell's output is its first state, except that it is zero at some masked steps.
Recurrence with_outputs(Recurrence result, const std::vector<Cell>& cells,
                        const RecurrenceOptions& options) {
  std::vector<Value> sequences = result.sequences;
  std::vector<Value> outputs;
  for (std::size_t i = 0, first = 0; i < cells.size(); ++i) {
    outputs.push_back(result.states[first]);
    first += ir::RecurrentCell{cells[i].kind}.states();
  }
  if (options.mask) {
    const Value live = cast(options.mask, DType::kInt32);
    const bool by_cell = !options.zero_output_for_mask && sequences.size() < cells.size();
    if (by_cell) sequences = split(sequences[0], 2, 2);
    for (std::size_t i = 0; i < cells.size(); ++i) {
      const bool backwards = options.backwards != (i == 1);
      const Value shown =
          options.zero_output_for_mask ? live : cumsum(live, 1, {.reverse = backwards});
      // The step that is taken last is the one that no others follow.
      const Value followers =
          cumsum(ones_like(live), 1, {.exclusive = true, .reverse = !backwards});
      const Value shown_last =
          reduce_sum(select(equal(followers, 0), shown, 0), 1, {.keepdims = true});
      outputs[i] = select(shown_last > 0, outputs[i], 0);
      if (i < sequences.size()) sequences[i] = select(expand_dims(shown, 2) > 0, sequences[i], 0);
    }
  }
  return {{joined_outputs(sequences)}, {joined_outputs(outputs)}, std::move(result.states)};
}

Cell cell_with_variables(const Value& x, std::int64_t units, CellKind kind) {
  const Graph graph = x.graph();
  const std::int64_t width = ir::RecurrentCell{kind}.gates() * units;
  const auto weight = [&](const char* name, const Shape& shape, const Initializer& initializer) {
    return get_variable(graph, name, shape, initializer, {.dtype = x.dtype()}).read();
  };
  // An LSTM starts by remembering.
  const auto open_forget_gate = [units](const Graph& in, const Shape&, DType dtype) {
    return pad(ones(in, {units}, dtype), reshape(constant(in, {units, 2 * units}), {1, 2}));
  };
  return {kind, weight("kernel", {x.shape()[2], width}, glorot_uniform_initializer()),
          weight("recurrent_kernel", {units, width}, orthogonal_initializer()),
          weight("bias", kind == CellKind::kGru ? Shape{2, width} : Shape{width},
                 kind == CellKind::kLstm ? open_forget_gate : zeros_initializer())};
}

}  // namespace

Recurrence run_cells(const Operand& x, const std::vector<Cell>& cells,
                     const RecurrenceOptions& options, const Name& name) {
  if (cells.empty() || cells.size() > 2 || !cells[0].kernel) {
    invalid("a recurrent layer needs one or two cells, with their weights");
  }
  const Graph graph = ops::graph_of({x, cells[0].kernel});
  const graph::CallScope scope(graph, name, "recurrent");
  const Value input = ops::to_value(graph, x);
  std::vector<std::vector<Value>> states;
  try {
    for (const Cell& cell : cells) expect_cell(cell, input, 3);
    if (options.mask) {
      expect_operand("the mask", options.mask, DType::kBool, without_axis(input.shape(), 2));
    }
    states = states_by_cell(input, cells, options.initial_states);
  } catch (const Error& error) {
    scope.blame(error);
  }
  if (fits_one_kernel(cells)) {
    return with_outputs(run_kernel(input, cells, options.mask, options.backwards, states), cells,
                        options);
  }
  Recurrence all;
  for (std::size_t i = 0; i < cells.size(); ++i) {
    const bool backwards = options.backwards != (i == 1);
    const Recurrence own =
        fits_one_kernel({cells[i]})
            ? run_kernel(input, {cells[i]}, options.mask, backwards, {states[i]})
            : ops::loop_over_cell(cells[i], input, options.mask, backwards, states[i]);
    all.sequences.push_back(own.sequences[0]);
    all.states.insert(all.states.end(), own.states.begin(), own.states.end());
  }
  return with_outputs(std::move(all), cells, options);
}

std::vector<Value> step_cell(const Operand& x, const Cell& cell, const std::vector<Value>& states,
                             const Name& name) {
  if (!cell.kernel) invalid("a cell needs its weights");
  const Graph graph = ops::graph_of({x, cell.kernel});
  const graph::CallScope scope(graph, name, "cell");
  const Value input = ops::to_value(graph, x);
  std::vector<Value> before;
  try {
    expect_cell(cell, input, 2);
    before = states_by_cell(input, {cell}, states)[0];
  } catch (const Error& error) {
    scope.blame(error);
  }
  return ops::advance_cell(cell, ops::project_inputs(cell, input), before);
}

Recurrence run_steps(const std::vector<Value>& inputs, const RecurrentStep& step,
                     const RecurrenceOptions& options, const Name& name) {
  if (inputs.empty()) invalid("run_steps needs at least one input");
  const graph::CallScope scope(inputs[0].graph(), name, "recurrent");
  try {
    Shape common = shape_of_rank(2);
    for (const Value& input : inputs) {
      const Shape& given = input.shape();
      if (!given.has_rank() || given.rank() < 2) {
        invalid("an input must have a known rank of 2 or more, but has shape {}", given);
      }
      common = merge_shapes(common, {given[0], given[1]});
    }
    if (options.mask) expect_operand("the mask", options.mask, DType::kBool, common);
  } catch (const Error& error) {
    scope.blame(error);
  }
  return ops::loop_over_steps(inputs, step, options);
}

Value recurrent(const Operand& x, std::int64_t units, const RecurrentLayerOptions& options,
                const Name& name) {
  const Graph graph = ops::graph_of({x});
  graph::note_source(graph::Access::data(graph), name.where);
  std::string title = options.kind == CellKind::kLstm ? "lstm" : "gru";
  if (options.kind == CellKind::kSimple) title = "simple_rnn";
  if (!name.text.empty()) title = name.text;
  const VariableScope scope(graph, title, {.unique = name.text.empty()});
  const Value input = ops::to_value(graph, x);
  const Shape& given = input.shape();
  if (units < 1) invalid("{}: a layer cannot have {} units", scope.name(), units);
  if (!is_floating(input.dtype()) || !given.has_rank() || given.rank() != 3 ||
      given[2] == kUnknown) {
    invalid("{}: the input must be floating, of rank 3, with a known last size; {} is {}{}",
            scope.name(), input.name(), input.dtype(), given);
  }
  std::vector<Cell> cells;
  if (options.bidirectional) {
    for (const char* direction : {"forward", "backward"}) {
      const VariableScope inner(graph, direction);
      cells.push_back(cell_with_variables(input, units, options.kind));
    }
  } else {
    cells.push_back(cell_with_variables(input, units, options.kind));
  }
  // As in Keras, masked steps give zeros only in a sequence of two directions.
  const RecurrenceOptions masking{options.mask, options.bidirectional && options.return_sequences};
  const Recurrence result =
      run_cells(input, cells, masking, graph::Access::data(graph).context.name_prefix);
  return options.return_sequences ? result.sequences[0] : result.outputs[0];
}

}  // namespace shardloop
