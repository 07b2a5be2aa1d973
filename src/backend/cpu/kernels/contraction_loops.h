#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <utility>

#include "core/memory.h"
#include "core/shapes.h"
#include "shardloop/dtype.h"

namespace shardloop::cpu {

/// Pixels that the next piece of work will touch. This piece fetches a few after each of its tiles,
/// since the processor's own guesses do not follow windows.
class NextPixels {
 public:
  struct Run {
    const std::byte* first = nullptr;
    std::int64_t count = 0;
    std::int64_t step = 0;
    std::int64_t bytes = 0;  ///< Of each.
  };

  NextPixels() = default;
  /// To be fetched over about this many tiles.
  NextPixels(const Run& a, const Run& b, std::int64_t tiles) : now_(a), then_(b) {
    std::int64_t lines = 0;
    for (Run* run : {&now_, &then_}) {
      if (run->bytes == run->step && run->count > 0)
        *run = {run->first, 1, 0, run->count * run->bytes};
      lines += run->count * ceil_div(run->bytes, kAlignment);
    }
    rate_ = std::min(ceil_div(lines, std::max<std::int64_t>(tiles, 1)), kMostLines);
  }

  void fetch_some() {
    constexpr int kIntoL2 = 2;
    for (std::int64_t left = rate_; left > 0; --left) {
      if (now_.count <= 0) {
        if (then_.count <= 0) return;
        now_ = std::exchange(then_, {});
      }
      __builtin_prefetch(now_.first + done_, 0, kIntoL2);
      done_ += kAlignment;
      if (done_ < now_.bytes) continue;
      done_ = 0;
      if (--now_.count > 0) now_.first += now_.step;
    }
  }

 private:
  // More at once would wait for each other.
  static constexpr std::int64_t kMostLines = 48;

  Run now_;
  Run then_;
  std::int64_t done_ = 0;
  std::int64_t rate_ = 0;
};

/// A matrix product whose rows and terms are each three nested loops, so that it can read images
/// where they lie: c[row, column] is the sum over the terms of a[row + term] b[term, column].
struct Contraction {
  /// Steps are in bytes.
  struct Loop {
    std::int64_t count = 1;
    std::int64_t a_step = 0;
    std::int64_t step = 0;  ///< In `c` for rows, and in `b` for terms.
  };
  using Nest = std::array<Loop, 3>;  ///< From the outermost.

  const std::byte* a = nullptr;
  const std::byte* b = nullptr;  ///< Its rows are padded to whole vectors.
  std::byte* c = nullptr;
  Nest rows;
  Nest terms;
  std::int64_t columns = 0;  ///< At most a panel.

  // What happens to the sums, in this order.
  bool accumulate = false;
  const std::byte* bias = nullptr;  ///< One for each column.
  bool rectify = false;

  bool fetch_c = false;  ///< Whether `c` may be far enough away to be worth fetching early.
  NextPixels* upcoming = nullptr;
};

/// Rows of `columns` elements, to be copied and then padded with zeros to `width`.
struct RowCopy {
  const std::byte* from = nullptr;
  std::int64_t from_step = 0;
  std::byte* to = nullptr;
  std::int64_t to_step = 0;
  std::int64_t rows = 0;
  std::int64_t columns = 0;
  std::int64_t width = 0;
};

struct ContractionLoops {
  std::int64_t lanes = 0;
  std::int64_t tile_rows = 0;  ///< With a whole panel.
  std::int64_t panel = 0;      ///< The most columns that are summed in registers.
  /// What a block of a filter may take of the second-level cache.
  std::int64_t block_bytes = 0;

  void (*contract)(const Contraction&) = nullptr;
  void (*copy)(const RowCopy&) = nullptr;
};

/// For float32 or float64. If `depthwise`, each column has its own a[row + term + column].
ContractionLoops contraction_loops(DType dtype, bool depthwise);

}  // namespace shardloop::cpu
