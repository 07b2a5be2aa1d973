// Recurrent layers. A cell is a tuple of the members of Cell, with its kind spelled as in the op.

#include "shardloop/recurrent.h"

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "bindings.h"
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
}

const Area kRecurrentArea(bind_recurrent);

}  // namespace
}  // namespace shardloop::python
