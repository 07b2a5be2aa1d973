// Ops that make values, pass them on, or only order others.

#include <cmath>
#include <limits>

#include "core/dtypes.h"
#include "graph/scopes.h"
#include "ops/rules.h"
#include "ops/stored_types.h"

namespace shardloop {
namespace ops {
namespace {

Vals lower_identity(const Lowering& op) { return {op[0]}; }

void define_filled_like(OpTable& table, std::string_view name, TypeSet types, bool one) {
  table.push_back({
      .name = name,
      .inputs = {{"x", types}},
      .infer = like_first_input,
      .gradient = no_gradient,
      .lower = [one](const Lowering& op) -> Vals {
        return {one ? ir::broadcast(ir::scalar_like(op[0], 1), op.shape(0))
                    : ir::zeros(*op.builder, op.dtype(0), op.shape(0))};
      },
  });
}

std::int64_t range_length(long double start, long double limit, long double delta) {
  if (delta == 0) invalid("'delta' cannot be zero");
  const long double steps = std::ceil((limit - start) / delta);
  if ((limit - start) / delta < 0) {
    invalid("a range from {} cannot reach {} in steps of {}", start, limit, delta);
  }
  if (!(steps <= 0x1p56)) invalid("a range from {} to {} is too long", start, limit);
  return static_cast<std::int64_t>(steps);
}

std::int64_t floating_range_length(const OpUse& op) {
  const auto start = op.info(0).number;
  const auto limit = op.info(1).number;
  const auto delta = op.info(2).number;
  if (!start || !limit || !delta) return kUnknown;
  const std::int64_t length = range_length(*start, *limit, *delta);
  // TensorFlow divides in the range's own type, which decides whether the limit is just reached.
  const double steps = op.dtype(0) == DType::kFloat64
                           ? (*limit - *start) / *delta
                           : static_cast<float>(*limit - *start) / static_cast<float>(*delta);
  return std::isfinite(steps) ? static_cast<std::int64_t>(std::ceil(steps)) : length;
}

ValueInfos infer_range(const OpUse& op) {
  for (int i = 0; i < 3; ++i) op.expect_rank(i, 0);
  if (is_floating(op.dtype(0))) return {{op.dtype(0), {floating_range_length(op)}}};
  const auto start = op.integer(0);
  const auto limit = op.integer(1);
  const auto delta = op.integer(2);
  if (!start || !limit || !delta) return {{op.dtype(0), {kUnknown}}};
  const std::int64_t length = range_length(*start, *limit, *delta);
  ValueInfo info{op.dtype(0), {length}};
  if (length <= ValueInfo::kMaxInts) {
    info.ints.emplace(length);
    for (std::int64_t i = 0, value = *start; i < length; ++i) {
      (*info.ints)[i] = i == 0 ? value : value += *delta;
    }
  }
  return {info};
}

Vals lower_range(const Lowering& op) {
  const Val start = ir::widen(op[0]);
  const Val index = ir::cast(ir::iota(*op.builder, op.output_shape()[0]), start.dtype());
  return {ir::cast(start + index * ir::widen(op[2]), op.dtype(0))};
}

ValueInfos infer_lin_space(const OpUse& op) {
  for (int i = 0; i < 3; ++i) op.expect_rank(i, 0);
  const std::optional<std::int64_t> count = op.integer(2);
  if (count && *count <= 0) invalid("'num' must be positive, not {}", *count);
  return {{op.dtype(0), {count.value_or(kUnknown)}}};
}

Vals lower_lin_space(const Lowering& op) {
  const std::int64_t gaps = op.output_shape()[0] - 1;
  if (gaps == 0) return {ir::reshape(op[0], {1})};
  const Val start = ir::widen(op[0]);
  const Val step = (ir::widen(op[1]) - start) / static_cast<double>(gaps);
  const Val front = start + ir::cast(ir::iota(*op.builder, gaps), start.dtype()) * step;
  return {ir::concat({ir::cast(front, op.dtype(0)), ir::reshape(op[1], {1})}, 0)};
}

Vals lower_check_numerics(const Lowering& op) {
  const auto& message = op.attr<std::string>("message");
  ir::expect_all(ir::binary(Prim::kEq, op[0], op[0]), message + " : Tensor had NaN values");
  ir::expect_all(ir::unary(Prim::kAbs, op[0]) < std::numeric_limits<double>::infinity(),
                 message + " : Tensor had Inf values");
  return {op[0]};
}

Value filled(const Graph& graph, const Operand& shape, const Tensor& value, const Name& name,
             std::string_view default_name) {
  return call_in(graph, "Fill", {shape, value}, {}, name, default_name).output(0);
}

}  // namespace

void define_source_ops(OpTable& table) {
  table.push_back({
      .name = "Const",
      .attrs = {required("value", Tensor())},
      .infer = [](const OpUse& op) -> ValueInfos {
        const auto& value = op.attr<Tensor>("value");
        if (!value.has_value()) invalid("the tensor has no value");
        return {ValueInfo::of(value)};
      },
      .gradient = no_gradient,
      .lower = [](const Lowering& op) -> Vals {
        return {op.builder->constant(op.attr<Tensor>("value"))};
      },
  });
  table.push_back({
      .name = "Placeholder",
      .attrs = {required("dtype", DType()), {"shape", Shape::unknown()}},
      .infer = [](const OpUse& op) -> ValueInfos {
        return {{dtype_attr(op, "dtype", graph::kHeld), op.attr<Shape>("shape")}};
      },
      .gradient = no_gradient,
      .form = graph::Form::kPlaceholder,
  });
  table.push_back({
      .name = "PlaceholderWithDefault",
      .inputs = {{"input"}},
      .attrs = {required("shape", Shape())},
      .infer = [](const OpUse& op) -> ValueInfos {
        merge_shapes(op.shape(0), op.attr<Shape>("shape"));
        return {{op.dtype(0), op.attr<Shape>("shape")}};
      },
      .gradient = pass_gradient,
      .lower = lower_identity,
  });
  for (const bool stops : {false, true}) {
    table.push_back({
        .name = stops ? "StopGradient" : "Identity",
        .inputs = {{"input"}},
        .infer = [](const OpUse& op) { return op.infos(); },
        .gradient = stops ? no_gradient : pass_gradient,
        .lower = lower_identity,
        .takes_dynamic = true,
    });
  }
  table.push_back({
      .name = "IdentityN",
      .inputs = {list_of("input", kTensors, false)},
      .infer = [](const OpUse& op) { return op.infos(); },
      .gradient =
          [](const GradientContext& c) {
            Gradients result(c.input_count());
            for (int i = 0; i < c.input_count(); ++i) result[i] = c.incoming(i);
            return result;
          },
      .lower = [](const Lowering& op) { return op.values; },
      .takes_dynamic = true,
  });
  table.push_back({
      .name = "CheckNumerics",
      .inputs = {{"tensor", kFloats}},
      .attrs = {required("message", std::string())},
      .infer = like_first_input,
      .gradient = [](const GradientContext& c) -> Gradients {
        const std::string message = "the gradient of " + c.attr<std::string>("message");
        return {call("CheckNumerics", {c.grad()}, {{"message", message}})};
      },
      .lower = lower_check_numerics,
      .effect = true,
  });
  table.push_back({
      .name = "LinSpace",
      .inputs = {{"start", kFloats}, {"stop"}, static_input("num")},
      .infer = infer_lin_space,
      .gradient = no_gradient,
      .lower = lower_lin_space,
  });
  table.push_back({
      .name = "NoOp",
      .infer = no_outputs,
      .gradient = no_gradient,
      .lower = [](const Lowering&) { return Vals(); },
  });
  table.push_back({
      .name = "Assert",
      .inputs = {own_type("condition", kBools), list_of("data", kTensors, false)},
      .infer = [](const OpUse& op) -> ValueInfos {
        op.expect_rank(0, 0);
        return {};
      },
      .gradient = no_gradient,
      .lower =
          [](const Lowering& op) {
            Vals operands = op.values;
            operands[0] = ir::convert(op[0], {DType::kBool, {}, op[0].type().replicas});
            return op.builder->emit(
                {.prim = Prim::kAssert, .operands = ids_of(operands), .text = "assertion failed"},
                {});
          },
      .takes_dynamic = true,
  });
  define_filled_like(table, "ZerosLike", kTensors, false);
  define_filled_like(table, "OnesLike", kNumbers | kBools | kStoredOnly, true);
  table.push_back({
      .name = "Fill",
      .inputs = {static_input("dims"), {"value"}},
      .infer = [](const OpUse& op) -> ValueInfos {
        op.expect_rank(1, 0);
        return {{op.dtype(1), op.as_shape(0)}};
      },
      .gradient = [](const GradientContext& c) -> Gradients { return {{}, reduce_sum(c.grad())}; },
      .lower = [](const Lowering& op) -> Vals { return {ir::broadcast(op[1], op.output_shape())}; },
  });
  const auto bound = [](std::string_view name) {
    return InputDef{.name = name, .types = kSigned, .role = Role::kStatic};
  };
  table.push_back({
      .name = "Range",
      .inputs = {bound("start"), bound("limit"), bound("delta")},
      .infer = infer_range,
      .gradient = no_gradient,
      .lower = lower_range,
  });
}

}  // namespace ops

using ops::call;

Value placeholder(const Graph& graph, DType dtype, const Shape& shape, const Name& name) {
  // Only values at the top can be fed.
  const graph::InRegion top(graph::Access::data(graph), nullptr);
  return add_op(graph, "Placeholder", {}, {{"dtype", dtype}, {"shape", shape}}, name).output(0);
}

Value placeholder_with_default(const Operand& fallback, const Shape& shape, const Name& name) {
  return call("PlaceholderWithDefault", {fallback}, {{"shape", shape}}, name);
}

Value constant(const Graph& graph, const Operand& literal, const Name& name) {
  graph::note_source(graph::Access::data(graph), name.where);
  return ops::to_value(graph, literal, {}, name.text.empty() ? "Const" : name.text);
}

Value constant(const Graph& graph, const Operand& literal, DType dtype, const Name& name) {
  graph::note_source(graph::Access::data(graph), name.where);
  Value value = ops::to_value(graph, literal, dtype, name.text.empty() ? "Const" : name.text);
  if (value.dtype() != dtype) {
    invalid("{} is {}, not {}; use cast to convert it", value.name(), value.dtype(), dtype);
  }
  return value;
}

Value zeros(const Graph& graph, const Operand& shape, DType dtype, const Name& name) {
  return ops::filled(graph, shape, Tensor(dtype, {}), name, "zeros");
}

Value ones(const Graph& graph, const Operand& shape, DType dtype, const Name& name) {
  return ops::filled(graph, shape, scalar_tensor(dtype, 1.0), name, "ones");
}

Value zeros_like(const Operand& x, const Name& name) {
  return call("ZerosLike", {x}, {}, name, "zeros_like");
}

Value ones_like(const Operand& x, const Name& name) {
  return call("OnesLike", {x}, {}, name, "ones_like");
}

Value fill(const Operand& shape, const Operand& value, const Name& name) {
  return call("Fill", {shape, value}, {}, name);
}

Value range(const Operand& start, const Operand& limit, const Operand& delta, const Name& name) {
  return call("Range", {start, limit, delta}, {}, name, "range");
}

Value identity(const Operand& x, const Name& name) { return call("Identity", {x}, {}, name); }

Value stop_gradient(const Operand& x, const Name& name) {
  return call("StopGradient", {x}, {}, name);
}

Operation group(const Graph& graph, const std::vector<Operation>& ops, const Name& name) {
  const ControlDependencies after(graph, ops);
  return ops::call_in(graph, "NoOp", {}, {}, name, "group_deps");
}

Operation assert_true(const Operand& condition, const std::vector<Operand>& data,
                      const Name& name) {
  ops::Operands operands{condition};
  operands.insert(operands.end(), data.begin(), data.end());
  return ops::call_in(ops::graph_of(operands), "Assert", operands, {}, name);
}

}  // namespace shardloop
