#pragma once

// The steps of writing and loading a SavedModel, which Python takes one at a time.

#include <map>
#include <memory>
#include <stop_token>
#include <string>
#include <string_view>
#include <vector>

#include "exchange/meta_graph.h"
#include "shardloop/saved_model.h"

namespace shardloop::proto {
class SavedModel;
}  // namespace shardloop::proto

namespace shardloop::io {
class Report;
}  // namespace shardloop::io

namespace shardloop::exchange {

/// The prefix of the checkpoint in a model's folder.
std::string variables_prefix(const std::string& folder);

Tags tags_of(const proto::MetaGraphDef& meta);

/// Builds a model in a temporary folder beside its own, which goes unless it is published.
class ModelWriter {
 public:
  /// Throws AlreadyExistsError unless `folder` is new or empty.
  explicit ModelWriter(const std::string& folder);
  ~ModelWriter();
  ModelWriter(const ModelWriter&) = delete;
  ModelWriter& operator=(const ModelWriter&) = delete;

  /// Where the caller writes the variables, and any other files.
  const std::string& folder();

  /// `rest` is a MetaGraphDef without its graph. `assets` are constants that hold paths, whose
  /// files are copied.
  void add(const Graph& graph, std::string_view rest, const SavedState& saved,
           const std::vector<Value>& assets, GraphWriteOptions options = {});

  /// Gives the path of the model's file. Another call replaces that.
  std::string publish(bool as_text = false);

 private:
  std::string add_asset(const std::string& path);

  std::string destination_;
  std::string folder_;
  std::unique_ptr<proto::SavedModel> model_;
  std::map<std::string, std::string> asset_names_;
};

/// Throws NotFoundError or DataLossError.
void read_model_file(const std::string& folder, proto::SavedModel& model);
/// The same, serialised.
std::string model_file_bytes(const std::string& folder);

/// One graph of a model, added to a graph of ours.
struct ReadModel {
  Graph graph;
  ReadGraph nodes;
  std::map<std::string, std::string> assets;
  /// To be run in this order.
  std::vector<Operation> setup;
};

/// It adds what is needed and the model's paths to `options`.
ReadModel read_model(const Graph& graph, const proto::MetaGraphDef& meta, const std::string& folder,
                     GraphReadOptions options);
ReadModel read_model(const Graph& graph, std::string_view meta, const std::string& folder,
                     const GraphReadOptions& options);

/// Shows the tags and signatures of each graph.
void report_model(const std::string& folder, const io::Report& report);

}  // namespace shardloop::exchange
