#pragma once

#include <string>

#include "shardloop/graph.h"

namespace shardloop::train {

/// Says where the initial values of the graph's trainable variables come from.
std::string describe_initial_values(const Graph& graph);

}  // namespace shardloop::train
