#pragma once

// Branches and loops. Each function given is called once, to build its ops, and may use any value
// from outside. What it creates cannot be used, fed or fetched outside, except through its results.
// Of its ops, those run that its results depend on.

#include <functional>
#include <optional>
#include <vector>

#include "shardloop/graph.h"
#include "shardloop/operand.h"

namespace shardloop {

using Branch = std::function<Results()>;
using Condition = std::function<Value(const std::vector<Value>&)>;
using Computation = std::function<Results(const std::vector<Value>&)>;

/// Runs one of two branches, which must return values of the same types. The result holds those
/// values and the If op.
Results cond(const Value& predicate, const Branch& if_true, const Branch& if_false,
             const Name& name = {});

struct WhileOptions {
  /// The shape that each carried value keeps. If empty, that of its input; give unknown sizes for
  /// a value that grows or shrinks.
  std::vector<Shape> shape_invariants;
  std::optional<Operand> maximum_iterations;
};

/// Replaces `inputs` with what `body` returns for as long as `condition` holds. The result holds
/// the last values and the While op.
Results while_loop(const Graph& graph, const Condition& condition, const Computation& body,
                   const std::vector<Operand>& inputs, const WhileOptions& options = {},
                   const Name& name = {});

/// Runs `body` `count` times. `count` is an int32 or int64 scalar.
Results repeat(const Graph& graph, const Operand& count, const Computation& body,
               const std::vector<Operand>& inputs = {}, const Name& name = {});

}  // namespace shardloop
