#pragma once

// The precompiled loops that kernels are made of. Each function here gives the loop for the best
// instruction set that this machine has.

#include <array>
#include <cstddef>
#include <cstdint>

#include "ir/primitives.h"
#include "shardloop/dtype.h"

namespace shardloop::cpu {

using ir::Prim;

/// Element-wise loops have no remainder: they may read and write up to the next multiple of this
/// many elements. A splat is stored as one such block.
inline constexpr std::int64_t kBlock = 16;

/// Where each value of a tile is. Bools are bytes, and strings are pointers to std::string.
using Slots = std::byte* const*;

/// An operand of an element-wise loop. Masking the position costs nothing beside the loads, and
/// lets one loop serve every mixture of arrays and splats.
template <class T>
struct Source {
  const T* data;
  std::int64_t mask;

  const T* at(std::int64_t position) const { return data + (position & mask); }
};

/// One pass of an element-wise loop. A result may be the very memory of an operand of its size.
struct Call {
  using Loop = void (*)(const Call& call, Slots slots, std::int64_t count);
  static constexpr int kMaxOperands = 8;
  static constexpr int kMaxResults = 3;

  Loop loop = nullptr;
  std::array<std::int32_t, kMaxOperands> operands{};
  std::array<std::int8_t, kMaxOperands> masks{};  ///< 0 for a splat, otherwise -1.
  std::array<std::int32_t, kMaxResults> results{};

  template <class T>
  Source<T> operand(Slots slots, int i) const {
    return {reinterpret_cast<const T*>(slots[operands[i]]), masks[i]};
  }
  template <class T>
  T* result(Slots slots, int i = 0) const {
    return reinterpret_cast<T*>(slots[results[i]]);
  }
};

/// These three are null for what they do not cover. `dtype` is that of the last operand.
Call::Loop arithmetic_loop(Prim prim, DType dtype);
Call::Loop math_loop(Prim prim, DType dtype);
Call::Loop plain_loop(Prim prim, DType dtype);
/// A copy, if the types are equal.
Call::Loop cast_loop(DType from, DType to);
/// For float32. `index` counts the entries of `formulas::All`.
Call::Loop formula_loop(int index);

/// Combines `from[groups, rows, width]` into `to[groups, width]`, touching nothing beyond them.
struct Fold {
  using Loop = void (*)(const Fold& fold);

  const std::byte* from = nullptr;
  std::byte* to = nullptr;
  std::int64_t groups = 1;
  std::int64_t rows = 1;
  std::int64_t width = 1;
  std::int64_t row_stride = 1;  ///< Of `from`, in elements.
  bool resume = false;          ///< Whether to start from `to` rather than the identity.
};

struct FoldLoops {
  /// Takes the rows in order, so resuming gives the bits of a single fold.
  Fold::Loop columns = nullptr;
  /// For contiguous rows of width 1, in an order that depends only on their number. Cannot resume.
  Fold::Loop runs = nullptr;
};

FoldLoops fold_loops(Prim combine, DType dtype);

/// Copies a matrix to one with contiguous rows. Strides are in elements.
struct Move {
  using Loop = void (*)(const Move& move);

  const std::byte* from = nullptr;
  std::byte* to = nullptr;
  std::int64_t rows = 1;
  std::int64_t columns = 1;
  std::int64_t row_stride = 0;
  std::int64_t column_stride = 1;
  std::int64_t to_stride = 0;
};

Move::Loop move_loop(DType dtype);

/// Philox4x32-10, on counters that differ only in their first word.
struct Philox {
  /// Writes numbers in [0,1), from four words for each counter in turn.
  using Loop = void (*)(const Philox& first, std::byte* to, std::int64_t count);

  std::array<std::uint32_t, 2> key{};
  std::array<std::uint32_t, 4> counter{};

  std::array<std::uint32_t, 4> words() const;
};

Philox::Loop uniform_loop(DType dtype);

}  // namespace shardloop::cpu
