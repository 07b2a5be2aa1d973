// Variables, their scopes and their collections.

#include <utility>

#include "core/errors.h"
#include "graph/scopes.h"
#include "ops/call.h"
#include "shardloop/ops.h"

namespace shardloop {

using graph::Access;
using graph::GraphData;
using graph::VariableData;

namespace {

// Creates a variable named after `scope`, whose first value `initial` gives. The caller has moved
// to the top of the graph.
Variable create(const Graph& graph, const graph::CallScope& scope, const Value& initial,
                const Shape& shape, const VariableOptions& options) {
  const Value handle = add_op(graph, "VarHandleOp", {},
                              {{"dtype", initial.dtype()}, {"shape", shape}}, scope.prefix())
                           .output(0);
  const Operation assign = add_op(graph, "AssignVariableOp", {handle, initial}, {}, "Assign");
  const Operation snapshot = add_op(graph, "ReadVariableOp", {handle}, {}, "Read/ReadVariableOp");

  GraphData& data = Access::data(graph);
  VariableData& variable =
      data.variables.emplace_back(VariableData{&Access::node(handle.op()), &Access::node(assign),
                                               &Access::node(snapshot), options.trainable});
  const auto join = [&](std::string_view collection) {
    std::vector<VariableData*>& members = data.variable_collections[std::string(collection)];
    if (members.empty() || members.back() != &variable) members.push_back(&variable);
  };
  for (const std::string& collection : options.collections) join(collection);
  if (options.trainable) join(kTrainableVariables);
  return Access::variable(variable);
}

Variable reuse(VariableData& data, const Shape& shape, DType dtype) {
  Variable variable = Access::variable(data);
  if (!variable.shape().is_compatible_with(shape) || variable.dtype() != dtype) {
    invalid("variable {} is {}{}, and cannot be reused as {}{}", data.handle->describe(),
            variable.dtype(), variable.shape(), dtype, shape);
  }
  return variable;
}

Value write(const Variable& variable, std::string_view type, ops::Operands operands,
            const Name& name) {
  operands.insert(operands.begin(), variable);
  const ControlDependencies after(variable.graph(),
                                  {ops::call_in(variable.graph(), type, operands, {}, name)});
  return variable.read(name.where);
}

}  // namespace

Operand::Operand(const Variable& variable, Where where) : Operand(variable.handle(), where) {}

Graph Variable::graph() const { return handle().graph(); }
const std::string& Variable::name() const { return Access::data(*this).handle->name; }
DType Variable::dtype() const { return Access::value({Access::data(*this).snapshot, 0}).dtype(); }
bool Variable::trainable() const { return Access::data(*this).trainable; }
Value Variable::handle() const { return Access::value({Access::data(*this).handle, 0}); }

const Shape& Variable::shape() const {
  return std::get<Shape>(Access::data(*this).handle->attrs.at("shape"));
}

Value Variable::read(const Name& name) const {
  return ops::call("ReadVariableOp", {*this}, {}, name);
}

Value Variable::assign(const Operand& value, const Name& name) const {
  return write(*this, "AssignVariableOp", {value}, name);
}

Value Variable::assign_add(const Operand& delta, const Name& name) const {
  return write(*this, "AssignAddVariableOp", {delta}, name);
}

Value Variable::assign_sub(const Operand& delta, const Name& name) const {
  return write(*this, "AssignSubVariableOp", {delta}, name);
}

Value Variable::scatter_add(const Operand& indices, const Operand& updates,
                            const Name& name) const {
  return write(*this, "ResourceScatterAdd", {indices, updates}, name);
}

Value Variable::is_initialized(const Name& name) const {
  return ops::call("VarIsInitializedOp", {*this}, {}, name);
}

Operation Variable::initializer() const {
  return Access::operation(*Access::data(*this).initializer);
}

void Variable::set_initial_value(const Operand& value) const {
  const graph::InRegion top(Access::data(graph()), nullptr);
  const NameScope scope(graph(), name() + "/");
  Access::data(*this).initializer = &Access::node(
      ops::call_in(graph(), "AssignVariableOp", {*this, value}, {}, {"Assign", value.where()}));
}

Variable get_variable(const Graph& graph, const Name& name, const Shape& shape,
                      const Initializer& initializer, const VariableOptions& options) {
  GraphData& data = Access::data(graph);
  if (name.text.empty()) invalid("get_variable needs a name");
  const std::string full =
      (data.variable_scope.empty() ? "" : data.variable_scope + "/") + name.text;
  if (const auto found = data.shared_variables.find(full); found != data.shared_variables.end()) {
    if (data.reuse != Reuse::kInherit) return reuse(*found->second, shape, options.dtype);
    invalid("variable {} already exists; to share it, open a VariableScope that reuses",
            found->second->handle->describe());
  }
  if (data.reuse == Reuse::kExisting) {
    invalid("variable {} does not exist, but its scope has Reuse::kExisting", full);
  }
  if (!shape.is_static()) invalid("variable {} needs a fully known shape, not {}", full, shape);
  if (!initializer) invalid("variable {} needs an initialiser", full);

  const graph::InRegion top(data, nullptr);
  const NameScope root(graph, "");
  const graph::CallScope scope(graph, {full, name.where}, {});
  const Value initial = [&] {
    const NameScope inner(graph, "Initializer");
    return initializer(graph, shape, options.dtype);
  }();
  if (initial.dtype() != options.dtype) {
    invalid("variable {} is {}, but its initialiser gave {}", full, options.dtype, initial.dtype());
  }
  Variable variable = create(graph, scope, initial, shape, options);
  data.shared_variables.emplace(full, &Access::data(variable));
  return variable;
}

Variable make_variable(const Graph& graph, const Operand& initial, const VariableOptions& options,
                       const Name& name) {
  const graph::InRegion top(Access::data(graph), nullptr);
  const graph::CallScope scope(graph, name, "Variable");
  const Value value = ops::to_value(graph, initial, options.dtype, "initial_value");
  return create(graph, scope, value, value.shape(), options);
}

std::vector<Variable> variables(const Graph& graph, std::string_view collection) {
  const auto& collections = Access::data(graph).variable_collections;
  std::vector<Variable> result;
  if (const auto found = collections.find(collection); found != collections.end()) {
    for (VariableData* variable : found->second) result.push_back(Access::variable(*variable));
  }
  return result;
}

Operation variables_initializer(const Graph& graph, std::string_view collection) {
  std::vector<Operation> assignments;
  for (const Variable& variable : variables(graph, collection)) {
    assignments.push_back(variable.initializer());
  }
  return group(graph, assignments, "init");
}

Variable global_step(const Graph& graph) {
  constexpr std::string_view kKey = "global_step";
  if (const std::vector<Variable> found = variables(graph, kKey); !found.empty()) return found[0];
  const NameScope root(graph, "");
  return make_variable(graph, 0,
                       {.dtype = DType::kInt64,
                        .trainable = false,
                        .collections = {std::string(kGlobalVariables), std::string(kKey)}},
                       kKey);
}

VariableScope::VariableScope(Graph graph, std::string_view name, VariableScopeOptions options)
    : graph_(std::move(graph)),
      outer_name_(Access::data(graph_).variable_scope),
      outer_reuse_(Access::data(graph_).reuse) {
  GraphData& data = Access::data(graph_);
  if (!name.empty()) name_scope_.emplace(graph_, name);
  const std::string base = (outer_name_.empty() ? "" : outer_name_ + "/") + std::string(name);
  name_ = base;
  for (int suffix = 1; options.unique && data.variable_scope_counts.contains(name_); ++suffix) {
    name_ = fmt::format("{}_{}", base, suffix);
  }
  ++data.variable_scope_counts[name_];
  data.variable_scope = name_;
  if (options.reuse != Reuse::kInherit) data.reuse = options.reuse;
}

VariableScope::~VariableScope() {
  GraphData& data = Access::data(graph_);
  // Numbering starts again when a scope is entered again, so that its layers can be reused.
  const std::string inner = name_.empty() ? "" : name_ + "/";
  auto& counts = data.variable_scope_counts;
  for (auto entry = counts.lower_bound(inner);
       entry != counts.end() && entry->first.starts_with(inner);) {
    entry = counts.erase(entry);
  }
  data.variable_scope = std::move(outer_name_);
  data.reuse = outer_reuse_;
}

}  // namespace shardloop
