// The inner loops of reductions.

#include <algorithm>
#include <concepts>
#include <cstdint>
#include <limits>

#include "backend/cpu/kernels/loops.h"
#include "core/errors.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/kernels/fold_loops.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backend/cpu/kernels/arithmetic-inl.h"

HWY_BEFORE_NAMESPACE();
namespace shardloop::cpu::HWY_NAMESPACE {
namespace {

// Independent sums, to hide the latency of each addition.
constexpr int kChains = 4;

template <class T, Prim kPrim>
constexpr T identity() {
  using Limits = std::numeric_limits<T>;
  if constexpr (kPrim == Prim::kMax)
    return Limits::has_infinity ? -Limits::infinity() : Limits::min();
  if constexpr (kPrim == Prim::kMin)
    return Limits::has_infinity ? Limits::infinity() : Limits::max();
  return kPrim == Prim::kMul || kPrim == Prim::kAnd ? 1 : 0;
}

// Folds `kVectors` vectors of columns, each of `count` elements.
template <class T, Prim kPrim, int kVectors>
HWY_INLINE void fold_strip(const Fold& fold, const T* from, T* to, std::int64_t count) {
  Vector<T> sums[kVectors];
  SHARDLOOP_UNROLL
  for (int j = 0; j < kVectors; ++j) {
    sums[j] = fold.resume ? load_first(to + j * kLanes<T>, count)
                          : hn::Set(Tag<T>(), identity<T, kPrim>());
  }
  for (std::int64_t row = 0; row < fold.rows; ++row) {
    SHARDLOOP_UNROLL
    for (int j = 0; j < kVectors; ++j) {
      sums[j] =
          combine<kPrim>(sums[j], load_first(from + row * fold.row_stride + j * kLanes<T>, count));
    }
  }
  SHARDLOOP_UNROLL
  for (int j = 0; j < kVectors; ++j) store_first(sums[j], to + j * kLanes<T>, count);
}

template <std::floating_point T, Prim kPrim>
void fold_columns(const Fold& given) {
  const Fold fold = given;  // Stores cannot change a copy, so it stays in registers.
  for (std::int64_t group = 0; group < fold.groups; ++group) {
    const T* from = reinterpret_cast<const T*>(fold.from) + group * fold.rows * fold.row_stride;
    T* to = reinterpret_cast<T*>(fold.to) + group * fold.width;
    std::int64_t j = 0;
    for (; j + kChains * kLanes<T> <= fold.width; j += kChains * kLanes<T>) {
      fold_strip<T, kPrim, kChains>(fold, from + j, to + j, kLanes<T>);
    }
    for (; j < fold.width; j += kLanes<T>) {
      fold_strip<T, kPrim, 1>(fold, from + j, to + j, fold.width - j);
    }
  }
}

// Folds a run down to one vector.
template <class T, Prim kPrim>
HWY_INLINE Vector<T> fold_run(const T* from, std::int64_t count) {
  const Tag<T> d;
  const Vector<T> neutral = hn::Set(d, identity<T, kPrim>());
  const std::int64_t rest = count % kLanes<T>;
  const std::int64_t whole = count - rest;
  Vector<T> sum = hn::IfThenElse(hn::FirstN(d, rest), load_first(from + whole, rest), neutral);
  std::int64_t i = 0;
  if (whole >= kChains * kLanes<T>) {
    Vector<T> sums[kChains] = {sum, neutral, neutral, neutral};
    for (; i + kChains * kLanes<T> <= whole; i += kChains * kLanes<T>) {
      SHARDLOOP_UNROLL
      for (int j = 0; j < kChains; ++j) {
        sums[j] = combine<kPrim>(sums[j], hn::LoadU(d, from + i + j * kLanes<T>));
      }
    }
    sum = combine<kPrim>(combine<kPrim>(sums[0], sums[1]), combine<kPrim>(sums[2], sums[3]));
  }
  for (; i < whole; i += kLanes<T>) sum = combine<kPrim>(sum, hn::LoadU(d, from + i));
  return sum;
}

// Finishes a vector's worth of runs together, by combining neighbouring lanes of two at a time.
template <std::floating_point T, Prim kPrim>
void fold_runs(const Fold& given) {
  const Tag<T> d;
  const Fold fold = given;
  const T* from = reinterpret_cast<const T*>(fold.from);
  for (std::int64_t first = 0; first < fold.groups; first += kLanes<T>) {
    const std::int64_t count = std::min(kLanes<T>, fold.groups - first);
    Vector<T> sums[kLanes<T>];
    for (std::int64_t i = 0; i < count; ++i, from += fold.rows) {
      sums[i] = fold_run<T, kPrim>(from, fold.rows);
    }
    for (std::int64_t i = count; i < kLanes<T>; ++i) sums[i] = sums[0];
    SHARDLOOP_UNROLL
    for (std::int64_t pairs = kLanes<T> / 2; pairs > 0; pairs /= 2) {
      SHARDLOOP_UNROLL
      for (std::int64_t i = 0; i < pairs; ++i) {
        sums[i] = combine<kPrim>(hn::ConcatEven(d, sums[2 * i + 1], sums[2 * i]),
                                 hn::ConcatOdd(d, sums[2 * i + 1], sums[2 * i]));
      }
    }
    store_first(sums[0], reinterpret_cast<T*>(fold.to) + first, count);
  }
}

template <std::integral T, Prim kPrim>
HWY_INLINE void fold_row(const T* from, T* to, std::int64_t width) {
#pragma omp simd
  for (std::int64_t j = 0; j < width; ++j) to[j] = combine_integers<kPrim>(to[j], from[j]);
}

template <std::integral T, Prim kPrim>
void fold_columns(const Fold& fold) {
  for (std::int64_t group = 0; group < fold.groups; ++group) {
    const T* from = reinterpret_cast<const T*>(fold.from) + group * fold.rows * fold.row_stride;
    T* to = reinterpret_cast<T*>(fold.to) + group * fold.width;
    if (!fold.resume) std::fill_n(to, fold.width, identity<T, kPrim>());
    for (std::int64_t row = 0; row < fold.rows; ++row) {
      fold_row<T, kPrim>(from + row * fold.row_stride, to, fold.width);
    }
  }
}

template <std::integral T, Prim kPrim>
void fold_runs(const Fold& fold) {
  for (std::int64_t group = 0; group < fold.groups; ++group) {
    const T* from = reinterpret_cast<const T*>(fold.from) + group * fold.rows;
    T sum = identity<T, kPrim>();
    std::int64_t i = 0;
    if (fold.rows >= 2 * kBlock) {
      T sums[kBlock];
      std::fill_n(sums, kBlock, sum);
      for (; i + kBlock <= fold.rows; i += kBlock) fold_row<T, kPrim>(from + i, sums, kBlock);
      for (const T part : sums) sum = combine_integers<kPrim>(sum, part);
    }
    for (; i < fold.rows; ++i) sum = combine_integers<kPrim>(sum, from[i]);
    reinterpret_cast<T*>(fold.to)[group] = sum;
  }
}

template <class T, Prim kPrim>
constexpr FoldLoops kLoops{fold_columns<T, kPrim>, fold_runs<T, kPrim>};

template <class T>
FoldLoops find_for_numbers(Prim prim) {
  switch (prim) {
    case Prim::kAdd: return kLoops<T, Prim::kAdd>;
    case Prim::kMul: return kLoops<T, Prim::kMul>;
    case Prim::kMax: return kLoops<T, Prim::kMax>;
    case Prim::kMin: return kLoops<T, Prim::kMin>;
    default: return {};
  }
}

FoldLoops find_folds(Prim prim, DType dtype) {
  switch (dtype) {
    case DType::kFloat32: return find_for_numbers<float>(prim);
    case DType::kFloat64: return find_for_numbers<double>(prim);
    case DType::kInt32: return find_for_numbers<std::int32_t>(prim);
    case DType::kInt64: return find_for_numbers<std::int64_t>(prim);
    case DType::kUInt8: return find_for_numbers<std::uint8_t>(prim);
    case DType::kBool:
      if (prim == Prim::kAnd) return kLoops<std::uint8_t, Prim::kAnd>;
      return prim == Prim::kOr ? kLoops<std::uint8_t, Prim::kOr> : FoldLoops();
    default: return {};
  }
}

}  // namespace
}  // namespace shardloop::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shardloop::cpu {

HWY_EXPORT(find_folds);

FoldLoops fold_loops(Prim combine, DType dtype) {
  const FoldLoops loops = HWY_DYNAMIC_DISPATCH(find_folds)(combine, dtype);
  ensure(loops.columns != nullptr, "a reduction fits the type of its elements");
  return loops;
}

}  // namespace shardloop::cpu
#endif
