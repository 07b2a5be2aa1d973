#pragma once

// What Keras's and contrib's layers compute, beyond layer_math.h.

#include <cstdint>
#include <optional>

#include "shardloop/layer_math.h"

namespace shardloop::nn {

/// The mean of the steps along `axis` that `mask` keeps. `x` has rank 3, and the mask is
/// [batch, steps]. A row with no such step gives NaN.
Value masked_mean(const Value& x, const Value& mask, std::int64_t axis, bool keepdims);

/// `x` above `threshold`, up to `most`; and below it `slope` times the shortfall.
Value rectify(const Value& x, double slope, double threshold, std::optional<double> most);

/// One softmax over all of `axes` together.
Value softmax_over(const Value& x, const Value& axes);

/// Moves each norm along `axes` the share `rate` of the way into [low, high].
Value limit_norms(const Value& x, const Value& axes, double low, double high, double rate);

/// As `layer_norm`, with the statistics also taken over each of `groups` runs of channels. The
/// weights have one element a channel. All axes count from the front, and `groups` must divide the
/// known size of `channel_axis`.
Value group_norm(const Value& x, const Affine& affine, int channel_axis, std::int64_t groups,
                 LayerNormOptions options, const Name& name);

}  // namespace shardloop::nn
