#pragma once

// What the estimators and the bindings need of datasets, beyond the public headers.

#include <vector>

#include "shardloop/dataset.h"

namespace shardloop::data {

/// Whether any batching in it may drop a remainder.
bool drops_rows(const Dataset& dataset);

/// Adds an op that gives the last element of `dataset`, and fails if it has none.
std::vector<Value> last_element(const Graph& graph, const Dataset& dataset, const Name& name = {});

}  // namespace shardloop::data
