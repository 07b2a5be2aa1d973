#pragma once

// A MetaGraphDef: a graph with its collections, its signatures and the ops that save and restore.

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "exchange/graph_reader.h"
#include "exchange/graph_writer.h"
#include "shardloop/saver.h"

namespace shardloop::proto {
class MetaGraphDef;
}  // namespace shardloop::proto

namespace shardloop::exchange {

inline constexpr const char* kMainOpKey = "saved_model_main_op";
/// Not a way to call a model: its one output names the op that sets the model up.
inline constexpr const char* kInitSignature = "__saved_model_init_op";

/// What a checkpoint holds. A changeable table is stored as KEY-keys and KEY-values.
struct SavedState {
  std::vector<KeyedVariable> variables;
  std::map<std::string, Value> tables;
};

/// The serialised VariableDef, as a collection holds it.
std::string describe_variable(const KeyedVariable& keyed);

/// The op to run once the variables are restored; empty if there is none.
std::string init_op_of(const proto::MetaGraphDef& meta);
/// The tensors and ops that the signatures name, with that op.
std::vector<std::string> entry_points_of(const proto::MetaGraphDef& meta);

/// Adds `graph` to `meta`, which holds the rest already, and the ops and SaverDef through which
/// TensorFlow saves and restores `saved`. The signatures must be such that they can be written.
void write_meta_graph(const Graph& graph, const SavedState& saved, GraphWriteOptions options,
                      proto::MetaGraphDef& meta);

/// As `read_graph`, with a Variable for each of the file's. They join the collections that `meta`
/// has them in; other collections are left to the caller.
ReadGraph read_meta_graph(const Graph& graph, const proto::MetaGraphDef& meta,
                          const GraphReadOptions& options);

/// What the op restores, and from which keys.
SavedState restored_by(const Operation& restore);

// The same for callers that hold messages as bytes. These throw DataLossError for other bytes.

std::string graph_def_bytes(const Graph& graph, const GraphWriteOptions& options);
std::string graph_def_text(const Graph& graph, const GraphWriteOptions& options);
std::string meta_graph_bytes(const Graph& graph, std::string_view rest, const SavedState& saved,
                             const GraphWriteOptions& options);
ReadGraph read_meta_graph(const Graph& graph, std::string_view bytes,
                          const GraphReadOptions& options);
void parse_meta_graph(std::string_view bytes, proto::MetaGraphDef& meta);

/// A serialised NodeDef with the op's name, type and attributes as they are in its graph, for a
/// program to look at. A file may spell the op otherwise.
std::string node_view_bytes(const Operation& op);

}  // namespace shardloop::exchange
