#include "exchange/model_folder.h"

#include <algorithm>
#include <utility>

#include "core/dtypes.h"
#include "core/log.h"
#include "exchange/confinement.h"
#include "exchange/node_defs.h"
#include "io/messages.h"
#include "io/paths.h"
#include "io/report.h"
#include "io/tensor_proto.h"
#include "proto/meta_graph.pb.h"
#include "shardloop/file_system.h"
#include "shardloop/records.h"

namespace shardloop {
namespace exchange {
namespace {

using TensorInfos = google::protobuf::Map<std::string, proto::TensorInfo>;

constexpr const char* kModelFile = "saved_model.pb";
constexpr const char* kModelTextFile = "saved_model.pbtxt";
constexpr const char* kAssetsFolder = "assets";

void expect_new_or_empty(const std::string& folder) {
  if (!files().stat(folder) || (is_folder(folder) && files().list(folder).empty())) return;
  fail(ErrorCode::kAlreadyExists, "{}: it exists and is not empty; export to another folder",
       folder);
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

}  // namespace

std::string variables_prefix(const std::string& folder) {
  return io::join_path(folder, "variables/variables");
}

Tags tags_of(const proto::MetaGraphDef& meta) {
  return {meta.meta_info_def().tags().begin(), meta.meta_info_def().tags().end()};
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
  const std::string contents = as_text ? io::message_text(*model_) : io::serialize_message(*model_);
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
  const auto damaged = [&](std::string_view fault) {
    fail(ErrorCode::kDataLoss, "Cannot parse file {}: {}", path, fault);
  };
  if (files().stat(path).value_or(FileInfo()).size > kMaxRecordBytes) damaged("it exceeds 2 GiB");
  if (binary) {
    if (!io::parse_message(read_file(path), model)) damaged("it is damaged, or is no SavedModel");
  } else if (const auto fault = io::merge_message_text(read_file(path), model, true)) {
    damaged(*fault);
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

}  // namespace shardloop
