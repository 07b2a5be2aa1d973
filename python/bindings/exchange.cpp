// Graphs and SavedModels, to and from files. Messages cross as bytes.

#include <nanobind/stl/map.h>

#include <map>
#include <string>
#include <vector>

#include "bindings.h"
#include "bytes.h"
#include "exchange/batch_function.h"
#include "exchange/model_folder.h"
#include "exchange/op_signatures.h"
#include "keyed_variables.h"
#include "session.h"

namespace shardloop::python {
namespace {

using exchange::ModelWriter;
using exchange::ReadModel;
using NamedValues = std::map<std::string, Value>;

// Its errors are those of building a graph.
template <class Work>
auto as_builder(const Work& work) {
  try {
    return work();
  } catch (const Error& error) {
    raise_build_error(error);
  }
}

nb::tuple restored_state(const ReadModel& model, const std::string& restore_op) {
  const exchange::SavedState saved = exchange::restored_by(model.nodes.operation(restore_op));
  nb::list parts;
  for (const KeyedVariable& keyed : saved.variables) {
    parts.append(keyed.part ? nb::make_tuple(keyed.key, keyed.variable, keyed.part->whole.dims(),
                                             keyed.part->offset)
                            : nb::make_tuple(keyed.key, keyed.variable));
  }
  return nb::make_tuple(parts, saved.tables);
}

void define_graph_writing(nb::module_& module) {
  module.def("graph_def", [](const Graph& graph, bool add_shapes, bool lean) {
    return to_bytes(exchange::graph_def_bytes(graph, {.lean = lean, .add_shapes = add_shapes}));
  });
  module.def("node_view",
             [](const Operation& op) { return to_bytes(exchange::node_view_bytes(op)); });
  module.def("graph_def_text", [](const Graph& graph) {
    return to_bytes(exchange::graph_def_text(graph, {.lean = true}));
  });
  module.def("meta_graph_def", [](const Graph& graph, const nb::bytes& rest, const nb::list& parts,
                                  const NamedValues& tables, bool lean) {
    const exchange::SavedState saved{keyed_variables_of(parts), tables};
    return to_bytes(as_builder(
        [&] { return exchange::meta_graph_bytes(graph, view_of(rest), saved, {.lean = lean}); }));
  });
  module.def("variable_def", [](const nb::list& part) {
    return to_bytes(exchange::describe_variable(keyed_variables_of(part).at(0)));
  });
  module.def("op_signatures", [] {
    nb::list rows;
    for (const exchange::SignatureRow& row : exchange::signature_rows()) {
      rows.append(nb::make_tuple(row.types, row.inputs, row.outputs));
    }
    return rows;
  });
  nb::class_<ModelWriter>(module, "ModelWriter")
      .def(nb::init<const std::string&>())
      .def("folder", &ModelWriter::folder)
      .def("add",
           [](ModelWriter& writer, const Graph& graph, const nb::bytes& rest, const nb::list& parts,
              const NamedValues& tables, const std::vector<Value>& assets) {
             const exchange::SavedState saved{keyed_variables_of(parts), tables};
             as_builder([&] {
               const WithoutGil released;
               writer.add(graph, view_of(rest), saved, assets);
             });
           })
      .def("publish", &ModelWriter::publish, nb::call_guard<WithoutGil>());
}

void define_graph_reading(nb::module_& module) {
  nb::class_<ReadModel>(module, "ReadModel")
      .def("contains",
           [](const ReadModel& model, std::string_view name) { return model.nodes.contains(name); })
      .def("element",
           [](const ReadModel& model, std::string_view name) {
             return as_builder([&] {
               const bool is_tensor = name.find(':') != std::string_view::npos;
               return is_tensor ? to_python(model.nodes.value(name))
                                : to_python(model.nodes.operation(name));
             });
           })
      .def("setup", [](const ReadModel& model) { return model.setup; })
      .def("restored", restored_state);
  def_builder(
      module, "read_meta_graph",
      [](const Graph& graph, const nb::bytes& meta, const std::string& prefix,
         const NamedValues& inputs, bool whole) {
        using enum exchange::OtherNodes;
        const exchange::GraphReadOptions options{
            .prefix = prefix, .others = whole ? kNeeded : kNeededButForGradients, .inputs = inputs};
        return ReadModel{graph, exchange::read_meta_graph(graph, view_of(meta), options)};
      });
  def_builder(
      module, "read_model",
      [](const Graph& graph, const nb::bytes& meta, const std::string& folder,
         const std::string& prefix, const NamedValues& inputs) {
        return exchange::read_model(
            graph, view_of(meta), folder,
            {.prefix = prefix, .others = exchange::OtherNodes::kIfPossible, .inputs = inputs});
      });
  module.def("model_file", [](const std::string& folder) {
    std::string bytes;
    block([&](const std::stop_token&) { bytes = exchange::model_file_bytes(folder); });
    return to_bytes(bytes);
  });
  module.def("is_saved_model", is_saved_model, nb::call_guard<WithoutGil>());
}

void bind_exchange(nb::module_& module) {
  define_graph_writing(module);
  define_graph_reading(module);
  def_builder(module, "batch_function",
              [](const Graph& graph, const Computation& computation,
                 const std::vector<Value>& inputs, std::int64_t threads, std::int64_t rows,
                 std::int64_t micros, const Dims& allowed, std::int64_t waiting) {
                graph::Node& node = exchange::add_batch_function(
                    graph, graph::Access::edges(inputs), computation,
                    {threads, rows, micros, allowed, waiting}, "BatchFunction");
                return graph::Access::operation(node).outputs();
              });
}

const Area kExchangeArea(bind_exchange);

}  // namespace
}  // namespace shardloop::python
