// Variables, their scopes and their collections.

#include "ops/variables.h"

#include <algorithm>
#include <map>
#include <utility>

#include "core/errors.h"
#include "core/shapes.h"
#include "graph/build.h"
#include "graph/eager_link.h"
#include "graph/scopes.h"
#include "ops/call.h"
#include "ops/shared_variables.h"
#include "shardloop/control_flow.h"
#include "shardloop/ops.h"

namespace shardloop {

using graph::Access;
using graph::Edge;
using graph::GraphData;
using graph::Node;
using graph::VariableData;
using ops::VariableKind;

namespace {

std::string join_scopes(std::string_view outer, std::string_view name) {
  return outer.empty() ? std::string(name) : fmt::format("{}/{}", outer, name);
}

// `initial`, with each variable that it reads replaced by that variable's initialised value, so
// that one run can initialise them all. Branches and loops are left as they are.
Value guard_reads(const Value& initial) {
  GraphData& data = Access::data(initial.graph());
  const Edge result = Access::edge(initial);
  std::map<const Node*, Node*> replaced;
  const auto updated = [&](Edge edge) {
    const auto found = replaced.find(edge.node);
    return found == replaced.end() ? edge : Edge{found->second, edge.index};
  };
  const auto is_plain = [](Edge edge) { return edge.node->regions.empty(); };
  for (const Node* node : graph::dependencies({result.node}, is_plain)) {
    if (node->region != nullptr || !node->regions.empty()) continue;
    if (node->def->name == "ReadVariableOp") {
      const Variable variable = ops::variable_of(Access::value(node->inputs[0]));
      if (variable && !ops::cell_of(variable) && node->control_inputs.empty()) {
        replaced[node] = Access::edge(ops::initialized_value(variable)).node;
      }
      continue;
    }
    graph::Edges inputs(node->inputs.size());
    std::ranges::transform(node->inputs, inputs.begin(), updated);
    if (inputs == node->inputs) continue;
    data.context.control_inputs = node->control_inputs;
    replaced[node] = &add_node(data, *node->def, inputs, node->attrs, node->def->name);
    data.context.control_inputs.clear();
  }
  return Access::value(updated(result));
}

Operation add_initializer(const Value& handle, const Value& initial) {
  const bool reference = handle.op().type() == "VariableV2";
  return add_op(handle.graph(), reference ? "Assign" : "AssignVariableOp",
                {handle, guard_reads(initial)}, {}, "Assign");
}

VariableData& add_own(const graph::CallScope& scope, const Value& initial, const Shape& shape,
                      bool trainable, VariableKind kind) {
  const Graph graph = initial.graph();
  const bool reference = kind == VariableKind::kReference;
  const Attrs attrs{{"dtype", initial.dtype()}, {"shape", merge_shapes(shape, initial.shape())}};
  const Value handle =
      add_op(graph, reference ? "VariableV2" : "VarHandleOp", {}, attrs, scope.prefix()).output(0);
  const Operation assign = add_initializer(handle, initial);
  const Operation snapshot =
      add_op(graph, "ReadVariableOp", {handle}, {}, reference ? "read" : "Read/ReadVariableOp");

  GraphData& data = Access::data(graph);
  VariableData& variable = data.variables.emplace_back(VariableData{
      &Access::node(handle.op()), &Access::node(assign), &Access::node(snapshot), trainable});
  data.variables_by_handle.emplace(variable.handle, &variable);
  return variable;
}

VariableData& add_shared(const Graph& graph, const graph::CallScope& scope, const Value& initial,
                         bool trainable) {
  const std::string& prefix = scope.prefix();
  const auto cell = std::make_shared<graph::SharedCell>(
      prefix.substr(0, prefix.size() - 1),
      Access::data(graph).eager->evaluate(Access::edge(initial)), trainable);
  return Access::data(ops::in_graph(graph, cell));
}

// Creates a variable named after `scope`. The caller has moved to the top of the graph.
Variable create(const Graph& graph, const graph::CallScope& scope, const Value& initial,
                const Shape& shape, const VariableOptions& options, VariableKind kind) {
  const Node& source = Access::node(initial.op());
  if (source.region != nullptr) {
    invalid(
        "{}: the initial value, {}, is computed inside a branch, loop or replicated computation; "
        "give an initialiser or a function instead",
        scope.describe(), source.describe());
  }
  if (!shape.is_compatible_with(initial.shape())) {
    invalid("{}: the variable has shape {}, but its initial value has shape {}", scope.describe(),
            shape, initial.shape());
  }
  GraphData& data = Access::data(graph);
  VariableData& variable = data.eager != nullptr
                               ? add_shared(graph, scope, initial, options.trainable)
                               : add_own(scope, initial, shape, options.trainable, kind);
  const auto join = [&](std::string_view collection) {
    std::vector<VariableData*>& members = data.variable_collections[std::string(collection)];
    if (members.empty() || members.back() != &variable) members.push_back(&variable);
  };
  for (const std::string& collection : options.collections) join(collection);
  if (options.trainable) join(kTrainableVariables);
  return Access::variable(variable);
}

VariableKind allowed_kind(const GraphData& graph, VariableKind wanted) {
  const graph::Region* region = graph.context.region;
  return region != nullptr && region->replicas > 0 ? VariableKind::kResource : wanted;
}

Value write(const Variable& variable, std::string_view type, ops::Operands operands,
            const Name& name) {
  operands.insert(operands.begin(), variable);
  const Operation op = ops::call_in(variable.graph(), type, operands, {}, name);
  if (!op.outputs().empty()) return op.output(0);
  const ControlDependencies after(variable.graph(), {op});
  return variable.read(name.where);
}

// `type` is the op for a reference variable.
Value assignment(const Variable& variable, std::string type, const Operand& value,
                 const Name& name) {
  if (ops::kind_of(variable) == VariableKind::kResource) type += "VariableOp";
  return write(variable, type, {value}, name);
}

}  // namespace

namespace ops {

Variable find_shared_variable(const Graph& graph, const std::string& full_name, Reuse reuse,
                              const Shape& shape, std::optional<DType> dtype) {
  const auto& shared = Access::data(graph).shared_variables;
  const auto found = shared.find(full_name);
  if (found == shared.end()) {
    if (reuse != Reuse::kExisting) return {};
    invalid("variable {} does not exist, but its scope is set to reuse existing ones", full_name);
  }
  Variable variable = Access::variable(*found->second);
  const std::string description = found->second->handle->describe();
  if (reuse == Reuse::kInherit) {
    invalid("variable {} already exists; to share it, open a variable scope that reuses",
            description);
  }
  if (!variable.shape().is_compatible_with(shape) || (dtype && dtype != variable.dtype())) {
    invalid("variable {} is {}{}, and cannot be reused as {}{}", description, variable.dtype(),
            variable.shape(), dtype.value_or(variable.dtype()), shape);
  }
  return variable;
}

Variable create_shared_variable(const Graph& graph, const Name& full_name, const Shape& shape,
                                const InitialValue& initial, const VariableOptions& options,
                                VariableKind kind) {
  const NameScope root(graph, "");
  Variable variable = create_variable(
      graph, full_name, shape,
      [&] {
        const NameScope inner(graph, "Initializer");
        return initial();
      },
      options, kind);
  Access::data(graph).shared_variables.emplace(full_name.text, &Access::data(variable));
  return variable;
}

Variable create_variable(const Graph& graph, const Name& name, const Shape& shape,
                         const InitialValue& initial, const VariableOptions& options,
                         VariableKind kind) {
  kind = allowed_kind(Access::data(graph), kind);
  const graph::InRegion top(Access::data(graph), nullptr);
  const graph::CallScope scope(graph, name, "Variable");
  return create(graph, scope, to_value(graph, initial()), shape, options, kind);
}

VariableKind kind_of(const Variable& variable) {
  const bool reference = Access::data(variable).handle->def->name == "VariableV2";
  return reference ? VariableKind::kReference : VariableKind::kResource;
}

Variable variable_of(const Value& handle) {
  const Node* node = Access::edge(handle).node;
  const auto found = node->graph->variables_by_handle.find(node);
  return found == node->graph->variables_by_handle.end() ? Variable()
                                                         : Access::variable(*found->second);
}

Value snapshot(const Variable& variable) {
  return Access::value({Access::data(variable).snapshot, 0});
}

Value current_value(const Value& handle) {
  const graph::BuildContext& context = Access::data(handle.graph()).context;
  const Variable variable = variable_of(handle);
  // As in TensorFlow, the uses of a reference variable share one read, which can be fed.
  if (variable && kind_of(variable) == VariableKind::kReference && context.region == nullptr &&
      context.control_inputs.empty() && context.last_effect == nullptr) {
    return snapshot(variable);
  }
  return add_op(handle.graph(), "ReadVariableOp", {handle}).output(0);
}

Value initial_value(const Variable& variable) {
  return cell_of(variable) != nullptr ? snapshot(variable) : variable.initializer().inputs()[1];
}

Value initialized_value(const Variable& variable) {
  const graph::InRegion top(Access::data(variable.graph()), nullptr);
  return cond(
      variable.is_initialized(), [&] { return variable.read(); },
      [&] { return initial_value(variable); })[0];
}

}  // namespace ops

Operand::Operand(const Variable& variable, Where where) : Operand(variable.handle(), where) {}

Graph Variable::graph() const { return handle().graph(); }
DType Variable::dtype() const { return ops::snapshot(*this).dtype(); }
bool Variable::trainable() const { return Access::data(*this).trainable; }
Value Variable::handle() const { return Access::value({Access::data(*this).handle, 0}); }

const std::string& Variable::name() const {
  const graph::SharedCell* cell = ops::cell_of(*this).get();
  return cell != nullptr ? cell->name : Access::data(*this).handle->name;
}

const Shape& Variable::shape() const {
  return std::get<Shape>(Access::data(*this).handle->attrs.at("shape"));
}

Value Variable::read(const Name& name) const {
  return ops::call("ReadVariableOp", {*this}, {}, name);
}

Value Variable::assign(const Operand& value, const Name& name) const {
  return assignment(*this, "Assign", value, name);
}

Value Variable::assign_add(const Operand& delta, const Name& name) const {
  return assignment(*this, "AssignAdd", delta, name);
}

Value Variable::assign_sub(const Operand& delta, const Name& name) const {
  return assignment(*this, "AssignSub", delta, name);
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
  graph::note_source(Access::data(graph()), value.where());
  const Value initial = ops::to_value(graph(), value, dtype(), "initial_value");
  Access::data(*this).initializer = &Access::node(add_initializer(handle(), initial));
}

Variable get_variable(const Graph& graph, const Name& name, const Shape& shape,
                      const Initializer& initializer, const VariableOptions& options) {
  const GraphData& data = Access::data(graph);
  if (name.text.empty()) invalid("get_variable needs a name");
  const std::string full = join_scopes(data.variable_scope, name.text);
  if (Variable found = ops::find_shared_variable(graph, full, data.reuse, shape, options.dtype)) {
    return found;
  }
  if (!shape.is_static()) invalid("variable {} needs a fully known shape, not {}", full, shape);
  if (!initializer) invalid("variable {} needs an initialiser", full);
  const auto initial = [&] {
    Value value = initializer(graph, shape, options.dtype);
    if (value.dtype() == options.dtype) return value;
    invalid("variable {} is {}, but its initialiser gave {}", full, options.dtype, value.dtype());
  };
  return ops::create_shared_variable(graph, {full, name.where}, shape, initial, options,
                                     VariableKind::kResource);
}

Variable make_variable(const Graph& graph, const Operand& initial, const VariableOptions& options,
                       const Name& name) {
  return ops::create_variable(
      graph, name, Shape::unknown(),
      [&] { return ops::to_value(graph, initial, options.dtype, "initial_value"); }, options,
      VariableKind::kResource);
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
  const std::string_view last = options.reenter ? name.substr(name.rfind('/') + 1) : name;
  if (options.name_scope && !last.empty()) name_scope_.emplace(graph_, last);
  const std::string base = join_scopes(options.reenter ? "" : outer_name_, name);
  name_ = base;
  for (int suffix = 1; options.unique && data.variable_scope_counts.contains(name_); ++suffix) {
    name_ = fmt::format("{}_{}", base, suffix);
  }
  if (options.reenter) outer_counts_ = data.variable_scope_counts;
  ++data.variable_scope_counts[name_];
  data.variable_scope = name_;
  if (options.reenter || options.reuse != Reuse::kInherit) data.reuse = options.reuse;
}

VariableScope::~VariableScope() {
  GraphData& data = Access::data(graph_);
  auto& counts = data.variable_scope_counts;
  if (outer_counts_) {
    counts = std::move(*outer_counts_);
  } else {
    // Numbering starts again when a scope is entered again, so that its layers can be reused.
    const std::string inner = name_ + "/";
    for (auto entry = counts.lower_bound(inner);
         entry != counts.end() && entry->first.starts_with(inner);) {
      entry = counts.erase(entry);
    }
  }
  data.variable_scope = std::move(outer_name_);
  data.reuse = outer_reuse_;
}

}  // namespace shardloop
