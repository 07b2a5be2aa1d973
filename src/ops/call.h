#pragma once

// How the public functions add their ops.

#include <optional>
#include <string_view>
#include <vector>

#include "shardloop/graph.h"
#include "shardloop/operand.h"

namespace shardloop::ops {

using Operands = std::vector<Operand>;

/// The graph of the first operand that has one.
Graph graph_of(const Operands& operands);

/// A variable's type, or a value's or tensor's own. None for a bare literal.
std::optional<DType> dtype_of(const Operand& operand);

/// Reads a variable, or makes a literal a constant. A bare literal takes `dtype`, if given.
Value to_value(const Graph& graph, const Operand& operand, std::optional<DType> dtype = {},
               std::string_view name = "Const");

/// Adds an op, named after its type unless `name` or else `default_name` says otherwise. The
/// constants and reads that its operands need are named under it.
Operation call_in(const Graph& graph, std::string_view type, const Operands& operands, Attrs attrs,
                  const Name& name, std::string_view default_name = {});

/// The same, for an op with one output, in the graph of its operands.
Value call(std::string_view type, const Operands& operands, Attrs attrs = {}, const Name& name = {},
           std::string_view default_name = {});

}  // namespace shardloop::ops
