#pragma once

// Ops that TensorFlow lacks, or has in a narrower form, in terms of those that it has.

#include <string_view>

#include "graph/node.h"

namespace shardloop::exchange {

/// Whether a file may name `type` as the op behind a function, so that the op is built instead.
bool has_expansion(std::string_view type);

bool needs_expansion(const graph::Node& node);

/// Builds in `scratch` a region that takes the node's inputs and gives its outputs.
const graph::Region& expand(const graph::Node& node, const Graph& scratch);

}  // namespace shardloop::exchange
