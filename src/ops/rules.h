#pragma once

// The vocabulary of the op families, and the rules that several of them share.

#include <string_view>
#include <vector>

#include "core/errors.h"
#include "core/shapes.h"
#include "core/tensors.h"
#include "graph/op_def.h"
#include "ir/compose.h"
#include "ir/emit.h"
#include "ops/autodiff.h"
#include "ops/call.h"
#include "ops/table.h"
#include "shardloop/ops.h"

namespace shardloop::ops {

using graph::InputDef;
using graph::kBools;
using graph::kFloats;
using graph::kIndices;
using graph::kIntegers;
using graph::KnownInts;
using graph::kNumbers;
using graph::kSigned;
using graph::kTensors;
using graph::Lowering;
using graph::OpUse;
using graph::Role;
using graph::TypeSet;
using graph::ValueInfo;
using graph::ValueInfos;
using ir::Prim;
using ir::Val;
using ir::Vals;

/// An input whose type is independent of the others'.
constexpr InputDef own_type(std::string_view name, TypeSet types) {
  return {.name = name, .types = types, .shared = false};
}

/// An input that gives axes or sizes.
constexpr InputDef static_input(std::string_view name, TypeSet types = kIndices) {
  return {.name = name, .types = types, .shared = false, .role = Role::kStatic};
}

constexpr InputDef list_of(std::string_view name, TypeSet types = kTensors, bool shared = true) {
  return {.name = name, .types = types, .shared = shared, .list = true};
}

inline graph::AttrDef required(std::string_view name, Attr example) {
  return {name, std::move(example), true};
}

/// The attribute, which must be one of `types`.
DType dtype_attr(const OpUse& op, std::string_view name, TypeSet types);

/// Arithmetic on sizes that may be unknown. Overflow throws.
std::int64_t add_sizes(std::int64_t a, std::int64_t b);
std::int64_t multiply_sizes(std::int64_t a, std::int64_t b);

/// `axes` counted from the front, and sorted. Throws if one is given twice.
Dims distinct_axes(Dims axes, int rank);

/// Throws unless an op may have this many outputs.
void expect_part_count(std::int64_t count);

/// `shape`, with the margins that the [rank, 2] input `paddings` asks for.
Shape padded_shape(const OpUse& op, const Shape& shape, int paddings);

/// What is left of input `data`'s shape after that of input `ids`, which must begin it.
Shape shape_after(const OpUse& op, int data, int ids);

/// Whether "data_format" is NCHW rather than NHWC.
bool channels_first(const OpUse& op);

/// One output, with the type and shape of the first input.
ValueInfos like_first_input(const OpUse& op);
ValueInfos no_outputs(const OpUse& op);

/// For ops whose results do not vary smoothly with their inputs.
Gradients no_gradient(const GradientContext& c);
Gradients pass_gradient(const GradientContext& c);

/// For an op that only copies elements of its first input, perhaps several times.
Gradients selection_gradient(const GradientContext& c);

/// Each element's row-major position, as int64.
Value positions_in(const Value& x);
/// A value shaped like `x`, with each of `parts` added at its position.
Value sum_at_positions(const Value& parts, const Value& positions, const Value& x);

/// The op being differentiated, or one of another `type` with its attributes, on other inputs.
Value repeat_op(const GradientContext& c, const Operands& operands, std::string_view type = {});

/// The shape of a value or variable, as a constant where it is known.
Value shape_of(const Value& x);

/// Undoes broadcasting: sums `grad` down to the shape of `x`.
Value sum_to_shape_of(const Value& grad, const Value& x);

/// The int32 vector that holds `size` at `axis`, and `others` (a vector, or a number) elsewhere.
Value along_axis(const Value& like, const Value& axis, const Operand& size, const Operand& others);

/// One row for each index, where `rows` has the shape of the indices and then that of a row.
Gradient sparse_gradient(const Value& rows, const Value& indices, const Value& table);

}  // namespace shardloop::ops
