#pragma once

// StableHLO's ops as functions of values. Nothing is broadcast unless a function says so.

#include <cstdint>
#include <string>
#include <string_view>

#include "backend/hlo/writer.h"
#include "ir/primitives.h"

namespace shardloop::hlo {

/// The numbers from `begin` up to `end`.
Dims axes_between(std::int64_t begin, std::int64_t end);
Dims joined(Dims front, const Dims& back);
/// The narrowest type for positions below `count`.
DType position_type(std::int64_t count);

Hlo full_like(const Hlo& like, double number);
Hlo integer_like(const Hlo& like, std::int64_t number);
Hlo iota(Writer& writer, const TensorType& type, int axis);

/// An element-wise op whose result has its operands' type.
Hlo map(std::string_view name, const Hlos& operands);
inline Hlo operator+(const Hlo& x, const Hlo& y) { return map("add", {x, y}); }
inline Hlo operator-(const Hlo& x, const Hlo& y) { return map("subtract", {x, y}); }
inline Hlo operator*(const Hlo& x, const Hlo& y) { return map("multiply", {x, y}); }
inline Hlo operator&(const Hlo& x, const Hlo& y) { return map("and", {x, y}); }
inline Hlo operator|(const Hlo& x, const Hlo& y) { return map("or", {x, y}); }
inline Hlo operator^(const Hlo& x, const Hlo& y) { return map("xor", {x, y}); }
inline Hlo operator~(const Hlo& x) { return map("not", {x}); }
/// For the primitives that reductions, scans and scatters combine with.
Hlo combine(ir::Prim prim, const Hlo& x, const Hlo& y);
/// The scalar that `prim` leaves any value unchanged with.
Hlo neutral(Writer& writer, ir::Prim prim, DType dtype);

/// `direction` is EQ, NE, LT, LE, GT or GE.
Hlo compare(const Hlo& x, std::string_view direction, const Hlo& y);
Hlo compare(const Hlo& x, std::string_view direction, double number);
Hlo is_nan(const Hlo& x);
/// `condition` may have only the first axes of the others, or none.
Hlo select(const Hlo& condition, const Hlo& x, const Hlo& y);
Hlo convert(const Hlo& x, DType dtype);

inline Hlo reshape(const Hlo& x, const Dims& dims) { return x.writer->reshape(x, dims); }
/// Axis i of `x` becomes axis `axes[i]`.
Hlo broadcast(const Hlo& x, const Dims& dims, const Dims& axes);
/// Repeats `x` along new first axes.
Hlo repeat(const Hlo& x, const Dims& front);
Hlo transpose(const Hlo& x, const Dims& permutation);
Hlo reverse(const Hlo& x, const Dims& axes);
Hlo slice(const Hlo& x, const Dims& starts, const Dims& sizes);
Hlo slice(const Hlo& x, int axis, std::int64_t start, std::int64_t size);
/// The entry at `index` of `axis`, without that axis.
Hlo pick(const Hlo& x, int axis, std::int64_t index);
Hlo concat(const Hlos& parts, int axis);
/// Joins values of one shape along a new axis.
Hlo stack(const Hlos& parts, int axis);
/// A negative margin crops.
Hlo pad(const Hlo& x, int axis, std::int64_t before, std::int64_t after, const Hlo& filler);
/// These two take a scalar `start`, which is moved to where the part fits.
Hlo slice_at(const Hlo& x, int axis, const Hlo& start, std::int64_t size);
Hlo update_at(const Hlo& x, int axis, const Hlo& start, const Hlo& part);

/// A region that combines two scalars.
std::string combiner(Writer& writer, ir::Prim prim, DType dtype);
Hlo reduce(ir::Prim prim, const Hlo& x, const Dims& axes);

/// The axes of one operand of a product.
struct DotAxes {
  Dims batch;
  Dims summed;
};
std::string precision_text(bool fast);
/// The result has the batch axes, then the other axes of `x`, then those of `y`.
Hlo dot(const Hlo& x, const DotAxes& of_x, const Hlo& y, const DotAxes& of_y, DType dtype,
        bool fast);

/// `condition` gives one scalar.
Hlos loop(const Hlos& initial, Body condition, Body body);
/// A loop whose length the device's compiler can see, so that the host need not be asked after
/// each step. `body` is given the int32 number of the step, and what is carried.
Hlos counted_loop(Writer& writer, std::int64_t count, const Hlos& initial,
                  FunctionRef<Hlos(const Hlo&, const Hlos&)> body);
Hlos branch(const Hlo& condition, FunctionRef<Hlos()> if_true, FunctionRef<Hlos()> if_false);

}  // namespace shardloop::hlo
