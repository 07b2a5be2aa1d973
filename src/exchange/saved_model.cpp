#include "shardloop/saved_model.h"

#include "exchange/confinement.h"
#include "exchange/model_folder.h"
#include "exchange/node_defs.h"
#include "io/messages.h"
#include "io/paths.h"
#include "io/tensor_proto.h"
#include "ops/variables.h"
#include "proto/meta_graph.pb.h"
#include "runtime/session_access.h"
#include "runtime/workspace.h"
#include "shardloop/hosts.h"
#include "shardloop/lookup.h"
#include "shardloop/ops.h"

namespace shardloop {
namespace {

using TensorInfoMap = google::protobuf::Map<std::string, proto::TensorInfo>;

const proto::MetaGraphDef& graph_with_tags(const proto::SavedModel& model, const Tags& tags) {
  std::string others;
  for (const proto::MetaGraphDef& meta : model.meta_graphs()) {
    if (exchange::tags_of(meta) == tags) return meta;
    others += fmt::format(" [{}]", exchange::listed(exchange::tags_of(meta)));
  }
  fail(ErrorCode::kNotFound, "no graph has the tags [{}]; there are{}", exchange::listed(tags),
       others.empty() ? " none" : others);
}

std::map<std::string, Value> signature_values(const TensorInfoMap& infos,
                                              const exchange::ReadGraph& nodes) {
  std::map<std::string, Value> values;
  for (const auto& [key, info] : infos) {
    if (info.has_coo_sparse()) {
      values[key + "/indices"] = nodes.value(info.coo_sparse().indices_tensor_name());
      values[key + "/values"] = nodes.value(info.coo_sparse().values_tensor_name());
      values[key + "/dense_shape"] = nodes.value(info.coo_sparse().dense_shape_tensor_name());
      continue;
    }
    if (info.name().empty()) {
      fail(ErrorCode::kUnimplemented, "'{}' of a signature is neither dense nor sparse", key);
    }
    // An op, such as a metric's update, is no value.
    if (info.dtype() == proto::DT_INVALID && info.name().find(':') == std::string::npos) continue;
    const Value value = nodes.value(info.name());
    values[key] = value.dtype() == DType::kResource ? ops::current_value(value) : value;
  }
  return values;
}

void describe_values(const std::map<std::string, Value>& values, const Graph& graph,
                     TensorInfoMap& infos) {
  for (const auto& [key, given] : values) {
    if (given.graph() != graph) invalid("'{}' is not in the session's graph", key);
    if (graph::Access::node(given.op()).region != nullptr) {
      invalid("'{}' is inside a branch, loop or replicated computation", key);
    }
    const Variable variable = ops::variable_of(given);
    const Value value = variable ? ops::snapshot(variable) : given;
    proto::TensorInfo& info = infos[key];
    info.set_name(value.name());
    info.set_dtype(static_cast<proto::DataType>(value.dtype()));
    io::to_proto(value.shape(), *info.mutable_tensor_shape());
  }
}

// Adds the ops that list the entries of the changeable tables, and runs them.
std::vector<KeyedTensor> table_entries(Session& session, const exchange::SavedState& saved,
                                       const RunOptions& run) {
  std::vector<KeyedTensor> entries;
  for (const auto& [key, table] : saved.tables) {
    const Attrs attrs = table.op().attrs();
    const Operation list =
        add_op(table.graph(), "LookupTableExportV2", {table},
               {{"Tkeys", attrs.at("key_dtype")}, {"Tvalues", attrs.at("value_dtype")}});
    const std::vector<Tensor> both = session.run(list.outputs(), {}, run);
    entries.insert(entries.end(), {{key + "-keys", both[0]}, {key + "-values", both[1]}});
  }
  return entries;
}

void write_model_of_session(const std::string& folder, Session& session,
                            const Signatures& signatures, const WriteOptions& options) {
  exchange::ModelWriter writer(folder);
  const Graph graph = runtime::SessionAccess::workspace(session)->graph();
  proto::MetaGraphDef meta;
  for (const std::string& tag : options.tags) meta.mutable_meta_info_def()->add_tags(tag);
  for (const auto& [name, signature] : signatures) {
    proto::SignatureDef& def = (*meta.mutable_signature_def())[name];
    describe_values(signature.inputs, graph, *def.mutable_inputs());
    describe_values(signature.outputs, graph, *def.mutable_outputs());
    def.set_method_name(signature.method);
  }

  auto& collections = *meta.mutable_collection_def();
  exchange::SavedState saved{keyed_by_name(variables(graph))};
  exchange::GraphWriteOptions chosen{.only = std::vector<graph::Node*>()};
  for (const KeyedVariable& keyed : saved.variables) {
    const graph::VariableData& data = graph::Access::data(keyed.variable);
    chosen.only->insert(chosen.only->end(), {data.snapshot, data.initializer});
    collections[std::string(kGlobalVariables)].mutable_bytes_list()->add_value(
        exchange::describe_variable(keyed));
  }
  bool has_fixed_tables = false;
  for (const Operation& op : graph.operations()) {
    has_fixed_tables = has_fixed_tables || op.type() == "HashTableV2";
    if (op.type().starts_with("MutableHashTable")) saved.tables[op.name()] = op.output(0);
  }
  if (has_fixed_tables) {
    collections[exchange::kMainOpKey].mutable_node_list()->add_value(
        tables_initializer(graph).name());
  }

  writer.add(graph, io::serialize_message(meta), saved, graph.collection("asset_filepaths"),
             chosen);
  if (!saved.variables.empty() || !saved.tables.empty()) {
    Saver(saved.variables)
        .save(session, exchange::variables_prefix(writer.folder()),
              {.state_file = "",
               .extra = table_entries(session, saved, {.stop = options.stop}),
               .stop = options.stop});
  }
  writer.publish();
}

}  // namespace

SavedModel load_saved_model(const std::string& folder, const LoadOptions& options) {
  try {
    if (folder.empty()) invalid("a model's folder needs a name");
    if (options.confined) exchange::expect_self_contained(folder);
    proto::SavedModel file;
    exchange::read_model_file(folder, file);
    const proto::MetaGraphDef& meta = graph_with_tags(file, options.tags);
    const exchange::ReadModel read =
        exchange::read_model(Graph(), meta, folder,
                             {.others = exchange::OtherNodes::kLeftOut,
                              .confinement = options.confined ? folder : "",
                              .stop = options.stop});
    SavedModel model{read.graph, Session(read.graph, options.session), {}, read.assets};
    for (const auto& [name, def] : meta.signature_def()) {
      if (name == exchange::kInitSignature || name == "__saved_model_train_op") continue;
      model.signatures[name] = {signature_values(def.inputs(), read.nodes),
                                signature_values(def.outputs(), read.nodes), def.method_name()};
    }
    for (const Operation& op : read.setup) model.session.run(op, {}, {.stop = options.stop});
    return model;
  } catch (const Error& error) {
    io::throw_at_path(error, folder);
  }
}

void write_saved_model(const std::string& folder, Session& session, const Signatures& signatures,
                       const WriteOptions& options) {
  on_first_host([&] { write_model_of_session(folder, session, signatures, options); },
                options.stop);
}

}  // namespace shardloop
