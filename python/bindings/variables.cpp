// Variables, their scopes and their initialisers.

#include "ops/variables.h"

#include <algorithm>

#include "bindings.h"
#include "graph/node.h"
#include "nn/initializers.h"

namespace shardloop::python {
namespace {

using graph::Access;

// Python's three values are those of Reuse, in order.
Reuse reuse_of(int number) { return static_cast<Reuse>(number); }

Variable create(const Graph& graph, const Name& name, bool shared, const Shape& shape,
                const ops::InitialValue& initial, bool trainable,
                const std::vector<std::string>& collections, bool resource) {
  return (shared ? ops::create_shared_variable : ops::create_variable)(
      graph, name, shape, initial, {.trainable = trainable, .collections = collections},
      resource ? ops::VariableKind::kResource : ops::VariableKind::kReference);
}

std::vector<Variable> collected(const Graph& graph, std::string_view key, std::size_t first) {
  std::vector<Variable> all = variables(graph, key);
  all.erase(all.begin(), all.begin() + std::min(first, all.size()));
  return all;
}

void define_variables(nb::module_& module) {
  def_builder(module, "create_variable", create);
  def_builder(module, "find_shared_variable",
              [](const Graph& graph, const std::string& name, int reuse, const Shape& shape,
                 std::optional<DType> dtype) {
                return ops::find_shared_variable(graph, name, reuse_of(reuse), shape, dtype);
              });
  module.def("collected_variables", collected);
  module.def("variable_of", ops::variable_of);
  module.def("initializer", [](const Variable& variable) { return variable.initializer(); });
  def_builder(module, "initialized_value", [](const Graph&, const Variable& variable) {
    return ops::initialized_value(variable);
  });
  def_builder(module, "current_value",
              [](const Graph&, const Value& handle) { return ops::current_value(handle); });
  def_builder(
      module, "assign",
      [](const Graph&, const Variable& variable, int sign, const Value& value, const Name& name) {
        const Operand operand = value;
        if (sign == 0) return variable.assign(operand, name);
        return sign > 0 ? variable.assign_add(operand, name) : variable.assign_sub(operand, name);
      });
}

void define_variable_scopes(nb::module_& module) {
  def_builder(module, "variable_scope",
              [](const Graph& graph, const std::string& name, int reuse, bool unique, bool reenter,
                 bool name_scope) {
                return Scope::open<VariableScope>(
                    graph, graph, name,
                    VariableScopeOptions{reuse_of(reuse), unique, reenter, name_scope});
              });
  module.def("current_variable_scope", [](const Graph& graph) {
    const graph::GraphData& data = Access::data(graph);
    return std::pair(data.variable_scope, static_cast<int>(data.reuse));
  });
  module.def("set_reuse",
             [](const Graph& graph, int reuse) { Access::data(graph).reuse = reuse_of(reuse); });
}

template <Initializer (*Make)(double, double, Seed)>
Value draw_initial(const Graph& graph, const Shape& shape, DType dtype, double a, double b,
                   Seed seed) {
  return Make(a, b, seed)(graph, shape, dtype);
}

void define_initializers(nb::module_& module) {
  def_builder(module, "initial_uniform", draw_initial<random_uniform_initializer>);
  def_builder(module, "initial_normal", draw_initial<random_normal_initializer>);
  def_builder(module, "initial_truncated_normal", draw_initial<truncated_normal_initializer>);
  def_builder(module, "initial_identity",
              [](const Graph& graph, const Shape& shape, DType dtype, double gain) {
                return identity_initializer(gain)(graph, shape, dtype);
              });
  def_builder(module, "initial_orthogonal",
              [](const Graph& graph, const Shape& shape, DType dtype, double gain, Seed seed) {
                return orthogonal_initializer(gain, seed)(graph, shape, dtype);
              });
  def_builder(module, "initial_scaled",
              [](const Graph& graph, const Shape& shape, DType dtype, const Shape& whole,
                 double scale, int fan, int distribution, Seed seed) {
                return nn::variance_scaling_within(whole, scale, static_cast<Fan>(fan),
                                                   static_cast<Distribution>(distribution),
                                                   seed)(graph, shape, dtype);
              });
}

void bind_variables(nb::module_& module) {
  define_variables(module);
  define_variable_scopes(module);
  define_initializers(module);
}

const Area kVariablesArea(bind_variables);

}  // namespace
}  // namespace shardloop::python
