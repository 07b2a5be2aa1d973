// Mathematical functions: Highway's, extended to the whole range of each type.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>

#include "backend/cpu/kernels/loops.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/kernels/math_loops.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

// These come after foreach_target.h.
#include <hwy/contrib/math/math-inl.h>

#include "backend/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace shardloop::cpu::HWY_NAMESPACE {
namespace {

template <class T>
constexpr T kInfinity = std::numeric_limits<T>::infinity();

template <class T>
HWY_INLINE Vector<T> exp_of(Vector<T> x) {
  const Tag<T> d;
  // Large enough to overflow, but not to wrap the exponent around.
  const Vector<T> limit = hn::Set(d, sizeof(T) == 4 ? 100 : 720);
  return hn::IfThenElse(hn::IsNaN(x), x, hn::Exp(d, hn::Min(x, limit)));
}

// `logarithm`, where `x` is positive and finite.
template <class T>
HWY_INLINE Vector<T> guard_log(Vector<T> x, Vector<T> logarithm) {
  const Tag<T> d;
  const Vector<T> edge = hn::IfThenElse(hn::Eq(x, hn::Zero(d)), hn::Set(d, -kInfinity<T>),
                                        hn::Set(d, std::numeric_limits<T>::quiet_NaN()));
  const Vector<T> positive = hn::IfThenElse(hn::Eq(x, hn::Set(d, kInfinity<T>)), x, logarithm);
  return hn::IfThenElse(hn::Gt(x, hn::Zero(d)), positive, edge);
}

// erf(x) = tanh(x p(x²)), for a polynomial fitted to one unit in float32's last place. From 4 on,
// the result rounds to 1.
HWY_INLINE Vector<float> atanh_of_erf(Vector<float> x) {
  const Tag<float> d;
  const Vector<float> square = hn::Min(hn::Mul(x, x), hn::Set(d, 16));
  Vector<float> ratio = hn::Set(d, 1.41856671e-07F);
  for (const float coefficient : {-5.66854811e-06F, 8.7637733e-05F, -0.000619785619F,
                                  -0.000191829846F, 0.102769055F, 1.12837927F}) {
    ratio = hn::MulAdd(ratio, square, hn::Set(d, coefficient));
  }
  return hn::Mul(x, ratio);
}

template <class T, Prim kPrim>
HWY_INLINE Vector<T> function_of(Vector<T> x) {
  const Tag<T> d;
  const Vector<T> one = hn::Set(d, 1);
  if constexpr (kPrim == Prim::kExp) return exp_of<T>(x);
  if constexpr (kPrim == Prim::kLog) return guard_log<T>(x, hn::Log(d, x));
  if constexpr (kPrim == Prim::kLog1p) return guard_log<T>(hn::Add(x, one), hn::Log1p(d, x));
  if constexpr (kPrim == Prim::kTanh) return hn::IfThenElse(hn::IsNaN(x), x, hn::Tanh(d, x));
  if constexpr (kPrim == Prim::kErf) return function_of<T, Prim::kTanh>(atanh_of_erf(x));
  if constexpr (kPrim == Prim::kSigmoid) {
    const Vector<T> small = exp_of<T>(hn::Neg(hn::Abs(x)));
    return hn::Div(hn::IfThenElse(hn::Lt(x, hn::Zero(d)), small, one), hn::Add(one, small));
  }
}

template <class T, Prim kPrim>
HWY_FLATTEN void run_function(const Call& call, Slots slots, std::int64_t count) {
  const Tag<T> d;
  const Source<T> from = call.operand<T>(slots, 0);
  T* to = call.result<T>(slots);
  for (std::int64_t i = 0; i < count; i += kLanes<T>) {
    hn::StoreU(function_of<T, kPrim>(hn::LoadU(d, from.at(i))), d, to + i);
  }
}

// Stores `y`, except that each lane of `count` that is not `good` becomes `exact(lane)`.
template <class T, class Exact>
HWY_INLINE void store_mended(Vector<T> y, hn::Mask<Tag<T>> good, T* to, std::int64_t count,
                             const Exact& exact) {
  const Tag<T> d;
  if (hn::AllTrue(d, good)) return hn::StoreU(y, d, to);
  HWY_ALIGN T lanes[kLanes<T>];
  HWY_ALIGN T done[kLanes<T>];
  hn::Store(y, d, lanes);
  hn::Store(hn::IfThenElseZero(good, hn::Set(d, 1)), d, done);
  for (std::int64_t lane = 0; lane < std::min(kLanes<T>, count); ++lane) {
    if (done[lane] == 0) lanes[lane] = exact(lane);
  }
  hn::StoreU(hn::Load(d, lanes), d, to);
}

// Highway subtracts multiples of a pi of limited length. That is too coarse for a large argument,
// or one very near a zero of the function, and those few are left to the C library.
template <class T, Prim kPrim>
HWY_FLATTEN void run_wave(const Call& call, Slots slots, std::int64_t count) {
  const Tag<T> d;
  const Vector<T> largest = hn::Set(d, 30000);
  const Vector<T> nearest = hn::Set(d, 0x1p-20);
  const Source<T> source = call.operand<T>(slots, 0);
  T* to = call.result<T>(slots);
  for (std::int64_t i = 0; i < count; i += kLanes<T>) {
    const T* from = source.at(i);
    const Vector<T> x = hn::LoadU(d, from);
    const Vector<T> y = kPrim == Prim::kCos
                            ? hn::Cos(d, x)
                            : hn::IfThenElse(hn::Eq(x, hn::Zero(d)), x, hn::Sin(d, x));
    const auto good =
        hn::And(hn::Le(hn::Abs(x), largest), hn::Ge(hn::Abs(y), hn::Mul(hn::Abs(x), nearest)));
    store_mended(y, good, to + i, count - i, [from](std::int64_t lane) {
      return kPrim == Prim::kCos ? std::cos(from[lane]) : std::sin(from[lane]);
    });
  }
}

// Applies `kFunction` to a vector of bases and one of exponents, as float64.
template <auto kFunction>
HWY_INLINE Vector<float> in_double(const float* base, const float* exponent) {
  const Tag<double> wide;
  const hn::Half<Tag<float>> half;
  hn::Vec<hn::Half<Tag<float>>> halves[2];
  SHARDLOOP_UNROLL
  for (std::int64_t k = 0; k < 2; ++k) {
    const Vector<double> x = hn::PromoteTo(wide, hn::LoadU(half, base + k * kLanes<double>));
    const Vector<double> y = hn::PromoteTo(wide, hn::LoadU(half, exponent + k * kLanes<double>));
    halves[k] = hn::DemoteTo(half, kFunction(x, y));
  }
  return hn::Combine(Tag<float>(), halves[1], halves[0]);
}

HWY_INLINE Vector<double> square_or_cube(Vector<double> x, Vector<double> y) {
  const Vector<double> square = hn::Mul(x, x);
  return hn::IfThenElse(hn::Eq(y, hn::Set(Tag<double>(), 3)), hn::Mul(square, x), square);
}

HWY_INLINE Vector<double> size_of_power(Vector<double> x, Vector<double> y) {
  return exp_of<double>(hn::Mul(y, function_of<double, Prim::kLog>(hn::Abs(x))));
}

// float64 has digits enough to take a float32 power by multiplying, or by way of its logarithm.
HWY_FLATTEN void run_float_power(const Call& call, Slots slots, std::int64_t count) {
  const Tag<float> d;
  const Source<float> bases = call.operand<float>(slots, 0);
  const Source<float> exponents = call.operand<float>(slots, 1);
  auto* to = call.result<float>(slots);
  for (std::int64_t i = 0; i < count; i += kLanes<float>) {
    const float* base = bases.at(i);
    const float* exponent = exponents.at(i);
    const Vector<float> x = hn::LoadU(d, base);
    const Vector<float> y = hn::LoadU(d, exponent);
    const auto multiplied = hn::Or(hn::Eq(y, hn::Set(d, 2)), hn::Eq(y, hn::Set(d, 3)));
    const Vector<float> product = in_double<square_or_cube>(base, exponent);
    if (hn::AllTrue(d, multiplied)) {
      hn::StoreU(product, d, to + i);
      continue;
    }
    const Vector<float> size = in_double<size_of_power>(base, exponent);
    const Vector<float> middle = hn::Mul(y, hn::Set(d, 0.5F));
    const auto whole = hn::Eq(hn::Floor(y), y);
    const auto odd = hn::And(whole, hn::Lt(hn::Floor(middle), middle));
    // What remains has a negative base and a fraction for an exponent, or is like 0^0 and 1^inf.
    const auto good = hn::AndNot(hn::IsNaN(size), hn::Or(whole, hn::Ge(x, hn::Zero(d))));
    const Vector<float> power = hn::IfThenElse(odd, hn::CopySign(size, x), size);
    store_mended(hn::IfThenElse(multiplied, product, power), good, to + i, count - i,
                 [=](std::int64_t lane) { return std::pow(base[lane], exponent[lane]); });
  }
}

template <class T>
T floor_mod(T x, T y) {
  const T rest = std::fmod(x, y);
  return rest != 0 && (rest < 0) != (y < 0) ? rest + y : rest;
}

template <class T, Prim kPrim>
void run_library(const Call& call, Slots slots, std::int64_t count) {
  const Source<T> x = call.operand<T>(slots, 0);
  const Source<T> y = call.operand<T>(slots, 1);
  T* to = call.result<T>(slots);
  for (std::int64_t i = 0; i < count; ++i) {
    to[i] = kPrim == Prim::kPow ? std::pow(*x.at(i), *y.at(i)) : floor_mod(*x.at(i), *y.at(i));
  }
}

void run_double_erf(const Call& call, Slots slots, std::int64_t count) {
  const Source<double> x = call.operand<double>(slots, 0);
  auto* to = call.result<double>(slots);
  for (std::int64_t i = 0; i < count; ++i) to[i] = std::erf(*x.at(i));
}

template <class T>
Call::Loop find_function(Prim prim) {
  switch (prim) {
    case Prim::kExp: return run_function<T, Prim::kExp>;
    case Prim::kLog: return run_function<T, Prim::kLog>;
    case Prim::kLog1p: return run_function<T, Prim::kLog1p>;
    case Prim::kTanh: return run_function<T, Prim::kTanh>;
    case Prim::kErf: return sizeof(T) == 4 ? run_function<float, Prim::kErf> : run_double_erf;
    case Prim::kSigmoid: return run_function<T, Prim::kSigmoid>;
    case Prim::kSin: return run_wave<T, Prim::kSin>;
    case Prim::kCos: return run_wave<T, Prim::kCos>;
    case Prim::kPow: return sizeof(T) == 4 ? run_float_power : run_library<T, Prim::kPow>;
    case Prim::kFloorMod: return run_library<T, Prim::kFloorMod>;
    default: return nullptr;
  }
}

Call::Loop find_math(Prim prim, DType dtype) {
  if (dtype == DType::kFloat32) return find_function<float>(prim);
  return dtype == DType::kFloat64 ? find_function<double>(prim) : nullptr;
}

}  // namespace
}  // namespace shardloop::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shardloop::cpu {

HWY_EXPORT(find_math);

Call::Loop math_loop(Prim prim, DType dtype) {
  return HWY_DYNAMIC_DISPATCH(find_math)(prim, dtype);
}

}  // namespace shardloop::cpu
#endif
