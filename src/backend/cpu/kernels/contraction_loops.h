#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "shardloop/dtype.h"

namespace shardloop::cpu {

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
  std::int64_t panel = 0;  ///< The most columns that are summed in registers.
  /// What a block of a filter may take of the second-level cache.
  std::int64_t block_bytes = 0;

  void (*contract)(const Contraction&) = nullptr;
  void (*copy)(const RowCopy&) = nullptr;
};

/// For float32 or float64. If `depthwise`, each column has its own a[row + term + column].
ContractionLoops contraction_loops(DType dtype, bool depthwise);

}  // namespace shardloop::cpu
