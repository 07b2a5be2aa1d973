#pragma once

#include <cstddef>
#include <cstdint>

#include "ir/window.h"
#include "shardloop/dtype.h"

namespace shardloop::cpu {

/// A run of output pixels, numbered through the whole batch, and their windows.
struct Sweep {
  using Loop = void (*)(const Sweep& sweep, const std::byte* a, const std::byte* b, std::byte* to);

  ir::Window window;
  std::int64_t batch = 0;
  std::int64_t channels = 0;
  std::int64_t first = 0;
  std::int64_t count = 0;
  /// For `unfold`: which rows of the window.
  std::int64_t first_row = 0;
  std::int64_t rows = 0;
};

/// Patches, a row for each pixel of the sweep, start at their pointer; all else is a whole array.
struct WindowLoops {
  /// `unfold` may write this many bytes past the patches.
  static constexpr std::int64_t kSpill = 64;

  Sweep::Loop unfold = nullptr;        ///< x -> patches
  Sweep::Loop fold = nullptr;          ///< patches, added to dx
  Sweep::Loop max_pool = nullptr;      ///< x, values -> y
  Sweep::Loop set_unpooled = nullptr;  ///< x, dy -> the windows of dx
  Sweep::Loop add_unpooled = nullptr;  ///< x, dy, added to dx
  /// to += from
  void (*add)(const std::byte* from, std::byte* to, std::int64_t count) = nullptr;
};

/// For float32 or float64.
WindowLoops window_loops(DType dtype);

}  // namespace shardloop::cpu
