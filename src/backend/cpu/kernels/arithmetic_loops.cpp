// Floating-point arithmetic: single steps, and the formulas.

#include <algorithm>
#include <array>
#include <cstdint>

#include "backend/cpu/kernels/formulas.h"
#include "backend/cpu/kernels/loops.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/kernels/arithmetic_loops.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backend/cpu/kernels/arithmetic-inl.h"

HWY_BEFORE_NAMESPACE();
namespace shardloop::cpu::HWY_NAMESPACE {
namespace {

using formulas::Fixed;
using formulas::In;
using formulas::Keep;
using formulas::Op;

template <Prim kPrim, class V>
HWY_INLINE V apply(V x) {
  const hn::DFromV<V> d;
  if constexpr (kPrim == Prim::kNeg) return hn::Neg(x);
  if constexpr (kPrim == Prim::kAbs) return hn::Abs(x);
  if constexpr (kPrim == Prim::kSqrt) return hn::Sqrt(x);
  // Without an instruction for rounding, Highway loses the sign of zero.
  if constexpr (kPrim == Prim::kFloor) return hn::CopySign(hn::Floor(x), x);
  if constexpr (kPrim == Prim::kCeil) return hn::CopySign(hn::Ceil(x), x);
  if constexpr (kPrim == Prim::kSign) {
    const V unit = hn::IfThenZeroElse(hn::Eq(x, hn::Zero(d)), hn::CopySign(hn::Set(d, 1), x));
    return hn::IfThenElse(hn::IsNaN(x), x, unit);
  }
}

template <Prim kPrim, class V>
HWY_INLINE auto apply(V x, V y) {
  if constexpr (kPrim == Prim::kFloorDiv) {
    return apply<Prim::kFloor>(hn::Div(x, y));
  } else {
    return combine<kPrim>(x, y);
  }
}

template <Prim kPrim, class Mask, class V>
HWY_INLINE V apply(Mask condition, V x, V y) {
  return hn::IfThenElse(condition, x, y);
}

// How many operands a formula takes, and how many results it gives.
template <class Formula>
constexpr int kOperands = 0;
template <int kIndex>
constexpr int kOperands<In<kIndex>> = kIndex + 1;
template <Prim kPrim, class... Operands>
constexpr int kOperands<Op<kPrim, Operands...>> = std::max({kOperands<Operands>...});
template <int kIndex, class Step>
constexpr int kOperands<Keep<kIndex, Step>> = kOperands<Step>;
template <class Formula, class... Splats>
constexpr int kOperands<Fixed<Formula, Splats...>> = kOperands<Formula>;

template <class Formula>
constexpr int kResults = 1;
template <Prim kPrim, class... Operands>
constexpr int kResults<Op<kPrim, Operands...>> = std::max({kResults<Operands>...});
template <int kIndex, class Step>
constexpr int kResults<Keep<kIndex, Step>> = std::max(kIndex + 1, kResults<Step>);
template <class Formula, class... Splats>
constexpr int kResults<Fixed<Formula, Splats...>> = kResults<Formula>;

template <class V>
struct Evaluator {
  const V* operands;
  V* results;

  template <int kIndex>
  HWY_INLINE V operator()(In<kIndex>) const {
    return operands[kIndex];
  }
  template <Prim kPrim, class... Operands>
  HWY_INLINE auto operator()(Op<kPrim, Operands...>) const {
    return apply<kPrim>((*this)(Operands())...);
  }
  template <int kIndex, class Step>
  HWY_INLINE V operator()(Keep<kIndex, Step>) const {
    return results[kIndex] = (*this)(Step());
  }
  template <class Formula, class... Splats>
  HWY_INLINE V operator()(Fixed<Formula, Splats...>) const {
    return (*this)(Formula());
  }
};

template <class T, class Formula>
void run_formula(const Call& call, Slots slots, std::int64_t count) {
  const Tag<T> d;
  constexpr int kIn = kOperands<Formula>;
  constexpr int kOut = kResults<Formula>;
  constexpr unsigned kSplats = formulas::kSplats<Formula>;
  constexpr int kVectors = std::min<int>(2, kBlock / kLanes<T>);
  Source<T> from[kIn];
  Vector<T> splats[kIn];
  T* to[kOut];
  SHARDLOOP_UNROLL
  for (int k = 0; k < kIn; ++k) {
    from[k] = call.operand<T>(slots, k);
    if constexpr (kSplats != 0) from[k].mask = -1;
    splats[k] = hn::LoadU(d, from[k].data);
  }
  SHARDLOOP_UNROLL
  for (int k = 0; k < kOut; ++k) to[k] = call.result<T>(slots, k);

  for (std::int64_t i = 0; i < count; i += kVectors * kLanes<T>) {
    Vector<T> results[kVectors][kOut];
    SHARDLOOP_UNROLL
    for (int j = 0; j < kVectors; ++j) {
      Vector<T> operands[kIn];
      SHARDLOOP_UNROLL
      for (int k = 0; k < kIn; ++k) {
        const bool splat = (kSplats >> k & 1U) != 0;
        operands[k] = splat ? splats[k] : hn::LoadU(d, from[k].at(i) + j * kLanes<T>);
      }
      results[j][0] = Evaluator<Vector<T>>{operands, results[j]}(Formula());
    }
    SHARDLOOP_UNROLL
    for (int k = 0; k < kOut; ++k) {
      SHARDLOOP_UNROLL
      for (int j = 0; j < kVectors; ++j) hn::StoreU(results[j][k], d, to[k] + i + j * kLanes<T>);
    }
  }
}

template <class T, Prim kPrim>
constexpr Call::Loop kUnary = run_formula<T, Op<kPrim, In<0>>>;
template <class T, Prim kPrim>
constexpr Call::Loop kBinary = run_formula<T, Op<kPrim, In<0>, In<1>>>;

template <class T>
Call::Loop find_step(Prim prim) {
  switch (prim) {
    case Prim::kNeg: return kUnary<T, Prim::kNeg>;
    case Prim::kAbs: return kUnary<T, Prim::kAbs>;
    case Prim::kSign: return kUnary<T, Prim::kSign>;
    case Prim::kSqrt: return kUnary<T, Prim::kSqrt>;
    case Prim::kFloor: return kUnary<T, Prim::kFloor>;
    case Prim::kCeil: return kUnary<T, Prim::kCeil>;
    case Prim::kAdd: return kBinary<T, Prim::kAdd>;
    case Prim::kSub: return kBinary<T, Prim::kSub>;
    case Prim::kMul: return kBinary<T, Prim::kMul>;
    case Prim::kDiv: return kBinary<T, Prim::kDiv>;
    case Prim::kFloorDiv: return kBinary<T, Prim::kFloorDiv>;
    case Prim::kMax: return kBinary<T, Prim::kMax>;
    case Prim::kMin: return kBinary<T, Prim::kMin>;
    default: return nullptr;
  }
}

Call::Loop find_arithmetic(Prim prim, DType dtype) {
  if (dtype == DType::kFloat32) return find_step<float>(prim);
  return dtype == DType::kFloat64 ? find_step<double>(prim) : nullptr;
}

template <class... Formulas>
constexpr std::array<Call::Loop, sizeof...(Formulas)> loops_of(formulas::List<Formulas...>) {
  return {run_formula<float, Formulas>...};
}

Call::Loop find_formula(int index) { return loops_of(formulas::All())[index]; }

}  // namespace
}  // namespace shardloop::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shardloop::cpu {

HWY_EXPORT(find_arithmetic);
HWY_EXPORT(find_formula);

Call::Loop arithmetic_loop(Prim prim, DType dtype) {
  return HWY_DYNAMIC_DISPATCH(find_arithmetic)(prim, dtype);
}

Call::Loop formula_loop(int index) { return HWY_DYNAMIC_DISPATCH(find_formula)(index); }

}  // namespace shardloop::cpu
#endif
