// Branches, loops and gradients.

#include "shardloop/control_flow.h"

#include "bindings.h"

namespace shardloop::python {
namespace {

Results loop(const Graph& graph, const Condition& condition, const Computation& body,
             const std::vector<Value>& inputs, const std::vector<Shape>& invariants,
             const std::optional<Value>& limit, const Name& name) {
  WhileOptions options{.shape_invariants = invariants};
  if (limit) options.maximum_iterations = *limit;
  return while_loop(graph, condition, body, {inputs.begin(), inputs.end()}, options, name);
}

std::vector<Gradient> differentiate(const Graph& /*graph*/, const std::vector<Value>& ys,
                                    const std::vector<Value>& xs,
                                    const std::vector<std::optional<Value>>& seeds,
                                    const std::vector<Value>& stops, const Name& name) {
  GradientOptions options{.stops = stops};
  for (const std::optional<Value>& seed : seeds) options.seeds.push_back(seed.value_or(Value()));
  return gradients(ys, xs, options, name);
}

void bind_control_flow(nb::module_& module) {
  def_builder(
      module, "cond",
      [](const Graph&, const Value& predicate, const Branch& if_true, const Branch& if_false,
         const Name& name) { return cond(predicate, if_true, if_false, name); });
  def_builder(module, "while_loop", loop);
  def_builder(module, "gradients", differentiate);
  def_builder(module, "densify",
              [](const Graph&, const Gradient& gradient) { return gradient.dense(); });
}

const Area kControlFlowArea(bind_control_flow);

}  // namespace
}  // namespace shardloop::python
