// The arithmetic of every direct convolution: a few rows by a few vectors, summed in registers.

#include "backend/cpu/kernels/contraction_loops.h"

#include <algorithm>
#include <array>

#include "core/shapes.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/kernels/contraction_loops.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backend/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace shardloop::cpu::HWY_NAMESPACE {
namespace {

// The sums, a row of b and an element of a must fit the vector registers together. Each row also
// takes a general register.
constexpr int rows_of_tile(bool depthwise, std::int64_t vectors) {
  if (depthwise) return kHas32Registers ? 4 : 2;
  return vectors <= (kHas32Registers ? 3 : 1) ? 8 : 6;
}

template <class T, bool kDepthwise>
struct Contractor {
  using Index = std::int64_t;

  static constexpr int kMostRows = rows_of_tile(kDepthwise, 1);
  static constexpr int kMostVectors = kDepthwise || kHas32Registers ? 4 : 2;

  struct Tile {
    const std::byte* a[kMostRows];
    std::byte* c[kMostRows];
  };
  using Multiply = void (*)(const Contraction&, const Tile&);
  using Table = std::array<std::array<Multiply, kMostRows>, kMostVectors>;

  static const T* in(const std::byte* bytes) { return reinterpret_cast<const T*>(bytes); }
  static T* out(std::byte* bytes) { return reinterpret_cast<T*>(bytes); }

  // Calls `visit(sum, row, column, lanes in use)`.
  template <int kRows, int kVectors, class Visit>
  static HWY_INLINE void for_each_sum(Vector<T> (&sums)[kRows][kVectors], Index last,
                                      const Visit& visit) {
    SHARDLOOP_UNROLL
    for (int i = 0; i < kRows; ++i) {
      SHARDLOOP_UNROLL
      for (int j = 0; j < kVectors; ++j) {
        visit(sums[i][j], i, j * kLanes<T>, j == kVectors - 1 ? last : kLanes<T>);
      }
    }
  }

  template <int kRows, int kVectors>
  static HWY_INLINE void add_terms(const Contraction& job, const Tile& tile, Index last,
                                   Vector<T> (&sums)[kRows][kVectors]) {
    const Tag<T> d;
    const auto& [outer, middle, inner] = job.terms;
    for (Index p = 0; p < outer.count; ++p) {
      for (Index q = 0; q < middle.count; ++q) {
        Index in_a = p * outer.a_step + q * middle.a_step;
        const std::byte* b = job.b + p * outer.step + q * middle.step;
        for (Index left = inner.count; left > 0; --left, in_a += inner.a_step, b += inner.step) {
          Vector<T> row[kVectors];
          SHARDLOOP_UNROLL
          for (int j = 0; j < kVectors; ++j) row[j] = hn::LoadU(d, in(b) + j * kLanes<T>);
          SHARDLOOP_UNROLL
          for (int i = 0; i < kRows; ++i) {
            const T* a = in(tile.a[i] + in_a);
            SHARDLOOP_UNROLL
            for (int j = 0; j < kVectors; ++j) {
              const Vector<T> factor =
                  kDepthwise ? load_first(a + j * kLanes<T>, j == kVectors - 1 ? last : kLanes<T>)
                             : hn::Set(d, *a);
              sums[i][j] = hn::MulAdd(factor, row[j], sums[i][j]);
            }
          }
        }
      }
    }
  }

  template <int kRows, int kVectors>
  static void multiply(const Contraction& job, const Tile& tile) {
    const Tag<T> d;
    const Index last = job.columns - (kVectors - 1) * kLanes<T>;
    Vector<T> sums[kRows][kVectors];
    for_each_sum(sums, last,
                 [&](Vector<T>& sum, int, Index, Index) HWY_ATTR { sum = hn::Zero(d); });
    if (job.fetch_c) {
      for_each_sum(sums, last, [&](Vector<T>&, int i, Index j, Index) HWY_ATTR {
        if (j * sizeof(T) % kAlignment == 0) __builtin_prefetch(out(tile.c[i]) + j, 1);
      });
    }
    add_terms(job, tile, last, sums);
    if (job.accumulate) {
      for_each_sum(sums, last, [&](Vector<T>& sum, int i, Index j, Index count) HWY_ATTR {
        sum = hn::Add(sum, load_first(in(tile.c[i]) + j, count));
      });
    }
    if (job.bias != nullptr) {
      for_each_sum(sums, last, [&](Vector<T>& sum, int, Index j, Index count) HWY_ATTR {
        sum = hn::Add(sum, load_first(in(job.bias) + j, count));
      });
    }
    if (job.rectify) {
      for_each_sum(sums, last, [&](Vector<T>& sum, int, Index, Index) HWY_ATTR {
        sum = hn::IfThenZeroElse(hn::Le(sum, hn::Zero(d)), sum);
      });
    }
    for_each_sum(sums, last, [&](Vector<T>& sum, int i, Index j, Index count) HWY_ATTR {
      store_first(sum, out(tile.c[i]) + j, count);
    });
  }

  template <int kVectors = kMostVectors, int kRows = rows_of_tile(kDepthwise, kVectors)>
  static constexpr Table table(Table found = {}) {
    found[kVectors - 1][kRows - 1] = multiply<kRows, kVectors>;
    if constexpr (kRows > 1) return table<kVectors, kRows - 1>(found);
    if constexpr (kVectors > 1) return table<kVectors - 1>(found);
    return found;
  }

  // Makes the innermost loop as long as it can be, without changing the order.
  static void join(Contraction::Nest& nest) {
    auto& [outer, middle, inner] = nest;
    for (int round = 0; round < 2; ++round) {
      if (inner.count == 1) {
        inner = middle;
      } else if (middle.count == 1 || (middle.a_step == inner.count * inner.a_step &&
                                       middle.step == inner.count * inner.step)) {
        inner.count *= middle.count;
      } else {
        return;
      }
      middle = outer;
      outer = {};
    }
  }

  static void contract(const Contraction& given) {
    static constexpr Table kTable = table();
    Contraction job = given;
    join(job.terms);
    join(job.rows);
    const Index vectors = ceil_div(job.columns, kLanes<T>);
    const auto& by_rows = kTable[vectors - 1];
    const auto [outer, middle, inner] = job.rows;
    // Rows are shared out evenly, since a very short tile waits on its own sums.
    const Index rows = outer.count * middle.count * inner.count;
    const Index tiles = ceil_div(rows, rows_of_tile(kDepthwise, vectors));
    Index height = ceil_div(rows, tiles);
    Index tall = rows - tiles * (height - 1);
    Index filled = 0;
    Tile tile;
    for (Index p = 0; p < outer.count; ++p) {
      for (Index q = 0; q < middle.count; ++q) {
        const std::byte* a = job.a + p * outer.a_step + q * middle.a_step;
        std::byte* c = job.c + p * outer.step + q * middle.step;
        for (Index r = 0; r < inner.count; ++r) {
          tile.a[filled] = a + r * inner.a_step;
          tile.c[filled] = c + r * inner.step;
          if (++filled < height) continue;
          by_rows[height - 1](job, tile);
          if (job.upcoming != nullptr) job.upcoming->fetch_some();
          if (--tall == 0) --height;
          filled = 0;
        }
      }
    }
  }

  static void copy(const RowCopy& given) {
    const RowCopy job = given;
    for (Index i = 0; i < job.rows; ++i) {
      const T* from = in(job.from + i * job.from_step);
      T* to = out(job.to + i * job.to_step);
      for (Index j = 0; j < job.width; j += kLanes<T>) {
        store_first(load_first(from + j, job.columns - j), to + j, job.width - j);
      }
    }
  }

  static ContractionLoops list() {
    // Machines with AVX-512 have a megabyte of that cache, and others a half or a quarter.
    return {.lanes = kLanes<T>,
            .tile_rows = rows_of_tile(kDepthwise, kMostVectors),
            .panel = kMostVectors * kLanes<T>,
            .block_bytes = kHas32Registers ? 256 << 10 : 128 << 10,
            .contract = contract,
            .copy = Contractor<T, false>::copy};
  }
};

ContractionLoops find_contraction_loops(DType dtype, bool depthwise) {
  if (dtype == DType::kFloat64) {
    return depthwise ? Contractor<double, true>::list() : Contractor<double, false>::list();
  }
  return depthwise ? Contractor<float, true>::list() : Contractor<float, false>::list();
}

}  // namespace
}  // namespace shardloop::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shardloop::cpu {

HWY_EXPORT(find_contraction_loops);

ContractionLoops contraction_loops(DType dtype, bool depthwise) {
  return HWY_DYNAMIC_DISPATCH(find_contraction_loops)(dtype, depthwise);
}

}  // namespace shardloop::cpu
#endif
