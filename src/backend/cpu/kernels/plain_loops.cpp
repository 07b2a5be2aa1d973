// Integers, bools, comparisons, selection and casts: plain C++ that the compiler vectorises for
// each instruction set. Highway lacks many of these for bytes and for 64-bit integers.

#include <bit>
#include <concepts>
#include <cstdint>
#include <limits>
#include <string>
#include <type_traits>

#include "backend/cpu/kernels/loops.h"
#include "ir/failures.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/kernels/plain_loops.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backend/cpu/kernels/arithmetic-inl.h"

HWY_BEFORE_NAMESPACE();
namespace shardloop::cpu::HWY_NAMESPACE {
namespace {

using Byte = std::uint8_t;

template <class To, class From, To (*kFunction)(From)>
void run_unary(const Call& call, Slots slots, std::int64_t count) {
  const Source<From> from = call.operand<From>(slots, 0);
  To* to = call.result<To>(slots);
  for (std::int64_t i = 0; i < count; i += kBlock, to += kBlock) {
    const From* x = from.at(i);
#pragma omp simd
    for (std::int64_t j = 0; j < kBlock; ++j) to[j] = kFunction(x[j]);
  }
}

template <class To, class From, To (*kFunction)(From, From)>
void run_binary(const Call& call, Slots slots, std::int64_t count) {
  const Source<From> left = call.operand<From>(slots, 0);
  const Source<From> right = call.operand<From>(slots, 1);
  To* to = call.result<To>(slots);
  for (std::int64_t i = 0; i < count; i += kBlock, to += kBlock) {
    const From* x = left.at(i);
    const From* y = right.at(i);
#pragma omp simd
    for (std::int64_t j = 0; j < kBlock; ++j) to[j] = kFunction(x[j], y[j]);
  }
}

// For functions that must not see what lies beyond `count`.
template <class To, class From, To (*kFunction)(From, From)>
void run_exactly(const Call& call, Slots slots, std::int64_t count) {
  const Source<From> x = call.operand<From>(slots, 0);
  const Source<From> y = call.operand<From>(slots, 1);
  To* to = call.result<To>(slots);
  for (std::int64_t i = 0; i < count; ++i) to[i] = kFunction(*x.at(i), *y.at(i));
}

template <class Bits>
void run_select(const Call& call, Slots slots, std::int64_t count) {
  const Source<Byte> conditions = call.operand<Byte>(slots, 0);
  const Source<Bits> left = call.operand<Bits>(slots, 1);
  const Source<Bits> right = call.operand<Bits>(slots, 2);
  Bits* to = call.result<Bits>(slots);
  for (std::int64_t i = 0; i < count; i += kBlock, to += kBlock) {
    const Byte* condition = conditions.at(i);
    const Bits* x = left.at(i);
    const Bits* y = right.at(i);
#pragma omp simd
    for (std::int64_t j = 0; j < kBlock; ++j) {
      const auto mask = static_cast<Bits>(Bits{0} - condition[j]);
      to[j] = (x[j] & mask) | (y[j] & ~mask);
    }
  }
}

template <Prim kPrim, class T>
HWY_INLINE T of_integer(T x) {
  const T negated = combine_integers<Prim::kSub, T>(0, x);
  if constexpr (kPrim == Prim::kNeg) return negated;
  if constexpr (kPrim == Prim::kAbs) return x > 0 ? x : negated;
  if constexpr (kPrim == Prim::kSign) return x > 0 ? 1 : (x == 0 ? 0 : -1);
  if constexpr (kPrim == Prim::kNot) return x ^ 1;
}

template <Prim kPrim, class T>
T divide(T x, T y) {
  if (y == 0) ir::fail_division();
  if constexpr (std::is_signed_v<T>) {
    // The lowest integer over -1 would trap.
    if (y == -1) return kPrim == Prim::kFloorDiv ? of_integer<Prim::kNeg>(x) : 0;
    const T rest = x % y;
    if (rest != 0 && (rest < 0) != (y < 0)) return kPrim == Prim::kFloorDiv ? x / y - 1 : rest + y;
  }
  return kPrim == Prim::kFloorDiv ? x / y : x % y;
}

template <class T>
T power(T base, T exponent) {
  if constexpr (std::is_signed_v<T>) {
    if (exponent < 0) ir::fail_negative_power(exponent);
  }
  T result = 1;
  for (; exponent != 0; exponent /= 2) {
    if (exponent % 2 != 0) result = combine_integers<Prim::kMul>(result, base);
    base = combine_integers<Prim::kMul>(base, base);
  }
  return result;
}

template <Prim kPrim, class T>
HWY_INLINE Byte compare(T x, T y) {
  if constexpr (kPrim == Prim::kEq) return x == y;
  if constexpr (kPrim == Prim::kNe) return x != y;
  if constexpr (kPrim == Prim::kLt) return x < y;
  if constexpr (kPrim == Prim::kLe) return x <= y;
}

template <bool kEqual>
Byte compare_strings(const std::string* x, const std::string* y) {
  return (*x == *y) == kEqual;
}

template <class T>
Call::Loop find_comparison(Prim prim) {
  switch (prim) {
    case Prim::kEq: return run_binary<Byte, T, compare<Prim::kEq, T>>;
    case Prim::kNe: return run_binary<Byte, T, compare<Prim::kNe, T>>;
    case Prim::kLt: return run_binary<Byte, T, compare<Prim::kLt, T>>;
    case Prim::kLe: return run_binary<Byte, T, compare<Prim::kLe, T>>;
    default: return nullptr;
  }
}

template <class T, Prim kPrim>
constexpr Call::Loop kUnary = run_unary<T, T, of_integer<kPrim, T>>;
template <class T, Prim kPrim>
constexpr Call::Loop kBinary = run_binary<T, T, combine_integers<kPrim, T>>;

template <class T>
Call::Loop find_integer(Prim prim) {
  switch (prim) {
    case Prim::kNeg: return kUnary<T, Prim::kNeg>;
    case Prim::kSign: return kUnary<T, Prim::kSign>;
    case Prim::kAbs: return kUnary<T, Prim::kAbs>;
    case Prim::kAdd: return kBinary<T, Prim::kAdd>;
    case Prim::kSub: return kBinary<T, Prim::kSub>;
    case Prim::kMul: return kBinary<T, Prim::kMul>;
    case Prim::kMax: return kBinary<T, Prim::kMax>;
    case Prim::kMin: return kBinary<T, Prim::kMin>;
    case Prim::kFloorDiv: return run_exactly<T, T, divide<Prim::kFloorDiv, T>>;
    case Prim::kFloorMod: return run_exactly<T, T, divide<Prim::kFloorMod, T>>;
    case Prim::kPow: return run_exactly<T, T, power<T>>;
    default: return find_comparison<T>(prim);
  }
}

Call::Loop find_logic(Prim prim) {
  switch (prim) {
    case Prim::kNot: return kUnary<Byte, Prim::kNot>;
    case Prim::kAnd: return kBinary<Byte, Prim::kAnd>;
    case Prim::kOr: return kBinary<Byte, Prim::kOr>;
    default: return find_comparison<Byte>(prim);
  }
}

template <class To, class From>
HWY_INLINE To convert(From x) {
  if constexpr (std::floating_point<From> && std::same_as<To, Byte>) {
    return static_cast<Byte>(convert<std::int32_t>(x));
  } else if constexpr (std::floating_point<From> && std::integral<To>) {
    // NaN and whatever does not fit become the lowest integer, as x86 has it.
    constexpr auto kLowest = static_cast<From>(std::numeric_limits<To>::min());
    const From below = x < -kLowest ? x : kLowest;
    return static_cast<To>(below > kLowest ? below : kLowest);
  } else {
    return static_cast<To>(x);
  }
}

template <class From>
HWY_INLINE Byte to_bool(From x) {
  return x != 0;
}

HWY_INLINE std::uint16_t to_bfloat16(float x) { return std::bit_cast<std::uint16_t>(BFloat16(x)); }
HWY_INLINE float from_bfloat16(std::uint16_t x) {
  return static_cast<float>(std::bit_cast<BFloat16>(x));
}

// Images arrive as bytes. The compiler would widen them in two steps, with half-sized vectors.
void run_bytes_to_floats(const Call& call, Slots slots, std::int64_t count) {
  const Tag<float> d;
  const hn::Rebind<Byte, Tag<float>> bytes;
  const Source<Byte> from = call.operand<Byte>(slots, 0);
  auto* to = call.result<float>(slots);
  for (std::int64_t i = 0; i < count; i += kBlock) {
    SHARDLOOP_UNROLL
    for (std::int64_t j = 0; j < kBlock; j += kLanes<float>) {
      const auto whole = hn::PromoteTo(Tag<std::int32_t>(), hn::LoadU(bytes, from.at(i) + j));
      hn::StoreU(hn::ConvertTo(d, whole), d, to + i + j);
    }
  }
}

template <class To, class From>
constexpr Call::Loop kCast = run_unary<To, From, convert<To, From>>;
template <>
constexpr Call::Loop kCast<float, Byte> = run_bytes_to_floats;

// Selecting and copying depend only on an element's size.
template <class Bits>
Call::Loop find_for_bits(Prim prim) {
  return prim == Prim::kSelect ? run_select<Bits> : kCast<Bits, Bits>;
}

Call::Loop find_by_size(Prim prim, DType dtype) {
  switch (dtype == DType::kString ? sizeof(void*) : size_of(dtype)) {
    case 1: return find_for_bits<std::uint8_t>(prim);
    case 2: return find_for_bits<std::uint16_t>(prim);
    case 4: return find_for_bits<std::uint32_t>(prim);
    default: return find_for_bits<std::uint64_t>(prim);
  }
}

Call::Loop find_plain(Prim prim, DType dtype) {
  if (prim == Prim::kSelect) return find_by_size(prim, dtype);
  switch (dtype) {
    case DType::kFloat32: return find_comparison<float>(prim);
    case DType::kFloat64: return find_comparison<double>(prim);
    case DType::kInt32: return find_integer<std::int32_t>(prim);
    case DType::kInt64: return find_integer<std::int64_t>(prim);
    case DType::kUInt8: return find_integer<Byte>(prim);
    case DType::kBool: return find_logic(prim);
    case DType::kString:
      if (prim == Prim::kEq) return run_exactly<Byte, const std::string*, compare_strings<true>>;
      if (prim == Prim::kNe) return run_exactly<Byte, const std::string*, compare_strings<false>>;
      return nullptr;
    default: return nullptr;
  }
}

template <class From>
Call::Loop find_cast_from(DType to) {
  switch (to) {
    case DType::kFloat32: return kCast<float, From>;
    case DType::kFloat64: return kCast<double, From>;
    case DType::kInt32: return kCast<std::int32_t, From>;
    case DType::kInt64: return kCast<std::int64_t, From>;
    case DType::kUInt8: return kCast<Byte, From>;
    case DType::kBool: return run_unary<Byte, From, to_bool<From>>;
    default: return nullptr;
  }
}

Call::Loop find_cast(DType from, DType to) {
  if (from == to) return find_by_size(Prim::kCast, to);
  switch (from) {
    case DType::kFloat32:
      if (to == DType::kBFloat16) return run_unary<std::uint16_t, float, to_bfloat16>;
      return find_cast_from<float>(to);
    case DType::kBFloat16:
      return to == DType::kFloat32 ? run_unary<float, std::uint16_t, from_bfloat16> : nullptr;
    case DType::kFloat64: return find_cast_from<double>(to);
    case DType::kInt32: return find_cast_from<std::int32_t>(to);
    case DType::kInt64: return find_cast_from<std::int64_t>(to);
    case DType::kUInt8:
    case DType::kBool: return find_cast_from<Byte>(to);
    default: return nullptr;
  }
}

}  // namespace
}  // namespace shardloop::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shardloop::cpu {

HWY_EXPORT(find_plain);
HWY_EXPORT(find_cast);

Call::Loop plain_loop(Prim prim, DType dtype) {
  return HWY_DYNAMIC_DISPATCH(find_plain)(prim, dtype);
}

Call::Loop cast_loop(DType from, DType to) { return HWY_DYNAMIC_DISPATCH(find_cast)(from, to); }

}  // namespace shardloop::cpu
#endif
