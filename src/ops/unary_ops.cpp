// Element-wise functions of one value.

#include <cmath>
#include <limits>
#include <numbers>
#include <utility>

#include "core/dtypes.h"
#include "ops/known_numbers.h"
#include "ops/rules.h"
#include "ops/stored_types.h"

namespace shardloop {
namespace ops {
namespace {

using Formula = std::function<Val(Val x)>;
/// The gradient, from that of the output, the input and the output.
using Slope = Value (*)(const Value& g, const Value& x, const Value& y);

Formula prim(Prim op) {
  return [op](Val x) { return ir::unary(op, x); };
}

Formula function(ir::Function which) {
  return [which](Val x) { return ir::apply(which, {x}); };
}

ValueInfos infer_unary(const OpUse& op) {
  ValueInfos result = like_first_input(op);
  const std::optional<double> x = op.info(0).number;
  if (!x || !known_number(op.dtype(0), *x)) return result;
  const auto follow = [&](std::string_view type, double y) {
    if (op.def().name == type) result[0].number = known_number(op.dtype(0), y);
  };
  follow("Sqrt", std::sqrt(*x));
  follow("Floor", std::floor(*x));
  follow("Ceil", std::ceil(*x));
  follow("Round", std::nearbyint(*x));
  return result;
}

void define(OpTable& table, std::string_view name, TypeSet types, const Formula& formula,
            Slope slope = nullptr) {
  table.push_back({
      .name = name,
      .inputs = {{"x", types}},
      .infer = infer_unary,
      .gradient = [slope](const GradientContext& c) -> Gradients {
        return {slope != nullptr ? slope(c.grad(), c.input(0), c.output()) : Value()};
      },
      .lower = [formula](const Lowering& op) -> Vals {
        return {ir::cast(formula(ir::widen(op[0])), op.dtype(0))};
      },
  });
}

void define_test(OpTable& table, std::string_view name, const Formula& formula) {
  table.push_back({
      .name = name,
      .inputs = {{"x", kFloats}},
      .infer = [](const OpUse& op) -> ValueInfos { return {{DType::kBool, op.shape(0)}}; },
      .gradient = no_gradient,
      .lower = [formula](const Lowering& op) -> Vals { return {formula(op[0])}; },
  });
}

ValueInfos infer_cast(const OpUse& op) {
  ValueInfo info{dtype_attr(op, "DstT", kNumbers | kBools | kStoredOnly), op.shape(0)};
  if (is_index(info.dtype)) info.ints = op.info(0).ints;
  if (const std::optional<double> x = op.info(0).number) {
    info.number = known_number(info.dtype, *x);
    if (is_index(info.dtype) && std::abs(*x) < 0x1p31) {
      info.ints = KnownInts{static_cast<std::int64_t>(*x)};
    }
  }
  if (const auto& ints = op.info(0).ints;
      is_floating(info.dtype) && ints && info.shape == Shape()) {
    if (const std::optional<std::int64_t> value = ints->front()) {
      info.number = element_as_double(scalar_tensor(info.dtype, *value), 0);
    }
  }
  if (info.ints && info.dtype == DType::kInt32) {
    for (auto& value : *info.ints) {
      if (value) value = static_cast<std::int32_t>(*value);
    }
  }
  return {info};
}

// Ties go to even. Adding a number whose last place is 1 makes the processor do it.
Val round_to_even(Val x) {
  if (!is_floating(x.dtype())) return x;
  const double whole = x.dtype() == DType::kFloat64 ? 0x1p52 : 0x1p23;
  const Val size = ir::unary(Prim::kAbs, x);
  return ir::select(size < whole, ir::unary(Prim::kSign, x) * ((size + whole) - whole), x);
}

Value erf_slope(const Value& x) { return 2 * std::numbers::inv_sqrtpi * exp(-square(x)); }

void define_special_functions(OpTable& table) {
  using V = const Value&;
  using enum ir::Function;
  const auto add = [&](std::string_view name, ir::Function which, Slope slope) {
    define(table, name, kFloats, function(which), slope);
  };
  add("Erfc", kErfc, [](V g, V x, V) { return -g * erf_slope(x); });
  add("Expm1", kExpm1, [](V g, V x, V) { return g * exp(x); });
  add("Tan", kTan, [](V g, V, V y) { return g * (1 + y * y); });
  add("Asin", kAsin, [](V g, V x, V) { return g * rsqrt(1 - x * x); });
  add("Acos", kAcos, [](V g, V x, V) { return -g * rsqrt(1 - x * x); });
  add("Atan", kAtan, [](V g, V x, V) { return g / (1 + x * x); });
  add("Sinh", kSinh, [](V g, V x, V) { return g * call("Cosh", {x}); });
  add("Cosh", kCosh, [](V g, V x, V) { return g * call("Sinh", {x}); });
  add("Asinh", kAsinh, [](V g, V, V y) { return g / call("Cosh", {y}); });
  add("Acosh", kAcosh, [](V g, V, V y) { return g / call("Sinh", {y}); });
  add("Atanh", kAtanh, [](V g, V x, V) { return g / (1 - x * x); });
  add("Lgamma", kLgamma, [](V g, V x, V) { return g * call("Digamma", {x}); });
  define(
      table, "Digamma", kFloats, [](Val x) { return ir::apply(kPolygamma, {ir::zero_like(x), x}); },
      [](V g, V x, V) { return g * call("Polygamma", {1, x}); });
}

constexpr double kSeluScale = 1.0507009873554804934193349852946;
constexpr double kSeluFloor = 1.7580993408473768599402175208123;

void define_activations(OpTable& table) {
  using V = const Value&;
  define(
      table, "Relu6", kNumbers,
      [](Val x) { return ir::binary(Prim::kMin, ir::binary(Prim::kMax, x, 0.0), 6.0); },
      [](V g, V, V y) { return select(logical_and(y > 0, y < 6), g, 0); });
  define(
      table, "Elu", kFloats,
      [](Val x) { return ir::select(x < 0.0, ir::unary(Prim::kExp, x) - 1.0, x); },
      [](V g, V, V y) { return select(y < 0, g * (y + 1), g); });
  define(
      table, "Selu", kFloats,
      [](Val x) {
        return ir::select(x < 0.0, kSeluFloor * (ir::unary(Prim::kExp, x) - 1.0), kSeluScale * x);
      },
      [](V g, V, V y) { return g * select(y < 0, y + kSeluFloor, kSeluScale); });
  define(
      table, "Softsign", kFloats, [](Val x) { return x / (1.0 + ir::unary(Prim::kAbs, x)); },
      [](V g, V x, V) { return g / square(1 + abs(x)); });
  table.push_back({
      .name = "LeakyRelu",
      .inputs = {{"features", kFloats}},
      .attrs = {{"alpha", 0.2}},
      .infer = like_first_input,
      .gradient = [](const GradientContext& c) -> Gradients {
        return {select(c.input(0) > 0, c.grad(), c.grad() * c.attr<double>("alpha"))};
      },
      .lower = [](const Lowering& op) -> Vals {
        const Val x = ir::widen(op[0]);
        return {ir::cast(ir::select(0.0 < x, x, x * op.attr<double>("alpha")), op.dtype(0))};
      },
  });
}

}  // namespace

void define_unary_ops(OpTable& table) {
  using V = const Value&;
  define_special_functions(table);
  define_activations(table);
  define(table, "Round", kSigned, round_to_even);
  define(table, "Rint", kFloats, round_to_even);
  define(table, "Invert", kIntegers, [](Val x) { return (0.0 - x) - 1.0; });
  define(table, "Neg", kSigned, prim(Prim::kNeg), [](V g, V, V) { return -g; });
  define(table, "Abs", kSigned, prim(Prim::kAbs), [](V g, V x, V) { return g * sign(x); });
  define(table, "Sign", kSigned, prim(Prim::kSign), [](V, V x, V) { return zeros_like(x); });
  define(
      table, "Square", kNumbers, [](Val x) { return x * x; },
      [](V g, V x, V) { return g * (x * 2); });
  define(table, "Sqrt", kFloats, prim(Prim::kSqrt), [](V g, V, V y) { return 0.5 * g / y; });
  define(
      table, "Rsqrt", kFloats, [](Val x) { return 1.0 / ir::unary(Prim::kSqrt, x); },
      [](V g, V, V y) { return -0.5 * g * (y * y * y); });
  define(
      table, "Reciprocal", kFloats, [](Val x) { return 1.0 / x; },
      [](V g, V, V y) { return -g * (y * y); });
  define(table, "Exp", kFloats, prim(Prim::kExp), [](V g, V, V y) { return g * y; });
  define(table, "Log", kFloats, prim(Prim::kLog), [](V g, V x, V) { return g / x; });
  define(table, "Log1p", kFloats, prim(Prim::kLog1p), [](V g, V x, V) { return g / (1 + x); });
  define(table, "Sin", kFloats, prim(Prim::kSin), [](V g, V x, V) { return g * cos(x); });
  define(table, "Cos", kFloats, prim(Prim::kCos), [](V g, V x, V) { return -g * sin(x); });
  define(table, "Tanh", kFloats, prim(Prim::kTanh), [](V g, V, V y) { return g * (1 - y * y); });
  define(table, "Sigmoid", kFloats, prim(Prim::kSigmoid),
         [](V g, V, V y) { return g * y * (1 - y); });
  define(table, "Erf", kFloats, prim(Prim::kErf), [](V g, V x, V) { return g * erf_slope(x); });
  define(table, "Floor", kFloats, prim(Prim::kFloor));
  define(table, "Ceil", kFloats, prim(Prim::kCeil));
  define(table, "LogicalNot", kBools, prim(Prim::kNot));
  define(
      table, "Relu", kNumbers, [](Val x) { return ir::binary(Prim::kMax, x, 0.0); },
      [](V g, V, V y) { return call("ReluGrad", {g, y}); });
  define(
      table, "Softplus", kFloats,
      [](Val x) {
        const Val tail = ir::unary(Prim::kExp, -ir::unary(Prim::kAbs, x));
        return ir::binary(Prim::kMax, x, 0.0) + ir::unary(Prim::kLog1p, tail);
      },
      [](V g, V x, V) { return g * sigmoid(x); });
  define_test(table, "IsNan", [](Val x) { return ir::binary(Prim::kNe, x, x); });
  define_test(table, "IsInf", [](Val x) {
    return ir::binary(Prim::kEq, ir::unary(Prim::kAbs, x), std::numeric_limits<double>::infinity());
  });
  define_test(table, "IsFinite", [](Val x) {
    return ir::unary(Prim::kAbs, x) < std::numeric_limits<double>::infinity();
  });
  table.push_back({
      .name = "Cast",
      .inputs = {{"x", kNumbers | kBools | kStoredOnly}},
      .attrs = {required("DstT", DType())},
      .infer = infer_cast,
      .gradient = [](const GradientContext& c) -> Gradients {
        Gradient gradient = c.incoming();
        gradient.values = cast(gradient.values, c.input(0).dtype());
        return {gradient};
      },
      .lower = [](const Lowering& op) -> Vals { return {ir::cast(op[0], op.outputs[0].dtype)}; },
  });
}

}  // namespace ops

using ops::call;

Value cast(const Operand& x, DType dtype, const Name& name) {
  return call("Cast", {x}, {{"DstT", dtype}}, name);
}

Value operator-(const Operand& x) { return negative(x, x.where()); }
Value negative(const Operand& x, const Name& name) { return call("Neg", {x}, {}, name); }
Value abs(const Operand& x, const Name& name) { return call("Abs", {x}, {}, name); }
Value sign(const Operand& x, const Name& name) { return call("Sign", {x}, {}, name); }
Value square(const Operand& x, const Name& name) { return call("Square", {x}, {}, name); }
Value sqrt(const Operand& x, const Name& name) { return call("Sqrt", {x}, {}, name); }
Value rsqrt(const Operand& x, const Name& name) { return call("Rsqrt", {x}, {}, name); }
Value reciprocal(const Operand& x, const Name& name) { return call("Reciprocal", {x}, {}, name); }
Value exp(const Operand& x, const Name& name) { return call("Exp", {x}, {}, name); }
Value log(const Operand& x, const Name& name) { return call("Log", {x}, {}, name); }
Value log1p(const Operand& x, const Name& name) { return call("Log1p", {x}, {}, name); }
Value sin(const Operand& x, const Name& name) { return call("Sin", {x}, {}, name); }
Value cos(const Operand& x, const Name& name) { return call("Cos", {x}, {}, name); }
Value tanh(const Operand& x, const Name& name) { return call("Tanh", {x}, {}, name); }
Value sigmoid(const Operand& x, const Name& name) { return call("Sigmoid", {x}, {}, name); }
Value floor(const Operand& x, const Name& name) { return call("Floor", {x}, {}, name); }
Value ceil(const Operand& x, const Name& name) { return call("Ceil", {x}, {}, name); }
Value round(const Operand& x, const Name& name) { return call("Round", {x}, {}, name); }
Value erf(const Operand& x, const Name& name) { return call("Erf", {x}, {}, name); }
Value is_nan(const Operand& x, const Name& name) { return call("IsNan", {x}, {}, name); }
Value is_finite(const Operand& x, const Name& name) { return call("IsFinite", {x}, {}, name); }
Value logical_not(const Operand& x, const Name& name) { return call("LogicalNot", {x}, {}, name); }
Value relu(const Operand& x, const Name& name) { return call("Relu", {x}, {}, name); }
Value elu(const Operand& x, const Name& name) { return call("Elu", {x}, {}, name); }
Value leaky_relu(const Operand& x, double alpha, const Name& name) {
  return call("LeakyRelu", {x}, {{"alpha", alpha}}, name);
}
Value softplus(const Operand& x, const Name& name) { return call("Softplus", {x}, {}, name); }

}  // namespace shardloop
