#pragma once

// The transforms of Winograd's convolution on tiles of 6 by 6, in float32. Each goes between a
// square of pixels and one row in each of 36 planes, in which a convolution is a matrix product.

#include <cstddef>
#include <cstdint>

namespace shardloop::cpu {

/// Distances are in bytes.
struct WinogradTile {
  static constexpr std::int64_t kSide = 6;
  static constexpr std::int64_t kPlanes = kSide * kSide;
  static constexpr std::int64_t kMostChannels = 64;

  /// One axis of the square. Pixels outside the image read as zero, and are not written.
  struct Axis {
    std::int64_t first = 0;
    std::int64_t limit = 0;
    std::int64_t step = 0;
  };

  std::byte* image = nullptr;
  Axis down;
  Axis across;
  std::int64_t channels = 0;
  std::byte* planes = nullptr;  ///< Their rows are padded to whole vectors.
  std::int64_t plane_step = 0;
};

struct WinogradLoops {
  using Forth = void (*)(const WinogradTile&);
  /// Gives whether every result is finite.
  using Back = bool (*)(const WinogradTile&, bool accumulate);

  Forth from_inputs = nullptr;
  Forth from_outputs = nullptr;
  Forth from_filter = nullptr;
  Back to_outputs = nullptr;
  Back to_filter = nullptr;
};

/// For a filter whose side is 3 or 5, and so a square of outputs whose side is 4 or 2.
WinogradLoops winograd_loops(std::int64_t filter_side);

}  // namespace shardloop::cpu
