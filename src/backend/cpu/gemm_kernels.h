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

/// A part of a product that is summed in registers.
template <class T>
struct GemmTile {
  MatrixView<const T> a;
  MatrixView<const T> b;
  MatrixView<T> c;
  std::int64_t rows = 0;
  std::int64_t columns = 0;
  std::int64_t depth = 0;
  bool accumulate = false;  ///< Whether to add to `c` or overwrite it.
  T* b_copy = nullptr;      ///< Where a copying kernel leaves `b`, with no gaps between rows.
  /// Each step along the depth prefetches one line, starting here. It need not be readable.
  std::uintptr_t ahead = 0;
  std::int64_t ahead_stride = 0;  ///< In bytes.
};

/// The vectorised parts of the matrix product, for one instruction set.
template <class T>
struct GemmKernels {
  static constexpr int kMaxRows = 8;
  static constexpr int kMaxVectors = 3;
  static constexpr int kMaxDotColumns = 5;

  using Multiply = void (*)(const GemmTile<T>&);
  /// Fills `to[rows, width]` from `from[rows, columns]`, and the remaining columns with zeros.
  /// Rows of `to` are contiguous; `from` has contiguous rows or columns.
  using Copy = void (*)(MatrixView<const T> from, std::int64_t rows, std::int64_t columns,
                        MatrixView<T> to, std::int64_t width);

  std::int64_t lanes = 0;
  std::int64_t tile_rows = 0;
  std::int64_t tile_vectors = 0;
  std::int64_t dot_rows = 0;
  std::int64_t dot_columns = 0;

  /// Sums of outer products, by rows and vectors less one. Rows of `b` and `c` are contiguous,
  /// and those of `b` are read in whole vectors.
  std::array<std::array<Multiply, kMaxVectors>, kMaxRows> outer{};
  /// The same for `tile_rows` rows, also filling `b_copy`.
  std::array<Multiply, kMaxVectors> outer_copying{};
  /// Dot products, by columns less one. `a` and `b` are contiguous along the depth.
  std::array<Multiply, kMaxDotColumns> dot{};

  Copy copy = nullptr;
  /// Turns `a[rows, depth]`, whose columns are contiguous, into strips of `tile_rows` rows. Each
  /// is stored by columns, `strip_stride` from the last, and may spill by `kMaxRows` elements.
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
