#pragma once

// Ops on batches of images, which are [batch, height, width, channels] unless `channels_first`.
// The terms of ops.h apply.

#include <array>
#include <cstdint>

#include "shardloop/graph.h"
#include "shardloop/operand.h"

namespace shardloop {

/// A height and a width.
using Extent = std::array<std::int64_t, 2>;

enum class Padding : std::uint8_t {
  kValid,  ///< Windows stay inside the image.
  kSame,   ///< With stride 1 the image keeps its size. An odd margin is wider at the end.
};

struct ConvOptions {
  Extent strides{1, 1};
  Padding padding = Padding::kValid;
  Extent dilations{1, 1};
  bool channels_first = false;
};

/// `filter` is [height, width, in, out]. If `x` has a multiple of `in` channels, they form groups.
Value conv2d(const Operand& x, const Operand& filter, const ConvOptions& options = {},
             const Name& name = {});
/// The gradient of a `conv2d` whose input has `shape`, for a gradient `x` of its result.
Value conv2d_transpose(const Operand& x, const Operand& filter, const Operand& shape,
                       const ConvOptions& options = {}, const Name& name = {});
/// `filter` is [height, width, in, multiplier]. Each channel gives `multiplier` adjacent ones.
Value depthwise_conv2d(const Operand& x, const Operand& filter, const ConvOptions& options = {},
                       const Name& name = {});

struct PoolOptions {
  Extent size{2, 2};
  Extent strides = size;
  Padding padding = Padding::kValid;
  bool channels_first = false;
};

/// Padding counts in neither.
Value max_pool(const Operand& x, const PoolOptions& options = {}, const Name& name = {});
Value avg_pool(const Operand& x, const PoolOptions& options = {}, const Name& name = {});

}  // namespace shardloop
