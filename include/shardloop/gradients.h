#pragma once

#include <utility>
#include <vector>

#include "shardloop/graph.h"
#include "shardloop/variable.h"

namespace shardloop {

/// A dense gradient, a sparse one, or (when false) none.
struct Gradient {
  Gradient() = default;
  Gradient(Value dense) : values(std::move(dense)) {}
  /// Row `indices[i]` of a tensor shaped `dense_shape` receives `rows[i]`. Indices may repeat.
  Gradient(Value rows, Value indices, Value dense_shape)
      : values(std::move(rows)), indices(std::move(indices)), dense_shape(std::move(dense_shape)) {}

  explicit operator bool() const { return static_cast<bool>(values); }
  bool is_sparse() const { return static_cast<bool>(indices); }
  /// The whole tensor. For a sparse gradient this adds ops.
  Value dense() const;

  Value values;
  Value indices;
  Value dense_shape;
};

struct GradientOptions {
  /// What each of `ys` is weighted by. Ones where the list, or an entry, is empty.
  std::vector<Value> seeds;
  /// Values whose ops count as constants: no gradient passes back through them.
  std::vector<Value> stops;
};

/// Adds the ops that differentiate the sum of `ys` against each of `xs`. An `x` that they do not
/// depend on through floating-point values gets none. Throws UnimplementedError if an op on the
/// way has no gradient.
std::vector<Gradient> gradients(const std::vector<Value>& ys, const std::vector<Value>& xs,
                                const GradientOptions& options = {}, const Name& name = {});
std::vector<Gradient> gradients(const Value& y, const std::vector<Variable>& variables,
                                const Name& name = {});

}  // namespace shardloop
