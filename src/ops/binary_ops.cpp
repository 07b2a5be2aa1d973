// Element-wise functions of several values, which broadcast.

#include <algorithm>
#include <utility>

#include "ops/known_numbers.h"
#include "ops/rules.h"

namespace shardloop {
namespace ops {
namespace {

/// One input's gradient before broadcasting is undone, from that of the output `z`.
using Partial = Value (*)(const Value& g, const Value& x, const Value& y, const Value& z);

Shape broadcast_inputs(const OpUse& op) {
  Shape shape;
  for (const ValueInfo& input : op.infos()) shape = broadcast_shapes(shape, input.shape);
  return shape;
}

ValueInfos infer_broadcast(const OpUse& op) {
  return {{op.infos().back().dtype, broadcast_inputs(op)}};
}

// Arithmetic on sizes. Whatever might overflow, or has a quotient to round, is left to the run.
std::optional<std::int64_t> known_result(Prim prim, std::optional<std::int64_t> x,
                                         std::optional<std::int64_t> y) {
  if (!x || !y || !std::in_range<std::int32_t>(*x) || !std::in_range<std::int32_t>(*y)) return {};
  const bool divides = *x >= 0 && *y > 0;
  std::optional<std::int64_t> z;
  if (prim == Prim::kAdd) z = *x + *y;
  if (prim == Prim::kSub) z = *x - *y;
  if (prim == Prim::kMul) z = *x * *y;
  if (prim == Prim::kMax) z = std::max(*x, *y);
  if (prim == Prim::kMin) z = std::min(*x, *y);
  if (prim == Prim::kFloorDiv && divides) z = *x / *y;
  if (prim == Prim::kFloorMod && divides) z = *x % *y;
  return z && std::in_range<std::int32_t>(*z) ? z : std::nullopt;
}

std::optional<double> known_result(Prim prim, DType dtype, double x, double y) {
  if (!known_number(dtype, x) || !known_number(dtype, y)) return {};
  if (prim == Prim::kAdd) return known_number(dtype, x + y);
  if (prim == Prim::kSub) return known_number(dtype, x - y);
  if (prim == Prim::kMul) return known_number(dtype, x * y);
  if (prim == Prim::kDiv && y != 0) return known_number(dtype, x / y);
  if (prim == Prim::kMax) return std::max(x, y);
  if (prim == Prim::kMin) return std::min(x, y);
  return {};
}

ValueInfos infer_arithmetic(const OpUse& op, Prim prim) {
  ValueInfo info{op.dtype(0), broadcast_inputs(op)};
  if (op.info(0).number && op.info(1).number) {
    info.number = known_result(prim, info.dtype, *op.info(0).number, *op.info(1).number);
  }
  const auto& x = op.info(0).ints;
  const auto& y = op.info(1).ints;
  if (x && y && info.shape.is_static() && info.shape.rank() <= 1) {
    info.ints.emplace(info.shape.elements());
    for (std::size_t i = 0; i < info.ints->size(); ++i) {
      (*info.ints)[i] = known_result(prim, (*x)[i % x->size()], (*y)[i % y->size()]);
    }
  }
  return {info};
}

graph::LowerRule lower_to(Prim prim) {
  return [prim](const Lowering& op) -> Vals { return {ir::elementwise(prim, op.values)}; };
}

graph::LowerRule lower_to(ir::Function which) {
  return [which](const Lowering& op) -> Vals { return {ir::apply(which, op.values)}; };
}

graph::LowerRule lower_to(Val (*formula)(Val, Val)) {
  return [formula](const Lowering& op) -> Vals {
    return {ir::cast(formula(ir::widen(op[0]), ir::widen(op[1])), op.dtype(0))};
  };
}

void define(OpTable& table, std::string_view name, TypeSet types, graph::LowerRule lower,
            Partial by_x = nullptr, Partial by_y = nullptr) {
  table.push_back({
      .name = name,
      .inputs = {{"x", types}, {"y", types}},
      .infer = infer_broadcast,
      .gradient =
          [by_x, by_y](const GradientContext& c) {
            Gradients result(2);
            for (const int i : {0, 1}) {
              const Partial partial = i == 0 ? by_x : by_y;
              if (partial == nullptr || !c.needs(i)) continue;
              const Value whole = partial(c.grad(), c.input(0), c.input(1), c.output());
              const bool unbroadcast =
                  c.input(1 - i).shape() == Shape() || c.input(0) == c.input(1);
              result[i] = unbroadcast ? whole : sum_to_shape_of(whole, c.input(i));
            }
            return result;
          },
      .lower = std::move(lower),
  });
}

void define(OpTable& table, std::string_view name, TypeSet types, Prim prim, Partial by_x = nullptr,
            Partial by_y = nullptr) {
  define(table, name, types, lower_to(prim), by_x, by_y);
  table.back().infer = [prim](const OpUse& op) { return infer_arithmetic(op, prim); };
}

void define_comparison(OpTable& table, std::string_view name, TypeSet types, Prim prim,
                       bool swapped = false) {
  table.push_back({
      .name = name,
      .inputs = {{"x", types}, {"y", types}},
      .infer = [](const OpUse& op) -> ValueInfos { return {{DType::kBool, broadcast_inputs(op)}}; },
      .gradient = no_gradient,
      .lower = [=](const Lowering& op) -> Vals {
        return {ir::binary(prim, op[swapped ? 1 : 0], op[swapped ? 0 : 1])};
      },
  });
}

ValueInfos infer_same_shapes(const OpUse& op) {
  if (op.input_count() == 0) invalid("at least one input is needed");
  Shape shape = op.shape(0);
  for (const ValueInfo& input : op.infos()) shape = merge_shapes(shape, input.shape);
  return {{op.dtype(0), shape}};
}

// The axes along which `shape` is repeated to fill `whole`.
Dims repeated_axes(const Shape& shape, const Shape& whole) {
  Dims axes;
  for (int axis = 0; axis < whole.rank(); ++axis) {
    const int back = whole.rank() - axis;
    if (back > shape.rank() || (shape[-back] == 1 && whole[axis] != 1)) axes.push_back(axis);
  }
  return axes;
}

std::vector<Tensor> broadcast_gradient_axes(const OpUse& op) {
  const Shape whole = broadcast_shapes(op.as_shape(0), op.as_shape(1));
  std::vector<Tensor> result;
  for (const int i : {0, 1}) {
    const Dims axes = repeated_axes(op.as_shape(i), whole);
    result.push_back(index_tensor(op.dtype(0), {std::ssize(axes)}, axes));
  }
  return result;
}

Val remainder(Val x, Val y) {
  if (is_floating(x.dtype())) return ir::apply(ir::Function::kFmod, {x, y});
  return x - ir::quotient(x, y) * y;
}

// Zero where `guard` is, whatever `value` is there.
Val unless_zero(Val guard, Val value) {
  return ir::select(ir::binary(Prim::kEq, guard, 0.0), ir::zero_like(value), value);
}

Value div_no_nan(const Value& x, const Value& y) { return call("DivNoNan", {x, y}); }
Value one_unless_zero(const Value& x) { return cast(not_equal(x, 0), x.dtype()); }

void define_divisions(OpTable& table) {
  using V = const Value&;
  define(
      table, "Div", kNumbers, lower_to(ir::quotient), [](V g, V, V y, V) { return g / y; },
      [](V g, V, V y, V z) { return -g * (z / y); });
  define(table, "TruncateDiv", kIntegers, lower_to(ir::quotient));
  for (const std::string_view name : {"Mod", "TruncateMod"}) {
    define(
        table, name, kNumbers, lower_to(remainder), [](V g, V, V, V) { return g; },
        [](V g, V x, V y, V z) { return -g * round((x - z) / y); });
  }
  define(
      table, "DivNoNan", kFloats, lower_to([](Val x, Val y) { return unless_zero(y, x / y); }),
      [](V g, V, V y, V) { return div_no_nan(g, y); },
      [](V g, V, V y, V z) { return -g * div_no_nan(z, y); });
  define(
      table, "MulNoNan", kFloats, lower_to([](Val x, Val y) { return unless_zero(y, x * y); }),
      [](V g, V, V y, V) { return call("MulNoNan", {g, y}); },
      [](V g, V x, V, V) { return call("MulNoNan", {x, g}); });
  define(
      table, "Xdivy", kFloats, lower_to([](Val x, Val y) { return unless_zero(x, x / y); }),
      [](V g, V x, V y, V) { return g * call("Xdivy", {one_unless_zero(x), y}); },
      [](V g, V x, V y, V) { return -g * call("Xdivy", {x, y * y}); });
  define(
      table, "Xlogy", kFloats,
      lower_to([](Val x, Val y) { return unless_zero(x, x * ir::unary(Prim::kLog, y)); }),
      [](V g, V x, V y, V) { return g * call("Xlogy", {one_unless_zero(x), y}); },
      [](V g, V x, V y, V) { return g * call("Xdivy", {x, y}); });
}

void define_special_pairs(OpTable& table) {
  using V = const Value&;
  using enum ir::Function;
  define(
      table, "Atan2", kFloats, lower_to(kAtan2),
      [](V g, V y, V x, V) { return g * x / (x * x + y * y); },
      [](V g, V y, V x, V) { return -g * y / (x * x + y * y); });
  define(table, "Polygamma", kFloats, lower_to(kPolygamma), nullptr,
         [](V g, V order, V x, V) { return g * call("Polygamma", {order + 1, x}); });
  define(table, "BitwiseAnd", kIntegers, lower_to(kBitAnd));
  define(table, "BitwiseOr", kIntegers, lower_to(kBitOr));
  define(table, "BitwiseXor", kIntegers, lower_to(kBitXor));
  define(table, "LeftShift", kIntegers, lower_to(kShiftLeft));
  define(table, "RightShift", kIntegers, lower_to(kShiftRight));
}

// The older select does not broadcast, but its condition may choose whole rows, or everything.
ValueInfos infer_select(const OpUse& op) {
  const Shape& condition = op.shape(0);
  const Shape shape = merge_shapes(op.shape(1), op.shape(2));
  if (!condition.has_rank() || condition.rank() == 0) return {{op.dtype(1), shape}};
  if (condition.rank() == 1 && !shape.has_rank()) return {{op.dtype(1), shape}};
  const bool rows = condition.rank() == 1 && shape.rank() > 1;
  const Shape wanted = rows ? with_size(shape_of_rank(shape.rank()), 0, condition[0]) : condition;
  if (!wanted.is_compatible_with(shape)) {
    invalid("a condition of shape {} fits neither the elements nor the rows of {}", condition,
            shape);
  }
  return {{op.dtype(1), merge_shapes(wanted, shape)}};
}

void define_choices(OpTable& table) {
  table.push_back({
      .name = "Select",
      .inputs = {own_type("condition", kBools), {"t"}, {"e"}},
      .infer = infer_select,
      .gradient =
          [](const GradientContext& c) {
            const Value none = zeros_like(c.grad());
            return c.each({{},
                           [&] { return call("Select", {c.input(0), c.grad(), none}); },
                           [&] { return call("Select", {c.input(0), none, c.grad()}); }});
          },
      .lower = [](const Lowering& op) -> Vals {
        Dims dims = op[0].dims();
        dims.resize(op[1].dims().size(), 1);
        return {ir::select(ir::reshape(op[0], dims), op[1], op[2])};
      },
  });
  table.push_back({
      .name = "ClipByValue",
      .inputs = {{"t", kNumbers}, {"clip_value_min"}, {"clip_value_max"}},
      .infer =
          [](const OpUse& op) {
            if (!broadcast_inputs(op).is_compatible_with(op.shape(0))) {
              invalid("bounds of shapes {} and {} do not broadcast to {}", op.shape(1), op.shape(2),
                      op.shape(0));
            }
            return like_first_input(op);
          },
      .expand = [](const std::vector<Value>& in,
                   const Attrs&) { return std::vector{maximum(minimum(in[0], in[2]), in[1])}; },
  });
}

}  // namespace

void define_binary_ops(OpTable& table) {
  define_divisions(table);
  define_special_pairs(table);
  define_choices(table);
  using V = const Value&;
  const Partial same = [](V g, V, V, V) { return g; };
  define(table, "Add", kNumbers, Prim::kAdd, same, same);
  define(table, "AddV2", kNumbers, Prim::kAdd, same, same);
  define(table, "Sub", kNumbers, Prim::kSub, same, [](V g, V, V, V) { return -g; });
  define(
      table, "Mul", kNumbers, Prim::kMul, [](V g, V, V y, V) { return g * y; },
      [](V g, V x, V, V) { return g * x; });
  define(
      table, "RealDiv", kFloats, Prim::kDiv, [](V g, V, V y, V) { return g / y; },
      [](V g, V, V y, V z) { return -g * (z / y); });
  define(table, "FloorDiv", kNumbers, Prim::kFloorDiv);
  define(table, "FloorMod", kNumbers, Prim::kFloorMod, same,
         [](V g, V x, V y, V) { return -g * floor_div(x, y); });
  define(
      table, "Pow", kSigned, Prim::kPow, [](V g, V x, V y, V) { return g * y * pow(x, y - 1); },
      [](V g, V x, V, V z) { return g * z * log(select(x > 0, x, 1)); });
  define(
      table, "Maximum", kNumbers, Prim::kMax, [](V g, V x, V y, V) { return select(x >= y, g, 0); },
      [](V g, V x, V y, V) { return select(x >= y, 0, g); });
  define(
      table, "Minimum", kNumbers, Prim::kMin, [](V g, V x, V y, V) { return select(x <= y, g, 0); },
      [](V g, V x, V y, V) { return select(x <= y, 0, g); });
  define(table, "LogicalAnd", kBools, Prim::kAnd);
  define(table, "LogicalOr", kBools, Prim::kOr);
  define_comparison(table, "Equal", kTensors, Prim::kEq);
  define_comparison(table, "NotEqual", kTensors, Prim::kNe);
  define_comparison(table, "Less", kNumbers, Prim::kLt);
  define_comparison(table, "LessEqual", kNumbers, Prim::kLe);
  define_comparison(table, "Greater", kNumbers, Prim::kLt, true);
  define_comparison(table, "GreaterEqual", kNumbers, Prim::kLe, true);
  table.push_back({
      .name = "SquaredDifference",
      .inputs = {{"x", kSigned}, {"y", kSigned}},
      .infer = infer_broadcast,
      .expand = [](const std::vector<Value>& in,
                   const Attrs&) { return std::vector{square(in[0] - in[1])}; },
  });
  table.push_back({
      .name = "SelectV2",
      .inputs = {own_type("condition", kBools), {"t"}, {"e"}},
      .infer = infer_broadcast,
      .gradient =
          [](const GradientContext& c) {
            return c.each(
                {{},
                 [&] { return sum_to_shape_of(select(c.input(0), c.grad(), 0), c.input(1)); },
                 [&] { return sum_to_shape_of(select(c.input(0), 0, c.grad()), c.input(2)); }});
          },
      .lower = lower_to(Prim::kSelect),
  });
  table.push_back({
      .name = "ReluGrad",
      .inputs = {{"gradients", kFloats}, {"features", kFloats}},
      .infer = infer_same_shapes,
      .gradient =
          [](const GradientContext& c) {
            return c.each({[&] { return call("ReluGrad", {c.grad(), c.input(1)}); },
                           [&] { return zeros_like(c.input(1)); }});
          },
      .lower = [](const Lowering& op) -> Vals {
        return {ir::select(0.0 < op[1], op[0], ir::scalar_like(op[0], 0))};
      },
  });
  table.push_back({
      .name = "AddN",
      .inputs = {list_of("inputs", kNumbers)},
      .infer = infer_same_shapes,
      .gradient = [](const GradientContext& c) { return Gradients(c.input_count(), c.incoming()); },
      .lower = [](const Lowering& op) -> Vals {
        Val sum = ir::widen(op[0]);
        for (int i = 1; i < op.input_count(); ++i) sum = sum + ir::widen(op[i]);
        return {ir::cast(sum, op.dtype(0))};
      },
  });
  table.push_back({
      .name = "BroadcastGradientArgs",
      .inputs = {static_input("s0"), static_input("s1")},
      .infer = [](const OpUse& op) -> ValueInfos {
        if (!op.ints(0) || !op.ints(1)) return ValueInfos(2, {op.dtype(0), {kUnknown}});
        const std::vector<Tensor> axes = broadcast_gradient_axes(op);
        return {ValueInfo::of(axes[0]), ValueInfo::of(axes[1])};
      },
      .gradient = no_gradient,
      .lower = [](const Lowering& op) -> Vals {
        const std::vector<Tensor> axes = broadcast_gradient_axes(op);
        return {op.builder->constant(axes[0]), op.builder->constant(axes[1])};
      },
  });
}

}  // namespace ops

using ops::call;

Value select(const Operand& condition, const Operand& x, const Operand& y, const Name& name) {
  return call("SelectV2", {condition, x, y}, {}, name);
}

Value clip_by_value(const Operand& x, const Operand& low, const Operand& high, const Name& name) {
  return call("ClipByValue", {x, low, high}, {}, name, "clip_by_value");
}

Value add_n(const std::vector<Value>& values, const Name& name) {
  return call("AddN", {values.begin(), values.end()}, {}, name);
}

Value add(const Operand& x, const Operand& y, const Name& name) {
  return call("AddV2", {x, y}, {}, name, "Add");
}
Value subtract(const Operand& x, const Operand& y, const Name& name) {
  return call("Sub", {x, y}, {}, name);
}
Value multiply(const Operand& x, const Operand& y, const Name& name) {
  return call("Mul", {x, y}, {}, name);
}
Value divide(const Operand& x, const Operand& y, const Name& name) {
  return call("RealDiv", {x, y}, {}, name, "truediv");
}
Value floor_div(const Operand& x, const Operand& y, const Name& name) {
  return call("FloorDiv", {x, y}, {}, name);
}
Value floor_mod(const Operand& x, const Operand& y, const Name& name) {
  return call("FloorMod", {x, y}, {}, name);
}
Value pow(const Operand& x, const Operand& y, const Name& name) {
  return call("Pow", {x, y}, {}, name);
}
Value maximum(const Operand& x, const Operand& y, const Name& name) {
  return call("Maximum", {x, y}, {}, name);
}
Value minimum(const Operand& x, const Operand& y, const Name& name) {
  return call("Minimum", {x, y}, {}, name);
}
Value squared_difference(const Operand& x, const Operand& y, const Name& name) {
  return call("SquaredDifference", {x, y}, {}, name);
}
Value equal(const Operand& x, const Operand& y, const Name& name) {
  return call("Equal", {x, y}, {}, name);
}
Value not_equal(const Operand& x, const Operand& y, const Name& name) {
  return call("NotEqual", {x, y}, {}, name);
}
Value less(const Operand& x, const Operand& y, const Name& name) {
  return call("Less", {x, y}, {}, name);
}
Value less_equal(const Operand& x, const Operand& y, const Name& name) {
  return call("LessEqual", {x, y}, {}, name);
}
Value greater(const Operand& x, const Operand& y, const Name& name) {
  return call("Greater", {x, y}, {}, name);
}
Value greater_equal(const Operand& x, const Operand& y, const Name& name) {
  return call("GreaterEqual", {x, y}, {}, name);
}
Value logical_and(const Operand& x, const Operand& y, const Name& name) {
  return call("LogicalAnd", {x, y}, {}, name);
}
Value logical_or(const Operand& x, const Operand& y, const Name& name) {
  return call("LogicalOr", {x, y}, {}, name);
}

Value operator+(const Operand& x, const Operand& y) { return add(x, y, {"add", x.where()}); }
Value operator-(const Operand& x, const Operand& y) { return subtract(x, y, {"sub", x.where()}); }
Value operator*(const Operand& x, const Operand& y) { return multiply(x, y, {"mul", x.where()}); }
Value operator/(const Operand& x, const Operand& y) { return divide(x, y, x.where()); }
Value operator<(const Operand& x, const Operand& y) { return less(x, y, x.where()); }
Value operator<=(const Operand& x, const Operand& y) { return less_equal(x, y, x.where()); }
Value operator>(const Operand& x, const Operand& y) { return greater(x, y, x.where()); }
Value operator>=(const Operand& x, const Operand& y) { return greater_equal(x, y, x.where()); }

}  // namespace shardloop
