#pragma once

// How optimisers, losses and metrics bring their operands to one type and shape.

#include <optional>
#include <string_view>

#include "shardloop/graph.h"
#include "shardloop/operand.h"

namespace shardloop::nn {

/// `operand` as a value of type `dtype`, whatever type it has.
Value as(const Graph& graph, const Operand& operand, DType dtype, std::string_view name = "Const");

/// The number, if `operand` is a bare one. Only such can be checked before a run.
std::optional<double> bare_number(const Operand& operand);

/// Throws unless what is known of the two shapes agrees.
void expect_same_shape(const Value& labels, const Value& predictions);

/// `x` without its last axis, if that may have size 1 and `x` has `extra` more axes than `other`.
Value drop_spare_axis(const Value& x, const Value& other, int extra = 1);

/// `x` with a last axis of size 1, if it is not a scalar and has one axis fewer than `other`.
Value add_missing_axis(const Value& x, const Value& other);

/// `x` with the rank of `other`, if a last axis of size 1 more or less gives it that.
Value match_rank(const Value& x, const Value& other);

/// `labels` with the share `smoothing` of each spread evenly along the last axis.
Value smoothed(const Value& labels, double smoothing);

/// `weights` in the shape of `values`. They must be a scalar, or have the same rank and sizes that
/// are equal or 1; NumPy's rule would let a weight for each example pass as one for each class.
Value spread_weights(const Value& weights, const Value& values);

/// `x / y`, or 0 where `y` is 0. Its gradient has no NaN there either.
Value divide_or_zero(const Value& x, const Value& y, const Name& name = {});

}  // namespace shardloop::nn
