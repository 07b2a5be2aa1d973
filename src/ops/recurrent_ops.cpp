// A whole recurrent layer as one op, and its gradient as another. ir/recurrence.h has their shapes.

#include <array>
#include <string>
#include <vector>

#include "ir/recurrence.h"
#include "ops/recurrent_steps.h"
#include "ops/rules.h"

namespace shardloop::ops {
namespace {

constexpr TypeSet kRecurrentTypes{DType::kFloat32};
constexpr std::array kDifferentiableInputs{ir::kRecurX, ir::kRecurKernel, ir::kRecurRecurrent,
                                           ir::kRecurBias, ir::kRecurState};

ir::RecurrentCell formula_of(const Attrs& attrs) {
  return {cell_kind(std::get<std::string>(attrs.at("cell"))),
          std::get<bool>(attrs.at("hard_gates")), std::get<bool>(attrs.at("backwards"))};
}

// The shape of each input of RecurrenceGrad, after checking those that `op` has.
std::vector<Shape> recurrence_shapes(const OpUse& op) {
  const ir::RecurrentCell cell = formula_of(op.attrs());
  const auto size = [&](int input, int rank, int axis) {
    op.expect_rank(input, rank);
    return op.shape(input).has_rank() ? op.shape(input)[axis] : kUnknown;
  };
  const std::int64_t batch = size(ir::kRecurX, 3, 0);
  const std::int64_t steps = size(ir::kRecurX, 3, 1);
  const std::int64_t features = size(ir::kRecurX, 3, 2);
  const std::int64_t directions = size(ir::kRecurRecurrent, 3, 0);
  const std::int64_t units = size(ir::kRecurRecurrent, 3, 1);
  if (directions == 0 || directions > 2) invalid("there cannot be {} directions", directions);
  if (units == 0) invalid("a cell needs at least one unit");
  const std::int64_t width = multiply_sizes(units, cell.gates());
  const Shape state{directions, cell.states(), batch, units};
  const Shape sequence{batch, steps, multiply_sizes(directions, units)};
  std::vector<Shape> shapes{{batch, steps, features},
                            {batch, steps},
                            {directions, features, width},
                            {directions, units, width},
                            {directions, cell.biases(), width},
                            state,
                            sequence,
                            with_axis(sequence, 3, cell.saved()),
                            sequence,
                            state};
  for (int i = 0; i < op.input_count(); ++i) {
    if (!op.shape(i).is_compatible_with(shapes[i])) {
      invalid("'{}' must have shape {} for inputs of shape {}, but has shape {}",
              op.input_def(i).name, shapes[i], shapes[0], op.shape(i));
    }
  }
  return shapes;
}

ValueInfos infer_recurrence(const OpUse& op) {
  const std::vector<Shape> shapes = recurrence_shapes(op);
  return {{op.dtype(0), shapes[ir::kRecurSequence]},
          {op.dtype(0), shapes[ir::kRecurState]},
          {op.dtype(0), shapes[ir::kRecurSaved]}};
}

ValueInfos infer_recurrence_gradient(const OpUse& op) {
  const std::vector<Shape> shapes = recurrence_shapes(op);
  ValueInfos infos;
  for (const int input : kDifferentiableInputs) {
    infos.push_back({op.dtype(0), merge_shapes(op.shape(input), shapes[input])});
  }
  return infos;
}

Gradients recurrence_gradient(const GradientContext& c) {
  Operands operands;
  for (int i = 0; i < c.input_count(); ++i) operands.emplace_back(c.input(i));
  operands.insert(operands.end(), {c.output(0), c.output(2), c.grad(0), c.grad(1)});
  const std::vector<Value> by =
      call_in(c.graph(), "RecurrenceGrad", operands, c.node().attrs, {}).outputs();
  return {by[0], {}, by[1], by[2], by[3], by[4]};
}

// Gradients of gradients are rare, so they come from the loops. Those are built from the layer's
// own inputs, and so nothing flows through the sequence or what was saved.
Gradients recurrence_second_gradient(const GradientContext& c) {
  using graph::Access;
  const auto first = std::ssize(c.node().graph->nodes);
  const auto inside = [&](const graph::Node& node) { return node.id >= first; };
  std::vector<Value> in(c.input_count());
  for (int i = 0; i < c.input_count(); ++i) in[i] = identity(c.input(i));
  graph::Edges xs;
  for (const int input : kDifferentiableInputs) xs.push_back(Access::edge(in[input]));
  const Gradients once =
      backpropagate(Access::edges(recurrence_as_loops(in, c.node().attrs)),
                    {in[ir::kRecurSequenceGradient], in[ir::kRecurStateGradient]}, xs, inside);
  graph::Edges ys;
  Gradients seeds;
  for (int i = 0; i < std::ssize(once); ++i) {
    ys.push_back(Access::edge(once[i].dense()));
    seeds.push_back(c.incoming(i));
  }
  return backpropagate(ys, seeds, Access::edges(in), inside);
}

}  // namespace

std::vector<Value> recurrence_as_loops(const std::vector<Value>& in, const Attrs& attrs) {
  const ir::RecurrentCell formula = formula_of(attrs);
  const std::vector<Value> kernels = unstack(in[ir::kRecurRecurrent]);
  Operands sequences;
  Operands states;
  for (std::int64_t direction = 0; direction < std::ssize(kernels); ++direction) {
    const auto own = [&](int input) { return unstack(in[input]).at(direction); };
    const Value bias = own(ir::kRecurBias);
    const Cell cell{formula.kind, own(ir::kRecurKernel), kernels[direction],
                    formula.biases() == 1 ? squeeze(bias, {0}) : bias, formula.hard_gates};
    const Recurrence result =
        loop_over_cell(cell, in[ir::kRecurX], in[ir::kRecurMask],
                       formula.backwards != (direction == 1), unstack(own(ir::kRecurState)));
    sequences.emplace_back(result.sequences[0]);
    states.emplace_back(stack({result.states.begin(), result.states.end()}));
  }
  return {concat(sequences, 2), stack(states)};
}

void define_recurrent_ops(OpTable& table) {
  std::vector<InputDef> inputs{{"x", kRecurrentTypes}, own_type("mask", kBools)};
  const auto add_inputs = [&](std::initializer_list<std::string_view> names) {
    for (const std::string_view name : names) inputs.push_back({name, kRecurrentTypes});
  };
  const std::vector<graph::AttrDef> attrs{
      required("cell", std::string()), {"hard_gates", false}, {"backwards", false}};
  add_inputs({"kernel", "recurrent_kernel", "bias", "state"});
  table.push_back({
      .name = "Recurrence",
      .inputs = inputs,
      .attrs = attrs,
      .infer = infer_recurrence,
      .gradient = recurrence_gradient,
      .lower = [](const Lowering& op) { return ir::recur(formula_of(op.attrs()), op.values); },
  });
  add_inputs({"sequence", "saved", "sequence_gradient", "state_gradient"});
  table.push_back({
      .name = "RecurrenceGrad",
      .inputs = inputs,
      .attrs = attrs,
      .infer = infer_recurrence_gradient,
      .gradient = recurrence_second_gradient,
      .lower = [](const Lowering& op) { return ir::recur_back(formula_of(op.attrs()), op.values); },
  });
}

}  // namespace shardloop::ops
