#pragma once

// Builders for the ops that own regions.
//
// An If takes its predicate; a While, its carried values; a Replicate, each replica's inputs in
// turn. The captured values follow. A While's regions are its condition and its body, and it gives
// the carried values and then the number of iterations.

#include <string_view>
#include <vector>

#include "graph/build.h"
#include "graph/scopes.h"
#include "ops/autodiff.h"
#include "shardloop/control_flow.h"

namespace shardloop::ops {

inline constexpr int kCondition = 0;
inline constexpr int kBody = 1;

/// Adds a parameter to the current region.
Value add_parameter(const Graph& graph, DType dtype, const Shape& shape);

/// Builds and finishes a region that takes values like `params`.
graph::Region& build_region(const Graph& graph, const graph::ValueInfos& params,
                            const Computation& computation, int replicas = 0);

graph::Node& add_if(const Value& predicate, graph::Region& if_true, graph::Region& if_false,
                    std::string_view name);
graph::Node& add_while(const Graph& graph, const std::vector<Value>& inputs,
                       graph::Region& condition, graph::Region& body, std::string_view name);

/// Outputs `begin` up to `end` of `node`, with the op itself.
Results results_of(graph::Node& node, std::size_t begin, std::size_t end);

Gradients if_gradient(const GradientContext& c);
Gradients while_gradient(const GradientContext& c);
Gradients loop_row_gradient(const GradientContext& c);

}  // namespace shardloop::ops
