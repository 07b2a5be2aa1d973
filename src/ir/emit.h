#pragma once

// The primitives as functions of values, for lowering rules and passes. Callers have checked types
// and shapes, which are static unless a function says otherwise.

#include <cstdint>
#include <string>

#include "ir/builder.h"

namespace shardloop::ir {

/// A scalar of the type of `like`.
Val scalar_like(Val like, double number);
/// Zeros, or empty strings.
Val zeros(Builder& builder, DType dtype, const Shape& shape);
Val iota(Builder& builder, std::int64_t count);

/// Broadcasts its operands. bfloat16 is computed in float32 and rounded.
Val elementwise(Prim prim, Vals operands);
Val cast(Val x, DType dtype);
/// float32 for bfloat16, so that a formula rounds only once, at its end.
Val widen(Val x);
Val select(Val condition, Val x, Val y);

/// A value, or a number that takes the other operand's type.
struct Term {
  Term(Val value) : value(value) {}
  Term(double number) : number(number) {}
  Val value;
  double number = 0;
};

Val binary(Prim prim, const Term& x, const Term& y);
inline Val unary(Prim prim, Val x) { return elementwise(prim, {x}); }
inline Val operator-(Val x) { return unary(Prim::kNeg, x); }
inline Val operator+(const Term& x, const Term& y) { return binary(Prim::kAdd, x, y); }
inline Val operator-(const Term& x, const Term& y) { return binary(Prim::kSub, x, y); }
inline Val operator*(const Term& x, const Term& y) { return binary(Prim::kMul, x, y); }
inline Val operator/(const Term& x, const Term& y) { return binary(Prim::kDiv, x, y); }
inline Val operator<(const Term& x, const Term& y) { return binary(Prim::kLt, x, y); }

Val reshape(Val x, const Shape& shape);
Val broadcast(Val x, const Shape& shape);
Val transpose(Val x, const Dims& permutation);
Val slice(Val x, const Dims& starts, const Dims& sizes);
/// `size` entries along one axis.
Val slice(Val x, int axis, std::int64_t start, std::int64_t size);
Val concat(const Vals& parts, int axis);
/// Joins values of one shape along a new axis.
Val stack(const Vals& parts, int axis);
/// The entry at `index` of `axis`, without that axis.
Val pick(Val x, int axis, std::int64_t index);

/// `x` as [before, along, after], where the middle is axes `begin` up to `end`.
Val as_three_axes(Val x, int begin, int end);
/// Reduces the distinct `axes`, which stay with size 1.
Val reduce(Prim combine, Val x, Dims axes);
Val matmul(Val a, Val b, bool transpose_a, bool transpose_b);

/// `indices` as int64, failing the run unless each is in [low, high).
Val check_range(Val indices, std::int64_t low, std::int64_t high, std::string name);
/// These take checked indices of any shape.
Val gather(Val x, Val indices, int axis);
Val scatter_add(Val x, Val indices, Val updates);

/// Gives replica `i` row `i` of `x`.
Val distribute(Val x);
/// The values of all `replicas`, along a new first axis.
Val collect(Val x, int replicas);
/// The running replica's number, as int64.
Val replica_id(Builder& builder, int replicas);

/// Either type may be dynamic.
Val convert(Val x, const Type& type);

}  // namespace shardloop::ir
