#pragma once

// What layers compute, from weights that the caller has made. The terms of ops.h apply.

#include <cstdint>
#include <optional>

#include "shardloop/graph.h"
#include "shardloop/operand.h"

namespace shardloop {

/// `x kernel + bias` along the last axis of `x`, whose rank must be known and at least 2.
Value linear(const Operand& x, const Operand& kernel, const std::optional<Operand>& bias = {},
             const Name& name = {});

/// What a normalisation multiplies its result by, and then adds to it.
struct Affine {
  std::optional<Operand> scale;
  std::optional<Operand> offset;
};

struct BatchNormOptions {
  /// The axes whose every position has statistics of its own. Their sizes must be known.
  Dims axes{-1};
  /// The share of a moving average that each update keeps.
  Operand momentum = 0.99;
  double epsilon = 1e-3;
  /// Uses FusedBatchNormV3, which feeds the moving variance with the unbiased estimate. It takes
  /// one axis: the second or the last.
  bool fused = false;
  /// Among replicas, the moving averages follow the mean of their statistics, not replica 0's.
  bool average_replicas = false;
};

/// Normalises `x` by the batch's statistics if `training`, a bool or a scalar of that type, and
/// otherwise by the moving averages. Each weight has one element for each position along the axes.
///
/// The result holds the one value. Unless `training` is the literal `false`, the averages must be
/// variables, and it also holds the two ops that update them, which the caller has to run.
Results batch_norm(const Operand& x, const Operand& moving_mean, const Operand& moving_variance,
                   const Operand& training, const Affine& affine = {},
                   const BatchNormOptions& options = {}, const Name& name = {});

struct LayerNormOptions {
  /// The axes that the statistics are taken over.
  Dims axes{-1};
  double epsilon = 1e-3;
};

/// Gives `x` mean 0 and variance 1 along the axes. The weights broadcast against it.
Value layer_norm(const Operand& x, const Affine& affine = {}, const LayerNormOptions& options = {},
                 const Name& name = {});

}  // namespace shardloop
