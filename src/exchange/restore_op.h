#pragma once

// The op with which a graph from a file reads its checkpoint. Our own graphs need none.

#include <optional>
#include <string>

#include "graph/op_def.h"
#include "shardloop/checkpoint.h"

namespace shardloop::exchange {

/// TensorFlow's RestoreV2.
const graph::OpDef& restore_op();

/// A part of a tensor, as the ops that save and restore spell it: "4 5 0,2:-".
struct SliceSpec {
  TensorPart part;
  Dims sizes;
};
std::optional<SliceSpec> parse_slice_spec(const std::string& text);
std::string slice_spec_text(const TensorPart& part, const Shape& shape);

}  // namespace shardloop::exchange
