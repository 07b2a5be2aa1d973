#pragma once

// A value inside a loop or replica cannot be fetched. One at the top of the graph may stand in for
// it, and a session then fetches that instead.

#include <string>

#include "graph/node.h"

namespace shardloop::graph {

/// The op of this name is the stand-in. It ends in a slash, so that no scope changes it.
std::string stand_in_name(Edge inner);

/// The stand-in, or else `edge` itself. Any thread may call it.
Edge fetched_edge(Edge edge);

}  // namespace shardloop::graph
