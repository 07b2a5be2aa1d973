#include "exchange/model_folder.h"

#include <google/protobuf/io/tokenizer.h>
#include <google/protobuf/text_format.h>

#include <algorithm>
#include <utility>

#include "core/dtypes.h"
#include "core/log.h"
#include "exchange/file_ops.h"
#include "exchange/node_defs.h"
#include "io/messages.h"
#include "io/paths.h"
#include "io/report.h"
#include "io/tensor_proto.h"
#include "ops/variables.h"
#include "proto/meta_graph.pb.h"
#include "runtime/session_access.h"
#include "runtime/workspace.h"
#include "shardloop/file_system.h"
#include "shardloop/hosts.h"
#include "shardloop/lookup.h"
#include "shardloop/ops.h"

namespace shardloop {
namespace exchange {
namespace {

using google::protobuf::TextFormat;
using TensorInfos = google::protobuf::Map<std::string, proto::TensorInfo>;

constexpr const char* kModelFile = "saved_model.pb";
constexpr const char* kModelTextFile = "saved_model.pbtxt";
constexpr const char* kAssetsFolder = "assets";
constexpr int kMaxTextDepth = 100;

void expect_new_or_empty(const std::string& folder) {
  if (!files().stat(folder) || (is_folder(folder) && files().list(folder).empty())) return;
  fail(ErrorCode::kAlreadyExists, "{}: it exists and is not empty; export to another folder",
       folder);
}

bool parse_model_text(const std::string& text, proto::SavedModel& model) {
  struct Quiet final : google::protobuf::io::ErrorCollector {
    void AddError(int /*line*/, int /*column*/, const std::string& /*message*/) override {}
  } quiet;
  TextFormat::Parser parser;
  parser.RecordErrorsTo(&quiet);
  parser.AllowUnknownField(true);
  parser.SetRecursionLimit(kMaxTextDepth);
  return parser.ParseFromString(text, &model);
}

std::vector<proto::AssetFileDef> assets_of(const proto::MetaGraphDef& meta) {
  std::vector<proto::AssetFileDef> assets(meta.asset_file_def().begin(),
                                          meta.asset_file_def().end());
  const auto older = meta.collection_def().find("saved_model_assets");
  if (!assets.empty() || older == meta.collection_def().end()) return assets;
  for (const proto::PackedMessage& packed : older->second.any_list().value()) {
    if (!io::parse_message(packed.value(), assets.emplace_back())) {
      fail(ErrorCode::kDataLoss, "the list of assets is damaged");
    }
  }
  return assets;
}

Tags tags_of(const proto::MetaGraphDef& meta) {
  return {meta.meta_info_def().tags().begin(), meta.meta_info_def().tags().end()};
}

const proto::MetaGraphDef& graph_with_tags(const proto::SavedModel& model, const Tags& tags) {
  std::string others;
  for (const proto::MetaGraphDef& meta : model.meta_graphs()) {
    if (tags_of(meta) == tags) return meta;
    others += fmt::format(" [{}]", listed(tags_of(meta)));
  }
  fail(ErrorCode::kNotFound, "no graph has the tags [{}]; there are{}", listed(tags),
       others.empty() ? " none" : others);
}

std::map<std::string, Value> values_of(const TensorInfos& infos, const ReadGraph& nodes) {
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
                     TensorInfos& infos) {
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

void report_tensors(const std::string& side, const TensorInfos& infos,
                    std::vector<io::Report::Row>& rows) {
  const auto first = std::ssize(rows);
  for (const auto& [key, info] : infos) {
    const std::optional<DType> dtype = dtype_of_number(info.dtype() % 100);  // Less a reference.
    rows.push_back({side, io::printable(key), dtype ? std::string(to_string(*dtype)) : "-",
                    to_string(io::from_proto(info.tensor_shape())),
                    info.has_coo_sparse() ? "(sparse)" : io::printable(info.name())});
  }
  std::sort(rows.begin() + first, rows.end());
}

// Adds the ops that list the entries of the changeable tables, and runs them.
std::vector<KeyedTensor> table_entries(Session& session, const SavedState& saved,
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

}  // namespace

std::string variables_prefix(const std::string& folder) {
  return io::join_path(folder, "variables/variables");
}

ModelWriter::ModelWriter(const std::string& folder)
    : destination_(folder.substr(0, folder.find_last_not_of('/') + 1)),
      folder_(io::temporary_name(destination_)),
      model_(std::make_unique<proto::SavedModel>()) {
  if (destination_.empty()) invalid("a model cannot be written to '{}'", folder);
  expect_new_or_empty(destination_);
  model_->set_saved_model_schema_version(1);
}

ModelWriter::~ModelWriter() {
  try {
    if (folder_ != destination_ && is_folder(folder_)) files().remove_tree(folder_);
  } catch (const Error& error) {
    log_warning("An unfinished export was left behind: {}", error.what());
  }
}

const std::string& ModelWriter::folder() {
  files().make_folders(folder_);
  return folder_;
}

std::string ModelWriter::add_asset(const std::string& path) {
  if (const auto known = asset_names_.find(path); known != asset_names_.end()) return known->second;
  const std::string assets = io::join_path(folder(), kAssetsFolder);
  std::string name = io::name_of(path);
  for (int n = 1; !name.empty() && files().stat(io::join_path(assets, name)); ++n) {
    name = fmt::format("{}_{}", io::name_of(path), n);
  }
  files().make_folders(assets);
  copy_file(path, io::join_path(assets, name));
  return asset_names_[path] = name;
}

void ModelWriter::add(const Graph& graph, std::string_view rest, const SavedState& saved,
                      const std::vector<Value>& assets, GraphWriteOptions options) {
  proto::MetaGraphDef meta;
  parse_meta_graph(rest, meta);
  for (const Value& asset : assets) {
    if (asset.op().type() != "Const" || asset.dtype() != DType::kString ||
        asset.shape().elements() != 1) {
      invalid("the path of an asset must be a constant string, which {} is not", asset.name());
    }
    options.needed.push_back(&graph::Access::node(asset.op()));
  }
  write_meta_graph(graph, saved, options, meta);
  for (const Value& asset : assets) {
    proto::AssetFileDef& def = *meta.add_asset_file_def();
    def.mutable_tensor_info()->set_name(asset.name());
    def.set_filename(
        add_asset(std::get<Tensor>(asset.op().attrs().at("value")).item<std::string>()));
  }
  *model_->add_meta_graphs() = std::move(meta);
}

std::string ModelWriter::publish(bool as_text) {
  std::string contents;
  if (as_text) {
    TextFormat::PrintToString(*model_, &contents);
  } else {
    contents = io::serialize_message(*model_);
  }
  const char* name = as_text ? kModelTextFile : kModelFile;
  replace_file(io::join_path(folder(), name), contents);
  if (folder_ != destination_) {
    expect_new_or_empty(destination_);
    files().rename(folder_, destination_);
    folder_ = destination_;
    files().sync_folder(io::folder_of(destination_));
  }
  return io::join_path(destination_, name);
}

void read_model_file(const std::string& folder, proto::SavedModel& model) {
  if (!is_saved_model(folder)) {
    fail(ErrorCode::kNotFound, "SavedModel file does not exist at: {}/{{{}|{}}}", folder,
         kModelTextFile, kModelFile);
  }
  const bool binary = files().stat(io::join_path(folder, kModelFile)).has_value();
  const std::string path = io::join_path(folder, binary ? kModelFile : kModelTextFile);
  const bool small = files().stat(path).value_or(FileInfo()).size <= kMaxRecordBytes;
  if (!small || !(binary ? io::parse_message(read_file(path), model)
                         : parse_model_text(read_file(path), model))) {
    fail(ErrorCode::kDataLoss, "Cannot parse file {}: it is damaged, or is no SavedModel", path);
  }
}

std::string model_file_bytes(const std::string& folder) {
  proto::SavedModel model;
  read_model_file(folder, model);
  return io::serialize_message(model);
}

ReadModel read_model(const Graph& graph, const proto::MetaGraphDef& meta, const std::string& folder,
                     GraphReadOptions options) {
  ReadModel model{graph};
  for (const proto::AssetFileDef& asset : assets_of(meta)) {
    if (!stays_inside(asset.filename())) {
      fail(ErrorCode::kPermissionDenied, "the asset {} is outside the model's folder",
           asset.filename());
    }
    const std::string path = io::join_path(io::join_path(folder, kAssetsFolder), asset.filename());
    model.assets[asset.filename()] = path;
    options.paths[std::string(node_name_of(asset.tensor_info().name()))] = path;
  }
  std::vector<std::string> setup{meta.saver_def().restore_op_name(), init_op_of(meta)};
  if (!setup[0].empty()) {
    options.paths[std::string(node_name_of(meta.saver_def().filename_tensor_name()))] =
        variables_prefix(folder);
  }
  std::erase(setup, "");
  options.needed = entry_points_of(meta);
  options.needed.insert(options.needed.end(), setup.begin(), setup.end());
  model.nodes = read_meta_graph(graph, meta, options);
  for (const std::string& name : setup) model.setup.push_back(model.nodes.operation(name));
  return model;
}

ReadModel read_model(const Graph& graph, std::string_view meta, const std::string& folder,
                     const GraphReadOptions& options) {
  proto::MetaGraphDef parsed;
  parse_meta_graph(meta, parsed);
  return read_model(graph, parsed, folder, options);
}

void report_model(const std::string& folder, const io::Report& report) {
  proto::SavedModel model;
  read_model_file(folder, model);
  report.line(fmt::format("{}: a SavedModel with {}", folder,
                          io::counted(model.meta_graphs_size(), "graph")));
  for (const proto::MetaGraphDef& meta : model.meta_graphs()) {
    report.line("");
    report.line("tags " + io::printable(listed(tags_of(meta))));
    std::map<std::string, const proto::SignatureDef*> sorted;
    for (const auto& entry : meta.signature_def()) sorted[entry.first] = &entry.second;
    sorted.erase(kInitSignature);
    for (const auto& [name, signature] : sorted) {
      report.line(fmt::format("signature {} ({})", io::printable(name),
                              io::printable(signature->method_name())));
      std::vector<io::Report::Row> rows;
      report_tensors("input", signature->inputs(), rows);
      report_tensors("output", signature->outputs(), rows);
      report.table({"", "key", "type", "shape", "tensor"}, std::move(rows));
    }
    for (const proto::AssetFileDef& asset : assets_of(meta)) {
      report.line("asset " + io::printable(asset.filename()));
    }
  }
}

}  // namespace exchange

bool is_saved_model(const std::string& folder) {
  return is_folder(folder) && (files().stat(io::join_path(folder, exchange::kModelFile)) ||
                               files().stat(io::join_path(folder, exchange::kModelTextFile)));
}

SavedModel load_saved_model(const std::string& folder, const LoadOptions& options) {
  try {
    if (folder.empty()) invalid("a model's folder needs a name");
    if (options.confined) exchange::expect_self_contained(folder);
    proto::SavedModel file;
    exchange::read_model_file(folder, file);
    const proto::MetaGraphDef& meta = exchange::graph_with_tags(file, options.tags);
    const exchange::ReadModel read =
        exchange::read_model(Graph(), meta, folder,
                             {.others = exchange::OtherNodes::kLeftOut,
                              .confinement = options.confined ? folder : "",
                              .stop = options.stop});
    SavedModel model{read.graph, Session(read.graph, options.session), {}, read.assets};
    for (const auto& [name, def] : meta.signature_def()) {
      if (name == exchange::kInitSignature || name == "__saved_model_train_op") continue;
      model.signatures[name] = {exchange::values_of(def.inputs(), read.nodes),
                                exchange::values_of(def.outputs(), read.nodes), def.method_name()};
    }
    for (const Operation& op : read.setup) model.session.run(op, {}, {.stop = options.stop});
    return model;
  } catch (const Error& error) {
    io::throw_at_path(error, folder);
  }
}

namespace {

void write_model_of_session(const std::string& folder, Session& session,
                            const Signatures& signatures, const WriteOptions& options) {
  exchange::ModelWriter writer(folder);
  const Graph graph = runtime::SessionAccess::workspace(session)->graph();
  proto::MetaGraphDef meta;
  for (const std::string& tag : options.tags) meta.mutable_meta_info_def()->add_tags(tag);
  for (const auto& [name, signature] : signatures) {
    proto::SignatureDef& def = (*meta.mutable_signature_def())[name];
    exchange::describe_values(signature.inputs, graph, *def.mutable_inputs());
    exchange::describe_values(signature.outputs, graph, *def.mutable_outputs());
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
               .extra = exchange::table_entries(session, saved, {.stop = options.stop}),
               .stop = options.stop});
  }
  writer.publish();
}

}  // namespace

void write_saved_model(const std::string& folder, Session& session, const Signatures& signatures,
                       const WriteOptions& options) {
  on_first_host([&] { write_model_of_session(folder, session, signatures, options); },
                options.stop);
}

}  // namespace shardloop
