#include "backend/cpu/gemm_kernels.h"

#include <algorithm>
#include <array>
#include <cstdint>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/gemm_kernels.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

// Arrays of vectors stay in registers only if every loop over them is unrolled.
#define SHARDLOOP_UNROLL _Pragma("GCC unroll 16")

HWY_BEFORE_NAMESPACE();
namespace shardloop::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

// A tile's sums, a row of b and an element of a must fit the vector registers together.
constexpr bool kHas32Registers = HWY_TARGET == HWY_AVX3;
constexpr int kTileRows = kHas32Registers ? 8 : 6;
constexpr int kTileVectors = kHas32Registers ? 3 : 2;
constexpr int kDotRows = kHas32Registers ? 4 : 3;
constexpr int kDotColumns = kHas32Registers ? 5 : 4;

template <class T>
using Tag = hn::ScalableTag<T>;
template <class T>
using Vector = hn::Vec<Tag<T>>;
template <class T>
constexpr std::int64_t kLanes = hn::MaxLanes(Tag<T>());

// Reads no more than `count` elements. The other lanes are zero.
template <class T>
HWY_INLINE Vector<T> load_first(const T* from, std::int64_t count) {
  const Tag<T> d;
  if (count >= kLanes<T>) return hn::LoadU(d, from);
#if HWY_MEM_OPS_MIGHT_FAULT
  HWY_ALIGN T lanes[kLanes<T>] = {};
  SHARDLOOP_UNROLL
  for (int i = 0; i < kLanes<T> - 1; ++i) {
    if (i < count) lanes[i] = from[i];
  }
  return hn::Load(d, lanes);
#else
  return hn::MaskedLoad(hn::FirstN(d, count), d, from);
#endif
}

template <class T>
HWY_INLINE void store_first(Vector<T> value, T* to, std::int64_t count) {
  const Tag<T> d;
  if (count >= kLanes<T>) return hn::StoreU(value, d, to);
#if HWY_MEM_OPS_MIGHT_FAULT
  HWY_ALIGN T lanes[kLanes<T>];
  hn::Store(value, d, lanes);
  SHARDLOOP_UNROLL
  for (int i = 0; i < kLanes<T> - 1; ++i) {
    if (i < count) to[i] = lanes[i];
  }
#else
  hn::BlendedStore(value, hn::FirstN(d, count), d, to);
#endif
}

// Takes an integer because the address may lie outside any object.
HWY_INLINE void prefetch(std::uintptr_t address) {
  constexpr int kIntoL2 = 2;
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  __builtin_prefetch(reinterpret_cast<const void*>(address), 0, kIntoL2);
}

template <class T, int kRows, int kVectors, bool kCopyB>
void multiply_outer(const GemmTile<T>& tile) {
  const Tag<T> d;
  const MatrixView<T> c = tile.c;
  Vector<T> sums[kRows][kVectors];
  SHARDLOOP_UNROLL
  for (int i = 0; i < kRows; ++i) {
    SHARDLOOP_UNROLL
    for (int j = 0; j < kVectors; ++j) {
      sums[i][j] = hn::Zero(d);
      __builtin_prefetch(c.data + i * c.row_stride + j * kLanes<T>);
    }
  }

  const MatrixView<const T> a = tile.a;
  const MatrixView<const T> b = tile.b;
  const std::int64_t depth = tile.depth;
  const std::int64_t ahead_stride = tile.ahead_stride;
  const std::uintptr_t ahead = tile.ahead;
  T* const b_copy = tile.b_copy;
  for (std::int64_t p = 0; p < depth; ++p) {
    prefetch(ahead + p * ahead_stride);
    Vector<T> row[kVectors];
    SHARDLOOP_UNROLL
    for (int j = 0; j < kVectors; ++j) {
      row[j] = hn::LoadU(d, b.data + p * b.row_stride + j * kLanes<T>);
      if constexpr (kCopyB) hn::Store(row[j], d, b_copy + (p * kVectors + j) * kLanes<T>);
    }
    SHARDLOOP_UNROLL
    for (int i = 0; i < kRows; ++i) {
      const Vector<T> factor = hn::Set(d, *a.at(i, p));
      SHARDLOOP_UNROLL
      for (int j = 0; j < kVectors; ++j) sums[i][j] = hn::MulAdd(factor, row[j], sums[i][j]);
    }
  }

  const bool accumulate = tile.accumulate;
  const std::int64_t last_count = tile.columns - (kVectors - 1) * kLanes<T>;
  SHARDLOOP_UNROLL
  for (int i = 0; i < kRows; ++i) {
    SHARDLOOP_UNROLL
    for (int j = 0; j < kVectors; ++j) {
      T* to = c.data + i * c.row_stride + j * kLanes<T>;
      const std::int64_t count = j == kVectors - 1 ? last_count : kLanes<T>;
      store_first(accumulate ? hn::Add(sums[i][j], load_first(to, count)) : sums[i][j], to, count);
    }
  }
}

template <class T, int kColumns>
HWY_INLINE void add_dot_step(const T* const (&rows)[kDotRows], MatrixView<const T> b,
                             std::int64_t p, std::int64_t count,
                             Vector<T> (&sums)[kDotRows][kColumns]) {
  Vector<T> factors[kDotRows];
  SHARDLOOP_UNROLL
  for (int i = 0; i < kDotRows; ++i) factors[i] = load_first(rows[i] + p, count);
  SHARDLOOP_UNROLL
  for (int j = 0; j < kColumns; ++j) {
    const Vector<T> column = load_first(b.data + j * b.column_stride + p, count);
    SHARDLOOP_UNROLL
    for (int i = 0; i < kDotRows; ++i) sums[i][j] = hn::MulAdd(factors[i], column, sums[i][j]);
  }
}

template <class T, int kColumns>
void multiply_dot(const GemmTile<T>& tile) {
  const Tag<T> d;
  const T* rows[kDotRows];
  Vector<T> sums[kDotRows][kColumns];
  SHARDLOOP_UNROLL
  for (int i = 0; i < kDotRows; ++i) {
    // A short tile repeats its last row, which saves a kernel for each height.
    rows[i] = tile.a.at(std::min<std::int64_t>(i, tile.rows - 1), 0);
    SHARDLOOP_UNROLL
    for (int j = 0; j < kColumns; ++j) sums[i][j] = hn::Zero(d);
  }

  std::int64_t p = 0;
  for (; p + kLanes<T> <= tile.depth; p += kLanes<T>) {
    add_dot_step(rows, tile.b, p, kLanes<T>, sums);
  }
  if (p < tile.depth) add_dot_step(rows, tile.b, p, tile.depth - p, sums);

  SHARDLOOP_UNROLL
  for (int i = 0; i < kDotRows; ++i) {
    if (i >= tile.rows) break;
    SHARDLOOP_UNROLL
    for (int j = 0; j < kColumns; ++j) {
      const T sum = hn::GetLane(hn::SumOfLanes(d, sums[i][j]));
      T* to = tile.c.at(i, j);
      *to = tile.accumulate ? *to + sum : sum;
    }
  }
}

// Each round moves the lowest bit of an element's index in the square to the top, so that after
// log2(lanes) rounds its row and column have changed places.
template <class T>
HWY_INLINE void transpose_square(Vector<T> (&square)[kLanes<T>]) {
  const Tag<T> d;
  constexpr int kHalf = kLanes<T> / 2;
  SHARDLOOP_UNROLL
  for (int round = 1; round < kLanes<T>; round *= 2) {
    Vector<T> next[kLanes<T>];
    SHARDLOOP_UNROLL
    for (std::int64_t i = 0; i < kHalf; ++i) {
      next[i] = hn::ConcatEven(d, square[2 * i + 1], square[2 * i]);
      next[kHalf + i] = hn::ConcatOdd(d, square[2 * i + 1], square[2 * i]);
    }
    SHARDLOOP_UNROLL
    for (int i = 0; i < kLanes<T>; ++i) square[i] = next[i];
  }
}

template <class T>
HWY_INLINE void copy_square(MatrixView<const T> from, std::int64_t rows, std::int64_t columns,
                            MatrixView<T> to, std::int64_t width) {
  Vector<T> square[kLanes<T>];
  SHARDLOOP_UNROLL
  for (int j = 0; j < kLanes<T>; ++j) {
    square[j] = j < columns ? load_first(from.at(0, j), rows) : hn::Zero(Tag<T>());
  }
  transpose_square<T>(square);
  SHARDLOOP_UNROLL
  for (int i = 0; i < kLanes<T>; ++i) {
    if (i < rows) store_first(square[i], to.at(i, 0), width);
  }
}

template <class T>
void copy_matrix(MatrixView<const T> from, std::int64_t rows, std::int64_t columns,
                 MatrixView<T> to, std::int64_t width) {
  constexpr std::int64_t kSide = kLanes<T>;
  if (from.column_stride == 1) {
    for (std::int64_t i = 0; i < rows; ++i) {
      for (std::int64_t j = 0; j < width; j += kSide) {
        store_first(load_first(from.at(i, j), columns - j), to.at(i, j), width - j);
      }
    }
    return;
  }
  for (std::int64_t j = 0; j < width; j += kSide) {
    for (std::int64_t i = 0; i < rows; i += kSide) {
      if (i + kSide <= rows && j + kSide <= columns) {
        copy_square(from.from(i, j), kSide, kSide, to.from(i, j), kSide);
      } else {
        copy_square(from.from(i, j), rows - i, columns - j, to.from(i, j), width - j);
      }
    }
  }
}

template <class T>
void pack_strips(MatrixView<const T> a, std::int64_t rows, std::int64_t depth, T* strips,
                 std::int64_t strip_stride) {
  // A move of fixed size is one or two instructions. The next column overwrites any excess.
  constexpr int kMoved = GemmKernels<T>::kMaxRows;
  for (std::int64_t p = 0; p < depth; ++p) {
    const T* from = a.at(0, p);
    T* to = strips + p * kTileRows;
    std::int64_t i = 0;
    for (; i + kMoved <= rows; i += kTileRows, to += strip_stride) {
      const hn::CappedTag<T, kMoved> d;
      SHARDLOOP_UNROLL
      for (std::size_t lane = 0; lane < kMoved; lane += hn::MaxLanes(d)) {
        hn::StoreU(hn::LoadU(d, from + i + lane), d, to + lane);
      }
    }
    for (; i < rows; i += kTileRows, to += strip_stride) {
      SHARDLOOP_UNROLL
      for (int lane = 0; lane < kTileRows; ++lane) {
        if (i + lane < rows) to[lane] = from[i + lane];
      }
    }
  }
}

template <class T, int kRows = kTileRows, int kVectors = kTileVectors>
constexpr void list_outer(GemmKernels<T>& kernels) {
  kernels.outer[kRows - 1][kVectors - 1] = multiply_outer<T, kRows, kVectors, false>;
  kernels.outer_copying[kVectors - 1] = multiply_outer<T, kTileRows, kVectors, true>;
  if constexpr (kRows > 1) list_outer<T, kRows - 1, kVectors>(kernels);
  if constexpr (kVectors > 1) list_outer<T, kRows, kVectors - 1>(kernels);
}

template <class T, int kColumns = kDotColumns>
constexpr void list_dot(GemmKernels<T>& kernels) {
  kernels.dot[kColumns - 1] = multiply_dot<T, kColumns>;
  if constexpr (kColumns > 1) list_dot<T, kColumns - 1>(kernels);
}

template <class T>
constexpr GemmKernels<T> list_kernels() {
  GemmKernels<T> kernels{.lanes = kLanes<T>,
                         .tile_rows = kTileRows,
                         .tile_vectors = kTileVectors,
                         .dot_rows = kDotRows,
                         .dot_columns = kDotColumns,
                         .copy = copy_matrix<T>,
                         .pack_strips = pack_strips<T>};
  list_outer(kernels);
  list_dot(kernels);
  return kernels;
}

template <class T>
constexpr GemmKernels<T> kKernels = list_kernels<T>();

const GemmKernels<float>* float_kernels() { return &kKernels<float>; }
const GemmKernels<double>* double_kernels() { return &kKernels<double>; }

}  // namespace
}  // namespace shardloop::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shardloop::cpu {

HWY_EXPORT(float_kernels);
HWY_EXPORT(double_kernels);

template <>
const GemmKernels<float>& gemm_kernels() {
  return *HWY_DYNAMIC_DISPATCH(float_kernels)();
}

template <>
const GemmKernels<double>& gemm_kernels() {
  return *HWY_DYNAMIC_DISPATCH(double_kernels)();
}

}  // namespace shardloop::cpu
#endif
