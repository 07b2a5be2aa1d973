#pragma once

#include <cstdint>
#include <functional>
#include <optional>

#include "shardloop/graph.h"
#include "shardloop/operand.h"
#include "shardloop/ops.h"
#include "shardloop/variable.h"

namespace shardloop {

// Initialisers. Random ones follow the graph's seed, together with their own if given.

Initializer zeros_initializer();
Initializer constant_initializer(double value);
Initializer random_uniform_initializer(double low, double high, Seed seed = {});
Initializer random_normal_initializer(double mean, double stddev, Seed seed = {});
/// Normal, but never more than two deviations from the mean.
Initializer truncated_normal_initializer(double mean, double stddev, Seed seed = {});

enum class Fan : std::uint8_t { kIn, kOut, kAverage };
enum class Distribution : std::uint8_t { kUniform, kNormal, kTruncatedNormal };

/// With mean 0 and variance `scale / fan`. The last axis holds the outputs, the one before it the
/// inputs, and any others a convolution's window.
Initializer variance_scaling_initializer(double scale, Fan fan, Distribution distribution,
                                         Seed seed = {});
/// Uniform, with variance 2 / (fan in + fan out).
Initializer glorot_uniform_initializer(Seed seed = {});
/// Truncated normal, with variance 2 / fan in.
Initializer he_normal_initializer(Seed seed = {});
/// A matrix whose rows or columns, whichever are fewer, are orthogonal and of length `gain`. The
/// last axis holds the columns, and all others the rows.
Initializer orthogonal_initializer(double gain = 1, Seed seed = {});
/// A matrix with `gain` on its diagonal.
Initializer identity_initializer(double gain = 1);

/// Any function shaped like `relu` or `tanh`.
using Activation = std::function<Value(const Operand&, const Name&)>;

struct DenseOptions {
  /// None if empty.
  Activation activation;
  bool use_bias = true;
  Initializer kernel_initializer = glorot_uniform_initializer();
  Initializer bias_initializer = zeros_initializer();
  bool trainable = true;
};

/// `activation(x kernel + bias)` along the last axis of `x`, whose size must be known. The
/// variables are `<name>/kernel` and `<name>/bias`; unnamed layers are `dense`, `dense_1` and so
/// on.
Value dense(const Operand& x, std::int64_t units, const DenseOptions& options = {},
            const Name& name = {});

struct EmbeddingOptions {
  Initializer initializer = random_uniform_initializer(-0.05, 0.05);
  bool trainable = true;
};

/// Adds a last axis of `size` to `ids`, from the variable `<name>/embeddings`, whose gradient is
/// sparse. It is named as `dense` is. An id outside [0, vocabulary) fails the run.
Value embedding(const Operand& ids, std::int64_t vocabulary, std::int64_t size,
                const EmbeddingOptions& options = {}, const Name& name = {});

}  // namespace shardloop
