#pragma once

// Variables whose values belong to the process. Each graph that uses one has its own handle to it.

#include <memory>

#include "graph/cell.h"
#include "shardloop/variable.h"

namespace shardloop::ops {

/// Null for a variable whose value each session keeps.
std::shared_ptr<graph::SharedCell> cell_of(const Variable& variable);

/// The variable through which `graph` reaches `cell`. It joins no collection.
Variable in_graph(const Graph& graph, const std::shared_ptr<graph::SharedCell>& cell);

/// The same for the cell behind `variable`. One that is not shared is given back as it is.
Variable in_graph(const Graph& graph, const Variable& variable);

/// `variable` in a form to keep: if it is shared, one that holds on to no graph that is in use.
Variable detached(const Variable& variable);

/// Whether both have one value, in whichever graphs they are.
bool same_variable(const Variable& a, const Variable& b);

}  // namespace shardloop::ops
