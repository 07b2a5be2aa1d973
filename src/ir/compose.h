#pragma once

// The rarer primitives as functions of values, and small compositions that lowering rules share.
// The terms of emit.h apply.

#include <cstdint>
#include <string>

#include "ir/builder.h"

namespace shardloop::ir {

/// A scalar zero, or empty string, of the type of `like`.
Val zero_like(Val like);
/// An int64 scalar.
Val index_constant(Builder& builder, std::int64_t value);
/// Each position's coordinate along `axis`, as int64 that broadcasts against `shape`.
Val coordinates(Builder& builder, const Shape& shape, int axis);

/// Broadcasts its operands.
Val apply(Function function, Vals operands);
/// Integers are rounded toward zero.
Val quotient(Val x, Val y);
Val scan(Prim combine, Val x, int axis, bool exclusive = false, bool reversed = false);
/// The positions of the `k` largest along the last axis.
Val top_k(Val x, std::int64_t k);

/// `count` entries along `axis`, from `start` and `step` apart. The step may be negative.
Val take_every(Val x, int axis, std::int64_t start, std::int64_t count, std::int64_t step);
Val reverse(Val x, int axis);
/// Adds margins of the scalar `filler` along `axis`.
Val pad(Val x, int axis, std::int64_t before, std::int64_t after, Val filler);

/// A gather in which `x` and the checked `indices` share their first `batch` axes. It gives
/// [batch, before, indices, after], each of them flattened.
Val gather_batched(Val x, Val indices, int axis, int batch);
/// Combines `updates` with rows of `x` by kAdd, kSub, or what kScatter takes.
Val scatter(Prim combine, Val x, Val indices, Val updates);

/// Fails the run with `message` unless every element of `condition` holds.
void expect_all(Val condition, std::string message);

}  // namespace shardloop::ir
