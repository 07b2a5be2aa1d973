#pragma once

#include "graph/node.h"

namespace shardloop::graph {

/// Points `input` of a node, in a region that is not finished, at another variable of the same type
/// and shape.
void rebind_variable(Node& node, int input, Node& handle);

}  // namespace shardloop::graph
