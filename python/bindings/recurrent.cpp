// Recurrent layers. A cell is a tuple of the members of Cell or JoinedCell, with its kind spelled
// as in the op.

#include "shardloop/recurrent.h"

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "bindings.h"
#include "nn/joined_cells.h"
#include "ops/call.h"
#include "ops/recurrent_steps.h"

namespace shardloop::python {
namespace {

using RecurrentValues = std::vector<Value>;

Value value_or_none(nb::handle object) {
  return object.is_none() ? Value() : from_python<Value>(object);
}

Activation activation_or_none(nb::handle object) {
  if (object.is_none()) return {};
  return [function = nb::borrow(object)](const Operand& x, const Name&) {
    return from_python<Value>(function(to_python(ops::to_value(ops::graph_of({x}), x))));
  };
}

Cell cell_from(nb::handle cell) {
  return {ops::cell_kind(from_python<std::string>(cell[0])),
          from_python<Value>(cell[1]),
          from_python<Value>(cell[2]),
          value_or_none(cell[3]),
          from_python<bool>(cell[4]),
          activation_or_none(cell[5]),
          activation_or_none(cell[6]),
          from_python<RecurrentValues>(cell[7]),
          from_python<RecurrentValues>(cell[8])};
}

nn::JoinedCell joined_cell_from(nb::handle cell) {
  return {ops::cell_kind(from_python<std::string>(cell[0])),
          from_python<RecurrentValues>(cell[1]),
          from_python<RecurrentValues>(cell[2]),
          activation_or_none(cell[3]),
          from_python<double>(cell[4]),
          from_python<RecurrentValues>(cell[5]),
          from_python<std::optional<double>>(cell[6]),
          value_or_none(cell[7]),
          from_python<std::optional<double>>(cell[8]),
          from_python<RecurrentValues>(cell[9]),
          value_or_none(cell[10]),
          from_python<Seed>(cell[11])};
}

std::vector<RecurrentValues> lists_of(const Recurrence& result) {
  return {result.sequences, result.outputs, result.states};
}

void bind_recurrent(nb::module_& module) {
  def_builder(
      module, "run_cells",
      [](const Graph&, const Value& x, const nb::list& given, const RecurrentValues& states,
         const std::optional<Value>& mask, bool zeros, bool backwards) {
        std::vector<Cell> cells;
        for (const nb::handle cell : given) cells.push_back(cell_from(cell));
        return lists_of(run_cells(x, cells, {mask.value_or(Value()), zeros, backwards, states}));
      });
  def_builder(module, "step_cell",
              [](const Graph&, const Value& x, const nb::tuple& cell,
                 const RecurrentValues& states) { return step_cell(x, cell_from(cell), states); });
  def_builder(module, "run_steps",
              [](const Graph&, const RecurrentValues& inputs, const RecurrentStep& step,
                 const RecurrentValues& states, const std::optional<Value>& mask, bool zeros,
                 bool backwards) {
                return lists_of(
                    run_steps(inputs, step, {mask.value_or(Value()), zeros, backwards, states}));
              });
  def_builder(
      module, "step_joined_cell",
      [](const Graph&, const Value& x, const nb::object& cell, const RecurrentValues& states) {
        return nn::step_joined_cell(x, joined_cell_from(cell), states);
      });
  def_builder(module, "run_joined_cell",
              [](const Graph&, const Value& x, const nb::object& cell,
                 const RecurrentValues& states, const std::optional<Value>& mask) {
                return lists_of(run_cells(x, {nn::separated(joined_cell_from(cell))},
                                          {mask.value_or(Value()), true, false, states}));
              });
  def_builder(module, "step_searched_cell",
              [](const Graph&, const Value& x, const Value& kernel, const Value& recurrent_kernel,
                 const std::optional<Value>& bias, const std::optional<Value>& projection,
                 const RecurrentValues& states) {
                return nn::step_searched_cell(x, kernel, recurrent_kernel, bias.value_or(Value()),
                                              projection.value_or(Value()), states);
              });
}

const Area kRecurrentArea(bind_recurrent);

}  // namespace
}  // namespace shardloop::python
