#pragma once

// The ways to compute a convolution or one of its gradients. `make_convolution` chooses among them.

#include <algorithm>
#include <bit>
#include <cstdint>
#include <memory>

#include "backend/cpu/kernels/families.h"

namespace shardloop::cpu {

/// Reads the images where they lie, with the result's channels along the vectors.
std::unique_ptr<Kernel> make_direct_convolution(const Signature& op);

/// For a dense filter. Copies the windows into a matrix, and multiplies that.
std::unique_ptr<Kernel> make_unfolded_convolution(const Signature& op);

/// For a dense filter. Gives `direct` itself unless Winograd's method applies and is faster.
std::unique_ptr<Kernel> winograd_if_faster(const Signature& op, std::unique_ptr<Kernel> direct);

/// Work is cut into about this many tasks, where that costs little.
inline constexpr std::int64_t kConvolutionTasks = 32;

/// The bytes between neighbours in an array of images, or in a filter.
struct Pitch {
  Pitch() = default;
  Pitch(std::int64_t height, std::int64_t width, std::int64_t pixel_bytes)
      : across(pixel_bytes), down(width * across), image(height * down) {}

  std::int64_t at(std::int64_t row, std::int64_t column) const {
    return row * down + column * across;
  }

  std::int64_t across = 0;
  std::int64_t down = 0;
  std::int64_t image = 0;
};

/// Into how many parts to cut the sum for a filter's gradient, which has `blocks` that are apart
/// already. There can be `most`, but joining more than `cheap` would show.
constexpr std::int64_t parts_for(std::int64_t blocks, std::int64_t most, std::int64_t cheap) {
  constexpr std::int64_t kLeastTasks = 4;
  const std::int64_t parts = std::min(
      {most, std::max(cheap, ceil_div(kLeastTasks, blocks)), ceil_div(kConvolutionTasks, blocks)});
  // Threads mostly come in powers of two.
  return static_cast<std::int64_t>(std::bit_floor(static_cast<std::uint64_t>(parts)));
}

}  // namespace shardloop::cpu
