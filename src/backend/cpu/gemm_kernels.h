#pragma once

#include <array>
#include <cstdint>

namespace shardloop::cpu {

/// A matrix in someone else's memory. The strides are in elements.
template <class T>
struct MatrixView {
  T* data = nullptr;
  std::int64_t row_stride = 0;
  std::int64_t column_stride = 1;

  T* at(std::int64_t row, std::int64_t column) const {
    return data + row * row_stride + column * column_stride;
  }
  MatrixView from(std::int64_t row, std::int64_t column) const {
    return {at(row, column), row_stride, column_stride};
  }
  MatrixView transposed() const { return {data, column_stride, row_stride}; }
};

/// Rows of memory that will be needed soon, for a kernel to prefetch a line at a time. Addresses
/// are integers because the walk may step outside any object.
struct Lookahead {
  std::uintptr_t next = 0;
  std::uintptr_t row_end = 0;
  std::int64_t row_bytes = 0;
  std::int64_t stride_bytes = 0;
  std::int64_t rows_left = 0;
};

/// A few rows of a product, summed in registers.
template <class T>
struct GemmTile {
  MatrixView<const T> a;
  MatrixView<const T> b;
  MatrixView<T> c;
  std::int64_t rows = 0;
  std::int64_t columns = 0;
  std::int64_t depth = 0;
  bool accumulate = false;  ///< Whether to add to `c` or overwrite it.
  /// `b`, packed: panels as wide as the kernel, one after another, each stored by rows.
  T* panels = nullptr;
  bool prefetch_b = false;  ///< Whether reading a panel in place prefetches the next.
  Lookahead* lookahead = nullptr;
};

/// The vectorised parts of the matrix product, for one instruction set.
template <class T>
struct GemmKernels {
  static constexpr int kMaxRows = 12;
  static constexpr int kMaxVectors = 3;
  static constexpr int kMaxRowVectors = 8;
  static constexpr int kMaxDotColumns = 5;

  using Multiply = void (*)(const GemmTile<T>&);
  /// Fills `to[rows, width]` from `from[rows, columns]`, and the remaining columns with zeros.
  /// Rows of `to` are contiguous; `from` has contiguous rows or columns.
  using Copy = void (*)(MatrixView<const T> from, std::int64_t rows, std::int64_t columns,
                        MatrixView<T> to, std::int64_t width);

  std::int64_t lanes = 0;
  std::int64_t tile_rows = 0;  ///< With `tile_vectors`, the fastest shape for outer products.
  std::int64_t tile_vectors = 0;
  std::int64_t tall_rows = 0;  ///< The most rows in a tile of one or two vectors.
  std::int64_t dot_rows = 0;
  std::int64_t dot_columns = 0;
  bool large_l2 = false;  ///< Whether machines with this instruction set have a megabyte of L2.

  /// Sums of outer products, indexed by rows and by vectors in a panel, each less one. They take
  /// any number of columns, reading `panels` in place of `b`. Rows of `c` are contiguous.
  std::array<std::array<Multiply, kMaxVectors>, kMaxRows> packed{};
  /// The same for `tile_rows` rows, also advancing `lookahead`.
  std::array<Multiply, kMaxVectors> looking_ahead{};
  /// These read `b`, whose rows are contiguous and a whole number of panels long. With
  /// `tile_rows` rows they also fill `panels`, for the tiles below. A single row may have up to
  /// `kMaxRowVectors`.
  std::array<std::array<Multiply, kMaxRowVectors>, kMaxRows> in_place{};
  /// Dot products, by columns less one. `a` and `b` are contiguous along the depth.
  std::array<Multiply, kMaxDotColumns> dot{};

  Copy copy = nullptr;
  /// Turns `a[rows, depth]`, whose columns are contiguous, into strips of `tile_rows` rows. Each
  /// is stored by columns, `strip_stride` from the last, and may spill by two elements.
  void (*pack_strips)(MatrixView<const T> a, std::int64_t rows, std::int64_t depth, T* strips,
                      std::int64_t strip_stride) = nullptr;
};

/// The kernels for the best instruction set that this machine has. `T` is float or double.
template <class T>
const GemmKernels<T>& gemm_kernels();
template <>
const GemmKernels<float>& gemm_kernels();
template <>
const GemmKernels<double>& gemm_kernels();

}  // namespace shardloop::cpu
