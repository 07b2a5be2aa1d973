#pragma once

// Between one op in a file and one of ours: which it is, and with what attributes.

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "exchange/op_signatures.h"
#include "graph/node.h"

namespace shardloop::proto {
class NodeDef;
}  // namespace shardloop::proto

namespace shardloop::exchange {

enum class OpKind : std::uint8_t { kPlain, kCall, kIf, kWhile, kBatch };

struct OpSpelling {
  OpKind kind = OpKind::kPlain;
  /// For a plain op; null if we lack it, or if no file may hold it.
  const graph::OpDef* def = nullptr;
  const OpSignature* signature = nullptr;
  /// Whether it writes a reference variable and gives its value, where ours gives nothing.
  bool gives_variable = false;
};

OpSpelling spelling_of(const std::string& type);

/// Whether the op serves only to write checkpoints, which a Saver does here without ops.
bool is_saving_op(std::string_view type);

/// Throws UnimplementedError for an attribute that would change results, and that our op lacks.
Attrs attrs_for(const proto::NodeDef& node, const OpSpelling& spelling);

/// Whether the op stands for a table, queue or reader, whose handle is a string here.
bool gives_named_handle(std::string_view type);

/// Sets the attributes that give the types of the inputs and the lengths of their lists. Gives the
/// types that TensorFlow wants, which is stricter than we are about the width of an index.
std::vector<DType> describe_inputs(proto::NodeDef& def, const OpSignature& signature,
                                   std::vector<DType> dtypes);
/// Sets those that only the outputs tell.
void describe_outputs(proto::NodeDef& def, const OpSignature& signature, const graph::Node& node);
/// Sets the node's own, as far as TensorFlow has them.
void copy_attrs(const graph::Node& node, proto::NodeDef& def);

// An op that TensorFlow lacks is written as a call of a function. The call also holds the op's name
// and attributes, with an underscore in front so that TensorFlow ignores them. Stored files depend
// on those: an op that comes to mean something else needs a new name, and then the old files'
// functions are used.

void mark_own_op(const graph::Node& node, proto::NodeDef& call);
/// Null unless `call` is marked with an op that we have.
const graph::OpDef* own_op_of(const proto::NodeDef& call);
Attrs own_attrs_for(const proto::NodeDef& call, const graph::OpDef& def);

}  // namespace shardloop::exchange
