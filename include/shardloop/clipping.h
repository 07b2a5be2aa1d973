#pragma once

// Limits on the size of gradients.

#include <optional>
#include <vector>

#include "shardloop/gradients.h"
#include "shardloop/operand.h"

namespace shardloop {

/// Scales `x` down where its Euclidean norm, over `axes` or all of it, exceeds `limit`.
Value clip_by_norm(const Operand& x, const Operand& limit, const std::optional<Operand>& axes = {},
                   const Name& name = {});

/// The Euclidean norm of all the gradients together, of which at least one must exist. As in
/// TensorFlow, the rows of a sparse one count separately even where their indices repeat.
Value global_norm(const std::vector<Gradient>& gradients, const Name& name = {});

struct ClippedGradients {
  std::vector<Gradient> gradients;
  Value norm;  ///< Before clipping.
};

/// Scales all the gradients by one factor, so that their global norm (or `norm`, if given) is at
/// most `limit`. Sparse and missing ones stay so. A norm that is not finite makes them NaN.
ClippedGradients clip_by_global_norm(const std::vector<Gradient>& gradients, const Operand& limit,
                                     const std::optional<Operand>& norm = {},
                                     const Name& name = {});

}  // namespace shardloop
