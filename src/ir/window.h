#pragma once

// Windows that slide over images stored as [batch, height, width, channels].

#include <array>
#include <cstdint>

#include "ir/builder.h"

namespace shardloop::ir {

/// Output `o` sees the inputs `o * stride + tap * dilation - before`, for each tap below `size`.
/// Those outside the input are left out.
struct WindowAxis {
  std::int64_t input = 0;
  std::int64_t output = 0;
  std::int64_t size = 1;
  std::int64_t stride = 1;
  std::int64_t dilation = 1;
  std::int64_t before = 0;

  /// How many inputs, with padding, lie from the first that `outputs` in a row see to the last.
  std::int64_t reach(std::int64_t outputs = 1) const {
    return (outputs - 1) * stride + (size - 1) * dilation + 1;
  }
};

struct Window {
  std::array<WindowAxis, 2> axes;

  /// As an instruction holds it.
  Dims ints() const;
  static Window of(const Dims& ints);
};

/// `fuse_windows` may give a kConvolve a bias as its third operand, and one more of `ints` to say
/// that negative results become zero.
inline constexpr std::size_t kWindowInts = 12;
inline bool rectifies(const Dims& ints) { return ints.size() > kWindowInts; }

// A filter is [height, width, in, out], or [height, width, channels] to keep the channels apart.

Val convolve(Val x, Val filter, const Window& window);
/// The gradients of that, given the gradient `dy` of its result.
Val convolve_input(Val dy, Val filter, const Window& window);
Val convolve_filter(Val x, Val dy, const Window& window, bool depthwise);

/// The element of `values` where `x` is largest in each window. The first of equals, or the first
/// NaN, is chosen. A pool has no dilation.
Val max_pool(Val x, Val values, const Window& window);
/// Adds each element of `dy` at the place that `max_pool` chose.
Val max_unpool(Val x, Val dy, const Window& window);

}  // namespace shardloop::ir
