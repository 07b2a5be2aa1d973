#pragma once

// SavedModels: a folder with one or more graphs, told apart by tags, and one set of variables.
//
//     write_saved_model("models/1", session, {{"serving_default", {{{"x", x}}, {{"y", y}}}}});
//
//     SavedModel model = load_saved_model("models/1");
//     const Signature& call = model.signatures.at("serving_default");
//     Tensor y = model.session.eval(call.outputs.at("y"), {{call.inputs.at("x"), batch}});

#include <map>
#include <set>
#include <stop_token>
#include <string>

#include "shardloop/graph.h"
#include "shardloop/session.h"

namespace shardloop {

inline constexpr const char* kServingTag = "serve";
inline constexpr const char* kDefaultSignature = "serving_default";
inline constexpr const char* kPredictMethod = "tensorflow/serving/predict";
/// These two take serialised Examples as "inputs". The first gives "classes", "scores" or both,
/// and the second gives "outputs".
inline constexpr const char* kClassifyMethod = "tensorflow/serving/classify";
inline constexpr const char* kRegressMethod = "tensorflow/serving/regress";

using Tags = std::set<std::string>;

/// One way to call a model. Each value has its name, type and shape. A sparse tensor `x` is the
/// three entries "x/indices", "x/values" and "x/dense_shape".
struct Signature {
  std::map<std::string, Value> inputs;
  std::map<std::string, Value> outputs;
  std::string method = kPredictMethod;
};
using Signatures = std::map<std::string, Signature>;

/// A model that is ready to run: its variables are restored and its tables are filled.
struct SavedModel {
  Graph graph;
  Session session;
  Signatures signatures;
  /// The path of each of its assets, by file name.
  std::map<std::string, std::string> assets;
};

struct LoadOptions {
  /// Exactly those of one of its graphs.
  Tags tags{kServingTag};
  /// For a model that is not trusted. One that needs to write a file is refused, and reading a file
  /// outside its folder, by a link too, is a PermissionDeniedError. No model can run Python.
  bool confined = false;
  SessionOptions session;
  std::stop_token stop;
};

/// Whether `folder` holds a saved_model.pb or saved_model.pbtxt.
bool is_saved_model(const std::string& folder);

/// Throws NotFoundError without such a model or tags, DataLossError for damage, and
/// UnimplementedError with all the ops that its signatures need and Shardloop lacks.
SavedModel load_saved_model(const std::string& folder, const LoadOptions& options = {});

struct WriteOptions {
  Tags tags{kServingTag};
  std::stop_token stop;
};

/// Writes what `signatures` need of the session's graph, with its global variables, its tables and
/// their files, for TensorFlow or `load_saved_model` to load. `folder` appears whole or not at all.
/// Throws AlreadyExistsError unless it is new or empty, and UnimplementedError with all the needed
/// ops that no file can hold. If the graph has tables, it adds ops to it.
void write_saved_model(const std::string& folder, Session& session, const Signatures& signatures,
                       const WriteOptions& options = {});

}  // namespace shardloop
