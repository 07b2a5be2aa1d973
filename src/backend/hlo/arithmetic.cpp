// Element-wise primitives. Where StableHLO leaves a result open, it is made the native one.

#include <cstdint>
#include <limits>

#include "backend/hlo/emitter.h"
#include "core/dtypes.h"
#include "core/errors.h"
#include "core/stored_types.h"

namespace shardloop::hlo {
namespace {

using ir::Function;
using ir::Prim;

// NaN and whatever does not fit become the lowest integer. StableHLO would saturate.
Hlo truncated(const Hlo& x, DType dtype) {
  const std::int64_t lowest = ir::Interval::of(dtype).low;
  const Hlo whole = convert(x, dtype);
  const Hlo fits = compare(map("abs", {x}), "LT", -static_cast<double>(lowest));
  return select(fits, whole, integer_like(whole, lowest));
}

Hlo cast(const Hlo& x, DType dtype) {
  Writer& writer = *x.writer;
  if (x.dtype == dtype) return x;
  if (is_complex(x.dtype) && !is_complex(dtype)) {
    const DType part = x.dtype == DType::kComplex64 ? DType::kFloat32 : DType::kFloat64;
    return convert(writer.op("real", {x}, {part, x.dims}), dtype);
  }
  if (dtype == DType::kBool) return compare(x, "NE", 0);
  if (dtype == DType::kBFloat16) {
    // XLA drops a conversion that another undoes, but never this rounding.
    return convert(
        writer.op("reduce_precision", {x}, x, "exponent_bits = 8 : i32, mantissa_bits = 7 : i32"),
        dtype);
  }
  if (!is_floating(x.dtype)) return convert(x, dtype);
  if (is_index(dtype)) return truncated(x, dtype);
  if (dtype == DType::kUInt8) return convert(truncated(x, DType::kInt32), dtype);
  if (dtype != DType::kUInt64) return convert(x, dtype);
  return select(compare(x, "GE", 0) & compare(x, "LT", 0x1p64), convert(x, dtype),
                convert(truncated(x, DType::kInt64), dtype));
}

// Whether the remainder `rest` of a division that rounds toward zero is not the floor's.
Hlo rounded_up(const Hlo& rest, const Hlo& y) {
  return compare(rest, "NE", 0) & (compare(rest, "LT", 0) ^ compare(y, "LT", 0));
}

bool has_no_negatives(const Site& op) {
  return is_integer(op.type(0).dtype) && op.range(0).low >= 0 && op.range(1).low >= 0;
}

// A zero is reported, or belongs to an absent replica. XLA's folding of constants would trap on it.
Hlo as_divisor(const Site& op, const Hlo& y) {
  if (is_floating(y.dtype) || !op.range(1).contains({0, 0})) return y;
  return select(compare(y, "EQ", 0), full_like(y, 1), y);
}

Hlo floor_div(const Site& op, const Hlo& x, const Hlo& y) {
  if (is_floating(x.dtype)) {
    // XLA would multiply by the reciprocal of a constant, and 49 * (1 / 49) is below 1.
    return map("floor", {map("divide", {x, map("optimization_barrier", {y})})});
  }
  Hlo quotient = map("divide", {x, y});
  if (has_no_negatives(op)) return quotient;
  return quotient - convert(rounded_up(map("remainder", {x, y}), y), x.dtype);
}

Hlo floor_mod(const Site& op, const Hlo& x, const Hlo& y) {
  Hlo rest = map("remainder", {x, y});
  return has_no_negatives(op) ? rest : select(rounded_up(rest, y), rest + y, rest);
}

// By squaring, since XLA's own looks only at an exponent's lowest bits.
Hlo integer_power(Hlo base, Hlo exponent, std::int64_t largest) {
  const Hlo one = integer_like(base, 1);
  Hlo result = one;
  for (; largest > 0; largest /= 2) {
    result = select(compare(exponent & one, "EQ", one), result * base, result);
    base = base * base;
    exponent = map("shift_right_logical", {exponent, one});
  }
  return result;
}

Hlo of_one(Prim prim, const Hlo& x) {
  const bool is_unsigned = x.dtype == DType::kUInt8;
  switch (prim) {
    case Prim::kNeg: return is_unsigned ? full_like(x, 0) - x : map("negate", {x});
    case Prim::kAbs: return is_unsigned ? x : map("abs", {x});
    case Prim::kSign:
      if (is_unsigned) return convert(compare(x, "NE", 0), x.dtype);
      return select(compare(x, "EQ", 0), full_like(x, 0), map("sign", {x}));
    case Prim::kSqrt: return map("sqrt", {x});
    case Prim::kExp: return map("exponential", {x});
    case Prim::kLog: return map("log", {x});
    case Prim::kLog1p: return map("log_plus_one", {x});
    case Prim::kSin: return map("sine", {x});
    case Prim::kCos: return map("cosine", {x});
    case Prim::kTanh: return map("tanh", {x});
    case Prim::kErf: return map("chlo.erf", {x});
    case Prim::kSigmoid: return map("logistic", {x});
    case Prim::kFloor: return map("floor", {x});
    case Prim::kCeil: return map("ceil", {x});
    case Prim::kNot: return ~x;
    default: fail(ErrorCode::kInternal, "{} does not take one operand", to_string(prim));
  }
}

Hlo of_two(const Site& op, const Hlo& x, const Hlo& y) {
  switch (op.instr.prim) {
    case Prim::kSub: return x - y;
    case Prim::kFloorDiv: return floor_div(op, x, as_divisor(op, y));
    case Prim::kFloorMod: return floor_mod(op, x, as_divisor(op, y));
    case Prim::kPow:
      return is_floating(x.dtype) ? map("power", {x, y}) : integer_power(x, y, op.range(1).high);
    case Prim::kEq: return compare(x, "EQ", y);
    case Prim::kNe: return compare(x, "NE", y);
    case Prim::kLt: return compare(x, "LT", y);
    case Prim::kLe: return compare(x, "LE", y);
    default: return combine(op.instr.prim, x, y);
  }
}

bool repeats_constant(const Emitter& emitter, ir::ValueId id) {
  const ir::Instr* broadcast = emitter.program.def(id, Prim::kBroadcast);
  return emitter.program.is_constant(broadcast != nullptr ? broadcast->operands[0] : id);
}

bool adds_constant(const Emitter& emitter, const ir::Instr* instr) {
  return instr != nullptr && (instr->prim == Prim::kAdd || instr->prim == Prim::kSub) &&
         is_floating(emitter.program.type(instr->results[0]).dtype) &&
         (repeats_constant(emitter, instr->operands[0]) ||
          repeats_constant(emitter, instr->operands[1]));
}

Hlo shifted(Function function, const Hlo& x, const Hlo& y) {
  const auto bits = static_cast<std::int64_t>(8 * size_of(x.dtype));
  const Hlo by = map("clamp", {integer_like(y, 0), y, integer_like(y, bits - 1)});
  if (function == Function::kShiftLeft) return map("shift_left", {x, by});
  return map(x.dtype == DType::kUInt8 ? "shift_right_logical" : "shift_right_arithmetic", {x, by});
}

// XLA's log1p loses digits below zero, so this gives it no such operand.
Hlo inverse_tanh(const Hlo& x) {
  const Hlo size = map("abs", {x});
  const Hlo ratio = map("divide", {size + size, full_like(x, 1) - size});
  return map("sign", {x}) * full_like(x, 0.5) * map("log_plus_one", {ratio});
}

// XLA's formulas round the exponent, so they are kept for where only they do not overflow.
Hlo hyperbolic(Function function, const Hlo& x) {
  const bool odd = function == Function::kSinh;
  const Hlo size = map("abs", {x});
  const Hlo one = full_like(x, 1);
  const Hlo power = map("exponential", {size});
  const Hlo grown = odd ? map("exponential_minus_one", {size}) : power;
  const Hlo half = (grown + map("divide", {odd ? grown : one, power})) * full_like(x, 0.5);
  return select(compare(power, "LT", std::numeric_limits<double>::infinity()),
                odd ? map("sign", {x}) * half : half, map(odd ? "chlo.sinh" : "chlo.cosh", {x}));
}

// XLA's formulas for the gamma functions cancel, so they get the native back end's float64.
Hlo in_float64(std::string_view name, Hlos operands) {
  const DType dtype = operands[0].dtype;
  for (Hlo& operand : operands) operand = convert(operand, DType::kFloat64);
  return convert(map(name, operands), dtype);
}

}  // namespace

Hlo lower_elementwise(const Site& op) {
  const Prim prim = op.instr.prim;
  const DType dtype = op.result().dtype;
  if (prim == Prim::kCast) return cast(op.compact(0), dtype);
  if (prim == Prim::kSelect) {
    return select(op[0], convert(op.compact(1), dtype), convert(op.compact(2), dtype));
  }
  // int64 is computed in 32 bits where those hold the operands and the result.
  DType common = is_comparison(prim) ? op.type(0).dtype : dtype;
  if (is_comparison(prim) && common == DType::kInt64) common = DType::kInt32;
  Hlos x;
  for (int i = 0; i < op.operand_count(); ++i) {
    if (x.emplace_back(op.compact(i)).dtype == DType::kInt64) common = DType::kInt64;
  }
  for (Hlo& operand : x) operand = convert(operand, common);
  // XLA would add the constants of (x + a) - b first, and so drop a rounding that may be the point.
  for (int i = 0; adds_constant(op.emitter, &op.instr) && i < 2; ++i) {
    if (adds_constant(op.emitter, op.emitter.program.def(op.instr.operands[i]))) {
      x[i] = map("optimization_barrier", {x[i]});
    }
  }
  return x.size() == 1 ? of_one(prim, x[0]) : of_two(op, x[0], x[1]);
}

Hlo lower_function(const Site& op) {
  const auto function = static_cast<Function>(op.instr.ints[0]);
  Hlos x;
  for (int i = 0; i < op.operand_count(); ++i) x.push_back(op[i]);
  switch (function) {
    case Function::kErfc: return map("chlo.erfc", x);
    case Function::kExpm1: return map("exponential_minus_one", x);
    case Function::kTan: return map("tan", x);
    case Function::kAsin: return map("chlo.asin", x);
    case Function::kAcos: return map("chlo.acos", x);
    case Function::kAtan: return map("chlo.atan", x);
    case Function::kSinh:
    case Function::kCosh: return hyperbolic(function, x[0]);
    case Function::kAsinh: return map("chlo.asinh", x);
    case Function::kAcosh: return map("chlo.acosh", x);
    case Function::kAtanh: return inverse_tanh(x[0]);
    case Function::kLgamma: return in_float64("chlo.lgamma", x);
    case Function::kAtan2: return map("atan2", x);
    case Function::kFmod: return map("remainder", x);
    case Function::kPolygamma: return in_float64("chlo.polygamma", x);
    case Function::kBitAnd: return x[0] & x[1];
    case Function::kBitOr: return x[0] | x[1];
    case Function::kBitXor: return x[0] ^ x[1];
    case Function::kShiftLeft:
    case Function::kShiftRight: return shifted(function, x[0], x[1]);
  }
  fail(ErrorCode::kInternal, "there is no function {}", op.instr.ints[0]);
}

}  // namespace shardloop::hlo
