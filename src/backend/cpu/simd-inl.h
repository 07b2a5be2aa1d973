// What every Highway source needs. Like those, it is compiled once for each instruction set.

#if defined(SHARDLOOP_SIMD_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SHARDLOOP_SIMD_INL_H
#undef SHARDLOOP_SIMD_INL_H
#else
#define SHARDLOOP_SIMD_INL_H
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <cstdint>

// Arrays of vectors stay in registers only if every loop over them is unrolled. With a
// sanitiser's checks on each access, the unrolled code would take minutes to compile.
#if HWY_IS_ASAN || HWY_IS_TSAN
#define SHARDLOOP_UNROLL
#else
#define SHARDLOOP_UNROLL _Pragma("GCC unroll 16")
#endif

// For a lambda whose constant arguments remove its branches, or index an array of vectors.
#define SHARDLOOP_INLINE_LAMBDA HWY_ATTR __attribute__((always_inline))

HWY_BEFORE_NAMESPACE();
namespace shardloop::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

template <class T>
using Tag = hn::ScalableTag<T>;
template <class T>
using Vector = hn::Vec<Tag<T>>;
template <class T>
inline constexpr std::int64_t kLanes = hn::MaxLanes(Tag<T>());

inline constexpr bool kHas32Registers = HWY_TARGET == HWY_AVX3;

/// Into the second-level cache. It takes an integer because the address may lie outside any object.
HWY_INLINE void fetch_line(std::uintptr_t address) {
  constexpr int kIntoL2 = 2;
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  __builtin_prefetch(reinterpret_cast<const void*>(address), 0, kIntoL2);
}

/// Reads no more than `count` elements. The other lanes are zero.
template <class T>
HWY_INLINE Vector<T> load_first(const T* from, std::int64_t count) {
  const Tag<T> d;
  if (count >= kLanes<T>) return hn::LoadU(d, from);
  // Highway distrusts AVX2's masked load, since AMD's manual lets unused lanes fault. No processor
  // does so, and compilers emit it. Going through memory would stall for a dozen cycles.
#if HWY_MEM_OPS_MIGHT_FAULT && (HWY_TARGET != HWY_AVX2 || HWY_IS_ASAN || HWY_IS_MSAN)
  HWY_ALIGN T lanes[kLanes<T>] = {};
  SHARDLOOP_UNROLL
  for (int i = 0; i < kLanes<T> - 1; ++i) {
    if (i < count) lanes[i] = from[i];
  }
  return hn::Load(d, lanes);
#else
  return hn::MaskedLoad(hn::FirstN(d, std::max<std::int64_t>(count, 0)), d, from);
#endif
}

/// Stores fewer lanes than `value` has: a half, a quarter and so on, as `count` has those bits.
template <class D>
HWY_INLINE void store_halves(hn::Vec<D> value, hn::TFromD<D>* to, std::int64_t count) {
  const hn::Half<D> half;
  constexpr std::int64_t kHalf = hn::MaxLanes(half);
  auto rest = hn::LowerHalf(half, value);
  if (count >= kHalf) {
    hn::StoreU(rest, half, to);
    rest = hn::UpperHalf(half, value);
    to += kHalf;
    count -= kHalf;
  }
  if constexpr (kHalf > 1) store_halves<hn::Half<D>>(rest, to, count);
}

template <class T>
HWY_INLINE void store_first(Vector<T> value, T* to, std::int64_t count) {
  const Tag<T> d;
  if (count >= kLanes<T>) return hn::StoreU(value, d, to);
#if HWY_MEM_OPS_MIGHT_FAULT
  store_halves<Tag<T>>(value, to, count);
#else
  hn::BlendedStore(value, hn::FirstN(d, count), d, to);
#endif
}

}  // namespace shardloop::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
