#pragma once

// Trees of steps that recur, and so have a loop of their own. Each is defined once, as a type, from
// which come both its loop and the pattern that finds it. The loop rounds after every step.

#include "ir/primitives.h"

namespace shardloop::cpu::formulas {

using ir::Prim;

/// The loop's operand of this number.
template <int kIndex>
struct In {};
template <Prim kPrim, class... Operands>
struct Op {};
/// A step that is also needed elsewhere, as the result of this number. The root is result 0.
template <int kIndex, class Step>
struct Keep {};
/// A formula only for when the listed operands are splats, and no others. Its loop needs fewer
/// registers, which a large one would run out of.
template <class Formula, class... Splats>
struct Fixed {};
template <class... Formulas>
struct List {};

/// A bit for each operand that must be a splat, or 0 if any may be.
template <class Formula>
inline constexpr unsigned kSplats = 0;
template <class Formula, int... kIndices>
inline constexpr unsigned kSplats<Fixed<Formula, In<kIndices>...>> = ((1U << kIndices) | ...);

using A = In<0>;
using B = In<1>;
using C = In<2>;
using D = In<3>;
using E = In<4>;
using F = In<5>;
using G = In<6>;
using H = In<7>;

template <class X, class Y>
using Add = Op<Prim::kAdd, X, Y>;
template <class X, class Y>
using Sub = Op<Prim::kSub, X, Y>;
template <class X, class Y>
using Mul = Op<Prim::kMul, X, Y>;
template <class X, class Y>
using Div = Op<Prim::kDiv, X, Y>;
template <Prim kComparison>
using Choose = Op<Prim::kSelect, Op<kComparison, A, B>, C, D>;

template <class Average, class Sample, class Rate>
using Decay = Add<Average, Mul<Sub<Sample, Average>, Rate>>;
template <class Weight, class Mean, class Rate, class Square, class Epsilon>
using Descend = Sub<Weight, Div<Mul<Mean, Rate>, Add<Op<Prim::kSqrt, Square>, Epsilon>>>;

/// In one pass, the divider works while memory is being fetched.
using Adam =
    Fixed<Descend<A, Keep<1, Decay<B, C, D>>, E, Keep<2, Decay<F, Mul<C, C>, G>>, H>, D, E, G, H>;

/// The first that fits is used.
using All = List<Adam, Descend<A, B, C, D, E>, Decay<A, Mul<B, B>, C>, Decay<A, B, C>,
                 Add<Mul<A, B>, Mul<C, D>>, Add<Mul<A, B>, C>, Sub<A, Mul<B, C>>, Mul<Sub<A, B>, C>,
                 Mul<Mul<A, B>, C>, Add<Add<A, B>, C>, Op<Prim::kMax, Add<A, B>, C>,
                 Choose<Prim::kLt>, Choose<Prim::kLe>, Choose<Prim::kEq>>;

}  // namespace shardloop::cpu::formulas
