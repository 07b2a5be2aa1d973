// Graphs, their ops and their scopes. Every op is added through `add_op`.

#include <algorithm>
#include <variant>

#include "bindings.h"
#include "core/errors.h"
#include "eager.h"
#include "graph/build.h"
#include "graph/resources.h"
#include "graph/scopes.h"
#include "ops/table.h"
#include "shardloop/ops.h"

namespace shardloop::python {
namespace {

using graph::Access;

// Converts `object` to the type that the op's definition gives the attribute.
template <class T>
T attribute(nb::handle object) {
  if constexpr (std::same_as<T, bool>) {
    return static_cast<bool>(nb::bool_(object));
  } else if constexpr (OneOf<T, std::vector<DType>, std::vector<Shape>, Dims,
                             std::vector<std::string>, std::vector<double>>) {
    T items;
    for (const nb::handle item : object) items.push_back(attribute<typename T::value_type>(item));
    return items;
  } else if constexpr (std::same_as<T, std::string>) {
    if (!nb::isinstance<nb::bytes>(object)) return from_python<T>(object);
    const auto bytes = nb::borrow<nb::bytes>(object);
    return {bytes.c_str(), bytes.size()};
  } else {
    return from_python<T>(object);
  }
}

Operation add_python_op(const Graph& graph, const std::string& type,
                        const std::vector<Value>& inputs, const nb::dict& given, const Name& name) {
  return add_op(graph, type, inputs, to_attrs(ops::find_op(type), given), name);
}

nb::list signature(std::string_view type) {
  nb::list inputs;
  for (const graph::InputDef& input : ops::find_op(type).inputs) {
    const DType index = input.types.contains(DType::kInt32) ? DType::kInt32 : DType::kInt64;
    const bool counts = input.types.contains(index) && !input.types.contains(DType::kFloat32);
    inputs.append(nb::make_tuple(input.name, input.shared, input.list, is_state(input.role),
                                 counts ? to_python(index) : nb::none()));
  }
  return inputs;
}

nb::dict attributes(const Operation& op) {
  nb::dict attrs;
  for (const auto& [key, attr] : op.attrs()) {
    attrs[key.c_str()] = std::visit(
        []<class T>(const T& value) -> nb::object {
          if constexpr (std::same_as<T, std::string>) {
            return nb::bytes(value.data(), value.size());
          } else if constexpr (std::same_as<T, std::vector<std::string>>) {
            nb::list list;
            for (const std::string& text : value) list.append(nb::bytes(text.data(), text.size()));
            return list;
          } else {
            return nb::cast(value);
          }
        },
        attr);
  }
  return attrs;
}

std::vector<DType> output_dtypes(const Operation& op) {
  std::vector<DType> dtypes;
  for (const Value& output : op.outputs()) dtypes.push_back(output.dtype());
  return dtypes;
}

std::vector<Operation> operations_from(const Graph& graph, std::size_t first) {
  std::vector<Operation> found;
  auto& nodes = Access::data(graph).nodes;
  for (std::size_t id = first; id < nodes.size(); ++id)
    found.push_back(Access::operation(nodes[id]));
  return found;
}

Operation find_operation(const Graph& graph, std::string_view name) {
  try {
    return graph.operation(name);
  } catch (const NotFoundError&) {
    return {};
  }
}

std::vector<Operation> consumers(const Value& value) {
  const graph::Edge edge = Access::edge(value);
  std::vector<Operation> found;
  for (graph::Node& node : edge.node->graph->nodes) {
    for (const graph::Edge input : node.inputs) {
      if (input == edge) found.push_back(Access::operation(node));
    }
  }
  return found;
}

void define_ops(nb::module_& module) {
  def_builder(module, "add_op", add_python_op);
  def_builder(module, "placeholder", placeholder);
  module.def("op_types", [] {
    std::vector<std::string_view> names;
    for (const graph::OpDef& def : ops::op_table()) names.push_back(def.name);
    return names;
  });
  module.def("signature", signature);
  module.def("attributes", attributes);
  module.def("output_dtypes", output_dtypes);
  module.def("consumers", consumers);
  module.def("inputs", [](const Operation& op) { return op.inputs(); });
  module.def("control_inputs", [](const Operation& op) { return op.control_inputs(); });
  module.def("is_inside", [](const Operation& op) { return Access::node(op).region != nullptr; });
  module.def("shape", [](const Value& value) { return value.shape(); });
  module.def("known_ints", [](const Value& value) { return Access::edge(value).info().ints; });
  def_builder(module, "refine_shape", [](const Graph&, const Value& value, const Shape& shape) {
    graph::refine_shape(Access::edge(value), shape);
  });
}

void define_graphs(nb::module_& module) {
  module.def("operation_count",
             [](const Graph& graph) { return Access::data(graph).nodes.size(); });
  module.def("operations_from", operations_from);
  module.def("find_operation", find_operation);
  module.def("set_seed", [](const Graph& graph, std::optional<std::int64_t> seed) {
    Access::data(graph).seed = seed;
  });
  module.def("seed", [](const Graph& graph) { return Access::data(graph).seed; });
  module.def("set_finalized",
             [](const Graph& graph, bool finalized) { Access::data(graph).finalized = finalized; });
  module.def("finalized", [](const Graph& graph) { return Access::data(graph).finalized; });
  module.def("collected_values",
             [](const Graph& graph, std::string_view key) { return graph.collection(key); });
  module.def("collection_keys", [](const Graph& graph) {
    std::vector<std::string> keys;
    for (const auto& entry : Access::data(graph).collections) keys.push_back(entry.first);
    for (const auto& entry : Access::data(graph).variable_collections) keys.push_back(entry.first);
    return keys;
  });
}

void define_scopes(nb::module_& module) {
  def_builder(module, "name_scope", [](const Graph& graph, const Name& name) {
    return Scope::open<NameScope>(graph, graph, name.text);
  });
  module.def("name_prefix",
             [](const Graph& graph) { return Access::data(graph).context.name_prefix; });
  def_builder(module, "unique_name", [](const Graph& graph, const Name& name, bool reserve) {
    graph::GraphData& data = Access::data(graph);
    if (reserve) return graph::unique_name(data, name.text);
    auto counts = data.name_counts;
    std::string unique = graph::unique_name(data, name.text);
    data.name_counts = std::move(counts);
    return unique;
  });
  def_builder(module, "control_dependencies",
              [](const Graph& graph, const std::vector<Operation>& before) {
                return Scope::open<ControlDependencies>(graph, graph, before);
              });
  module.def("without_control_dependencies", [](const Graph& graph) {
    return Scope::open<graph::WithoutControlDependencies>(graph, Access::data(graph));
  });
  module.def("at_top", [](const Graph& graph) {
    return Scope::open<graph::InRegion>(graph, Access::data(graph), nullptr);
  });
  module.def("in_program_order", [](const Graph& graph) {
    return Scope::open<graph::InProgramOrder>(graph, Access::data(graph));
  });
  // None at the top of the graph, and 0 in a branch or loop on the host.
  module.def("region_replicas", [](const Graph& graph) {
    const graph::Region* region = Access::data(graph).context.region;
    return region != nullptr ? std::optional(region->replicas) : std::nullopt;
  });
  module.def("last_effect", [](const Graph& graph) {
    graph::Node* node = Access::data(graph).context.last_effect;
    return node != nullptr ? Access::operation(*node) : Operation();
  });
}

void bind_graph(nb::module_& module) {
  define_ops(module);
  define_graphs(module);
  define_scopes(module);
}

const Area kGraphArea(bind_graph);

}  // namespace

Attrs to_attrs(const graph::OpDef& def, const nb::dict& given) {
  Attrs attrs;
  for (const auto [key, object] : given) {
    const auto text = nb::cast<std::string_view>(key);
    const auto found = std::ranges::find(def.attrs, text, &graph::AttrDef::name);
    if (found == def.attrs.end()) invalid("{} has no attribute '{}'", def.name, text);
    const nb::handle value = object;
    attrs.emplace(text, std::visit([&]<class T>(const T&) -> Attr { return attribute<T>(value); },
                                   found->value));
  }
  return attrs;
}

}  // namespace shardloop::python
