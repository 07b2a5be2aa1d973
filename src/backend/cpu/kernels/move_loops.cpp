// Copies of strided matrices.

#include <algorithm>
#include <complex>
#include <cstdint>
#include <cstring>
#include <string>
#include <type_traits>

#include "backend/cpu/gemm_kernels.h"
#include "backend/cpu/kernels/loops.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/kernels/move_loops.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backend/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace shardloop::cpu::HWY_NAMESPACE {
namespace {

// The C library's copy is faster than a loop only once its call is paid for.
constexpr std::int64_t kLongRowBytes = 512;

template <class T>
void move_elements(const Move& move) {
  for (std::int64_t i = 0; i < move.rows; ++i) {
    const T* from = reinterpret_cast<const T*>(move.from) + i * move.row_stride;
    T* to = reinterpret_cast<T*>(move.to) + i * move.to_stride;
    for (std::int64_t j = 0; j < move.columns; ++j) to[j] = from[j * move.column_stride];
  }
}

// Rows at least as long as `d`. The last vector of each overlaps the one before.
template <bool kFill, class D>
HWY_INLINE void move_vectors(D d, const Move move) {
  using T = hn::TFromD<D>;
  constexpr std::int64_t kCount = hn::MaxLanes(D());
  const std::int64_t last = move.columns - kCount;
  for (std::int64_t i = 0; i < move.rows; ++i) {
    const T* from = reinterpret_cast<const T*>(move.from) + i * move.row_stride;
    T* to = reinterpret_cast<T*>(move.to) + i * move.to_stride;
    const auto end = kFill ? hn::Set(d, *from) : hn::LoadU(d, from + last);
    for (std::int64_t j = 0; j < last; j += kCount) {
      hn::StoreU(kFill ? end : hn::LoadU(d, from + j), d, to + j);
    }
    hn::StoreU(end, d, to + last);
  }
}

template <class T, bool kFill, std::int64_t kCount = kLanes<T>>
HWY_INLINE void move_rows(const Move& move) {
  if (move.columns >= kCount) return move_vectors<kFill>(hn::CappedTag<T, kCount>(), move);
  if constexpr (kCount > 4) {
    move_rows<T, kFill, kCount / 2>(move);
  } else {
    move_elements<T>(move);
  }
}

// The matrix product's packing transposes squares in registers, and does no arithmetic.
template <class Float>
void transpose(const Move& move) {
  gemm_kernels<Float>().copy({reinterpret_cast<const Float*>(move.from), 1, move.column_stride},
                             move.rows, move.columns,
                             {reinterpret_cast<Float*>(move.to), move.to_stride}, move.columns);
}

template <class T>
void move_bits(const Move& move) {
  constexpr std::int64_t kSize = sizeof(T);
  if (move.column_stride == 0) return move_rows<T, true>(move);
  if (move.column_stride == 1) {
    if (move.columns * kSize < kLongRowBytes) return move_rows<T, false>(move);
    for (std::int64_t i = 0; i < move.rows; ++i) {
      std::memcpy(move.to + i * move.to_stride * kSize, move.from + i * move.row_stride * kSize,
                  move.columns * kSize);
    }
    return;
  }
  if constexpr (kSize >= 4) {
    if (move.row_stride == 1 && 2 * std::min(move.rows, move.columns) > kLanes<T>) {
      return transpose<std::conditional_t<kSize == 4, float, double>>(move);
    }
  }
  move_elements<T>(move);
}

Move::Loop find_move(DType dtype) {
  if (dtype == DType::kString) return move_elements<std::string>;
  if (dtype == DType::kComplex128) return move_elements<std::complex<double>>;
  switch (size_of(dtype)) {
    case 1: return move_bits<std::uint8_t>;
    case 2: return move_bits<std::uint16_t>;
    case 4: return move_bits<std::uint32_t>;
    default: return move_bits<std::uint64_t>;
  }
}

}  // namespace
}  // namespace shardloop::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shardloop::cpu {

HWY_EXPORT(find_move);

Move::Loop move_loop(DType dtype) { return HWY_DYNAMIC_DISPATCH(find_move)(dtype); }

}  // namespace shardloop::cpu
#endif
