#pragma once

// Which of our ops does the work of one in a file, and with what attributes.

#include <cstdint>
#include <string>
#include <string_view>

#include "exchange/op_signatures.h"
#include "graph/op_def.h"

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

}  // namespace shardloop::exchange
