#pragma once

#include <string>

#include "shardloop/graph.h"

namespace shardloop::exchange {

/// A serialised NodeDef with the op's name, type and attributes as they are in its graph, for a
/// program to look at. A file may spell the op otherwise.
std::string node_view_bytes(const Operation& op);

}  // namespace shardloop::exchange
