// The primitives that element-wise loops and reductions share, for vectors and for integers.

#if defined(SHARDLOOP_ARITHMETIC_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SHARDLOOP_ARITHMETIC_INL_H
#undef SHARDLOOP_ARITHMETIC_INL_H
#else
#define SHARDLOOP_ARITHMETIC_INL_H
#endif

#include <concepts>
#include <type_traits>

#include "backend/cpu/kernels/loops.h"
#include "backend/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace shardloop::cpu::HWY_NAMESPACE {

/// For vectors of floating-point numbers. Comparisons give masks.
template <Prim kPrim, class V>
HWY_INLINE auto combine(V x, V y) {
  if constexpr (kPrim == Prim::kAdd) return hn::Add(x, y);
  if constexpr (kPrim == Prim::kSub) return hn::Sub(x, y);
  if constexpr (kPrim == Prim::kMul) return hn::Mul(x, y);
  if constexpr (kPrim == Prim::kDiv) return hn::Div(x, y);
  // What hn::Max and hn::Min do with NaN depends on the instruction set.
  if constexpr (kPrim == Prim::kMax)
    return hn::IfThenElse(hn::Or(hn::Gt(x, y), hn::IsNaN(x)), x, y);
  if constexpr (kPrim == Prim::kMin)
    return hn::IfThenElse(hn::Or(hn::Lt(x, y), hn::IsNaN(x)), x, y);
  if constexpr (kPrim == Prim::kEq) return hn::Eq(x, y);
  if constexpr (kPrim == Prim::kLt) return hn::Lt(x, y);
  if constexpr (kPrim == Prim::kLe) return hn::Le(x, y);
}

/// Integers wrap around.
template <Prim kPrim, std::integral T>
HWY_INLINE T combine_integers(T x, T y) {
  using Bits = std::make_unsigned_t<T>;
  if constexpr (kPrim == Prim::kAdd) return static_cast<Bits>(x) + static_cast<Bits>(y);
  if constexpr (kPrim == Prim::kSub) return static_cast<Bits>(x) - static_cast<Bits>(y);
  if constexpr (kPrim == Prim::kMul) return static_cast<Bits>(x) * static_cast<Bits>(y);
  if constexpr (kPrim == Prim::kMax) return x > y ? x : y;
  if constexpr (kPrim == Prim::kMin) return x < y ? x : y;
  if constexpr (kPrim == Prim::kAnd) return x & y;
  if constexpr (kPrim == Prim::kOr) return x | y;
}

}  // namespace shardloop::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
