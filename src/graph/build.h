#pragma once

// Adding nodes and regions.

#include <string_view>
#include <vector>

#include "graph/node.h"

namespace shardloop::graph {

/// Checks an op and appends it in the graph's current context.
Node& add_node(GraphData& graph, const OpDef& def, Edges inputs, Attrs attrs,
               std::string_view name);

/// The same for an op that owns finished regions. What they capture is added to `inputs`.
Node& add_region_node(GraphData& graph, const OpDef& def, Edges inputs,
                      std::vector<Region*> regions, const ValueInfos& outputs,
                      std::string_view name);

/// A new region inside the current one.
Region& add_region(GraphData& graph);

/// Gives the current region its results, and works out what it runs, uses and writes.
void finish_region(GraphData& graph, const Results& results);

/// Makes a live value of one of `node`'s regions available outside.
Export export_value(Node& node, int region, Edge edge);

/// Adds to what is known of a value's shape, for the ops that are added from now on.
void refine_shape(Edge edge, const Shape& shape);

/// The nodes that `roots` depend on, themselves included, in order of creation. The walk follows
/// control edges, and the data edges that `follow` accepts, to nodes in the same region.
std::vector<Node*> dependencies(std::vector<Node*> roots, FunctionRef<bool(Edge)> follow);
/// The same along every edge.
std::vector<Node*> dependencies(std::vector<Node*> roots);

/// Points `input` of a node, in a region that is not finished, at another variable of the same type
/// and shape.
void rebind_variable(Node& node, int input, Node& handle);

}  // namespace shardloop::graph
