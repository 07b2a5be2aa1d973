#pragma once

// The graphs of eager execution. Their variables are shared ones, which have their values as soon
// as they are created, and their sessions use the process's resources.

#include "graph/node.h"
#include "runtime/interpreter.h"

namespace shardloop::eager {

/// A graph whose ops run as they are added, so that any builder works eagerly. It keeps all their
/// results, and so should serve one call.
Graph immediate_graph();
/// A graph to trace a function in.
Graph function_graph();

/// Whether it is an immediate graph.
bool runs_at_once(const graph::GraphData& graph);

/// A tensor as a constant of any graph, or a variable as a handle. An eager graph remembers which
/// datum that is.
Value to_graph(const Graph& graph, const Datum& datum);

/// What a value of an eager graph holds, or would hold if it were computed now.
Datum datum_of(const Value& value);

/// Adds an op that has run already to an immediate graph.
void replay(const Graph& graph, const graph::OpDef& def, const Attrs& attrs, const Data& inputs,
            const Data& outputs);

/// An interpreter that knows the constants which `to_graph` made in an eager graph.
const Interpreter& captures_of(const Graph& graph);
/// Their data, and the variables that it reaches.
Data captured_data(const Graph& graph);

/// The ops of a custom gradient in a function's graph.
struct TracedGradient {
  graph::Edges incoming;  ///< Placeholders.
  graph::Edges outgoing;  ///< Without a node where there is none.
};
/// Adds them on first use.
const TracedGradient& traced_gradient(graph::Node& custom);

}  // namespace shardloop::eager
