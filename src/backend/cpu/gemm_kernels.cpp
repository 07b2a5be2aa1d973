#include "backend/cpu/gemm_kernels.h"

#include <algorithm>
#include <array>
#include <cstdint>

#include "core/memory.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/gemm_kernels.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backend/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace shardloop::cpu::HWY_NAMESPACE {
namespace {

// A tile's sums, a row of b and an element of a must fit the vector registers together.
constexpr int kTileRows = kHas32Registers ? 8 : 6;
constexpr int kTileVectors = kHas32Registers ? 3 : 2;
constexpr int kTallRows = kHas32Registers ? 12 : 6;
constexpr int kDotRows = kHas32Registers ? 4 : 3;
constexpr int kDotColumns = kHas32Registers ? 5 : 4;

// A shallower tile is finished before its part of c could be fetched.
constexpr std::int64_t kMinDepthToPrefetchC = 32;

template <class T>
HWY_INLINE std::uintptr_t address(const T* pointer) {
  return reinterpret_cast<std::uintptr_t>(pointer);
}

HWY_INLINE void advance(Lookahead& ahead) {
  if (ahead.rows_left == 0) return;
  fetch_line(ahead.next);
  ahead.next += kAlignment;
  if (ahead.next >= ahead.row_end) {
    ahead.row_end += ahead.stride_bytes;
    ahead.next = (ahead.row_end - ahead.row_bytes) / kAlignment * kAlignment;
    --ahead.rows_left;
  }
}

template <class T, int kRows, int kVectors>
HWY_INLINE void store_sums(const Vector<T> (&sums)[kRows][kVectors], T* c, std::int64_t stride,
                           std::int64_t last_count, bool accumulate) {
  SHARDLOOP_UNROLL
  for (int i = 0; i < kRows; ++i) {
    if (i > 0) c += stride;
    SHARDLOOP_UNROLL
    for (int j = 0; j < kVectors; ++j) {
      T* to = c + j * kLanes<T>;
      const std::int64_t count = j == kVectors - 1 ? last_count : kLanes<T>;
      store_first(accumulate ? hn::Add(sums[i][j], load_first(to, count)) : sums[i][j], to, count);
    }
  }
}

enum class Mode : std::uint8_t { kPacked, kLookingAhead, kInPlace };

template <class T, int kRows, int kVectors, Mode kMode>
void multiply_outer(const GemmTile<T>& tile) {
  const Tag<T> d;
  constexpr std::int64_t kWidth = kVectors * kLanes<T>;
  const MatrixView<const T> a = tile.a;
  const MatrixView<const T> b = tile.b;
  const std::int64_t depth = tile.depth;
  const bool prefetch_b = tile.prefetch_b;
  T* panel = tile.panels;
  Lookahead ahead;
  if constexpr (kMode == Mode::kLookingAhead) ahead = *tile.lookahead;

  for (std::int64_t column = 0; column < tile.columns; column += kWidth) {
    T* const c = tile.c.data + column;
    Vector<T> sums[kRows][kVectors];
    SHARDLOOP_UNROLL
    for (int i = 0; i < kRows; ++i) {
      SHARDLOOP_UNROLL
      for (int j = 0; j < kVectors; ++j) sums[i][j] = hn::Zero(d);
    }
    for (int i = 0; i < kRows && depth >= kMinDepthToPrefetchC; ++i) {
      SHARDLOOP_UNROLL
      for (std::size_t j = 0; j < kWidth; j += kAlignment / sizeof(T)) {
        __builtin_prefetch(c + i * tile.c.row_stride + j);
      }
    }

    for (std::int64_t p = 0; p < depth; ++p) {
      if constexpr (kMode == Mode::kLookingAhead) advance(ahead);
      Vector<T> row[kVectors];
      SHARDLOOP_UNROLL
      for (int j = 0; j < kVectors; ++j) {
        if constexpr (kMode == Mode::kInPlace) {
          const T* from = b.data + p * b.row_stride + column + j * kLanes<T>;
          row[j] = hn::LoadU(d, from);
          if (prefetch_b && j * sizeof(row[j]) % kAlignment == 0)
            fetch_line(address(from) + sizeof(row));
          if constexpr (kRows == kTileRows) hn::Store(row[j], d, panel + j * kLanes<T>);
        } else {
          row[j] = hn::Load(d, panel + j * kLanes<T>);
        }
      }
      if constexpr (kMode != Mode::kInPlace || kRows == kTileRows) panel += kWidth;
      SHARDLOOP_UNROLL
      for (int i = 0; i < kRows; ++i) {
        const Vector<T> factor = hn::Set(d, *a.at(i, p));
        SHARDLOOP_UNROLL
        for (int j = 0; j < kVectors; ++j) sums[i][j] = hn::MulAdd(factor, row[j], sums[i][j]);
      }
    }

    // Constant arguments leave the usual cases without a branch for each vector.
    const std::int64_t last_count = tile.columns - column - (kWidth - kLanes<T>);
    if (kMode != Mode::kInPlace && last_count < kLanes<T>) {
      store_sums(sums, c, tile.c.row_stride, last_count, tile.accumulate);
    } else if (tile.accumulate) {
      store_sums(sums, c, tile.c.row_stride, kLanes<T>, true);
    } else {
      store_sums(sums, c, tile.c.row_stride, kLanes<T>, false);
    }
  }
  if constexpr (kMode == Mode::kLookingAhead) *tile.lookahead = ahead;
}

template <class T, int kColumns>
HWY_INLINE void add_dot_step(const T* const (&rows)[kDotRows], MatrixView<const T> b,
                             std::int64_t p, std::int64_t count,
                             Vector<T> (&sums)[kDotRows * kColumns]) {
  Vector<T> factors[kDotRows];
  SHARDLOOP_UNROLL
  for (int i = 0; i < kDotRows; ++i) factors[i] = load_first(rows[i] + p, count);
  SHARDLOOP_UNROLL
  for (int j = 0; j < kColumns; ++j) {
    const Vector<T> column = load_first(b.data + j * b.column_stride + p, count);
    SHARDLOOP_UNROLL
    for (int i = 0; i < kDotRows; ++i) {
      Vector<T>& sum = sums[i * kColumns + j];
      sum = hn::MulAdd(factors[i], column, sum);
    }
  }
}

// Leaves the sum of the lanes of `vectors[i]` in `totals[i]`, and may fill a vector beyond those.
// Adding neighbours in two vectors at once takes a third of the work of summing each by itself.
template <class T, int kCount, int kSpan = kLanes<T>>
HWY_INLINE void sum_lanes(const Vector<T> (&vectors)[kCount], T* totals) {
  const Tag<T> d;
  if constexpr (kSpan == 1) {
    SHARDLOOP_UNROLL
    for (int i = 0; i < kCount; ++i) hn::Store(vectors[i], d, totals + i * kLanes<T>);
  } else {
    Vector<T> halves[(kCount + 1) / 2];
    SHARDLOOP_UNROLL
    for (int i = 0; i < kCount; i += 2) {
      const Vector<T> high = vectors[i + 1 < kCount ? i + 1 : i];
      halves[i / 2] =
          hn::Add(hn::ConcatEven(d, high, vectors[i]), hn::ConcatOdd(d, high, vectors[i]));
    }
    sum_lanes<T, (kCount + 1) / 2, kSpan / 2>(halves, totals);
  }
}

template <class T, int kColumns>
void multiply_dot(const GemmTile<T>& tile) {
  const Tag<T> d;
  const T* rows[kDotRows];
  Vector<T> sums[kDotRows * kColumns];
  SHARDLOOP_UNROLL
  for (int i = 0; i < kDotRows; ++i) {
    // A short tile repeats its last row, which saves a kernel for each height.
    rows[i] = tile.a.at(std::min<std::int64_t>(i, tile.rows - 1), 0);
    SHARDLOOP_UNROLL
    for (int j = 0; j < kColumns; ++j) sums[i * kColumns + j] = hn::Zero(d);
  }

  std::int64_t p = 0;
  for (; p + kLanes<T> <= tile.depth; p += kLanes<T>) {
    add_dot_step<T, kColumns>(rows, tile.b, p, kLanes<T>, sums);
  }
  if (p < tile.depth) add_dot_step<T, kColumns>(rows, tile.b, p, tile.depth - p, sums);

  HWY_ALIGN T totals[kDotRows * kColumns + kLanes<T>];
  sum_lanes<T>(sums, totals);
  SHARDLOOP_UNROLL
  for (int i = 0; i < kDotRows; ++i) {
    if (i >= tile.rows) break;
    SHARDLOOP_UNROLL
    for (int j = 0; j < kColumns; ++j) {
      const T sum = totals[i * kColumns + j];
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
  constexpr int kMoved = 8;
  const hn::CappedTag<T, kMoved> d;
  // A few columns at a time, so that both the reads and the writes are short runs.
  constexpr std::int64_t kRun = 8;
  const std::int64_t two_runs = 2 * kRun * a.column_stride * std::int64_t{sizeof(T)};
  for (std::int64_t begin = 0; begin < depth; begin += kRun) {
    const std::int64_t end = std::min(depth, begin + kRun);
    T* strip = strips;
    for (std::int64_t i = 0; i < rows; i += kTileRows, strip += strip_stride) {
      for (std::int64_t p = begin; p < end; ++p) {
        const T* from = a.data + p * a.column_stride + i;
        T* to = strip + p * kTileRows;
        fetch_line(address(from) + two_runs);
        if (i + kMoved > rows) {
          std::copy_n(from, rows - i, to);
          continue;
        }
        SHARDLOOP_UNROLL
        for (std::size_t lane = 0; lane < kMoved; lane += hn::MaxLanes(d)) {
          hn::StoreU(hn::LoadU(d, from + lane), d, to + lane);
        }
      }
    }
  }
}

template <class T, int kVectors, int kRows = kVectors <= 2 ? kTallRows : kTileRows>
constexpr void list_outer(GemmKernels<T>& kernels) {
  kernels.packed[kRows - 1][kVectors - 1] = multiply_outer<T, kRows, kVectors, Mode::kPacked>;
  kernels.in_place[kRows - 1][kVectors - 1] = multiply_outer<T, kRows, kVectors, Mode::kInPlace>;
  kernels.looking_ahead[kVectors - 1] = multiply_outer<T, kTileRows, kVectors, Mode::kLookingAhead>;
  if constexpr (kRows > 1) {
    list_outer<T, kVectors, kRows - 1>(kernels);
  } else if constexpr (kVectors > 1) {
    list_outer<T, kVectors - 1>(kernels);
  }
}

template <class T, int kVectors = GemmKernels<T>::kMaxRowVectors>
constexpr void list_single_rows(GemmKernels<T>& kernels) {
  kernels.in_place[0][kVectors - 1] = multiply_outer<T, 1, kVectors, Mode::kInPlace>;
  if constexpr (kVectors > 1) list_single_rows<T, kVectors - 1>(kernels);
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
                         .tall_rows = kTallRows,
                         .dot_rows = kDotRows,
                         .dot_columns = kDotColumns,
                         .large_l2 = HWY_TARGET == HWY_AVX3,
                         .copy = copy_matrix<T>,
                         .pack_strips = pack_strips<T>};
  list_outer<T, kTileVectors>(kernels);
  list_single_rows(kernels);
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
