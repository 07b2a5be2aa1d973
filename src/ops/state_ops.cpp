// Ops on variables. Their lowerings are pure: they take old values and give new ones.

#include <algorithm>

#include "ops/rules.h"

namespace shardloop::ops {
namespace {

constexpr InputDef updated(std::string_view name, TypeSet types) {
  return {.name = name, .types = types, .role = Role::kUpdate};
}

void expect_shape_of_variable(const OpUse& op, int input) {
  if (op.shape(input).is_compatible_with(op.shape(0))) return;
  invalid("the variable has shape {}, but '{}' has shape {}", op.shape(0), op.input_def(input).name,
          op.shape(input));
}

// For an update whose inputs are shaped like the variable, except for the listed scalars.
graph::InferRule infer_update(const std::vector<int>& scalars = {}) {
  return [scalars](const OpUse& op) -> ValueInfos {
    for (int i = 1; i < op.input_count(); ++i) {
      if (std::ranges::count(scalars, i) > 0) {
        op.expect_rank(i, 0);
      } else {
        expect_shape_of_variable(op, i);
      }
    }
    return {};
  };
}

Vals lower_adam(const Lowering& op) {
  Vals in = op.values;
  for (Val& value : in) value = ir::widen(value);
  const Val g = in[9];
  const Val rate = in[5] * ir::unary(Prim::kSqrt, 1.0 - in[4]) / (1.0 - in[3]);
  const Val m = in[1] + (g - in[1]) * (1.0 - in[6]);
  const Val v = in[2] + (g * g - in[2]) * (1.0 - in[7]);
  const Val w = in[0] - m * rate / (ir::unary(Prim::kSqrt, v) + in[8]);
  return {ir::cast(w, op.dtype(0)), ir::cast(m, op.dtype(0)), ir::cast(v, op.dtype(0))};
}

// The writes of a reference variable give its new value.
void define_reference_writes(OpTable& table) {
  const auto infer = [](const OpUse& op) {
    expect_shape_of_variable(op, 1);
    return like_first_input(op);
  };
  table.push_back({
      .name = "Assign",
      .inputs = {{.name = "ref", .role = Role::kOverwrite}, {"value"}},
      .infer = infer,
      .gradient = no_gradient,
      .lower = [](const Lowering& op) -> Vals { return {op[1], op[1]}; },
      .takes_dynamic = true,
  });
  for (const Prim prim : {Prim::kAdd, Prim::kSub}) {
    table.push_back({
        .name = prim == Prim::kAdd ? "AssignAdd" : "AssignSub",
        .inputs = {updated("ref", kNumbers), {"value", kNumbers}},
        .infer = infer,
        .gradient = no_gradient,
        .lower = [prim](const Lowering& op) { return Vals(2, ir::binary(prim, op[0], op[1])); },
    });
  }
}

}  // namespace

void define_state_ops(OpTable& table) {
  for (const std::string_view name : {"VarHandleOp", "VariableV2"}) {
    table.push_back({
        .name = name,
        .attrs = {required("dtype", DType()), required("shape", Shape())},
        .infer = [](const OpUse& op) -> ValueInfos {
          dtype_attr(op, "dtype", kTensors);
          const auto& shape = op.attr<Shape>("shape");
          if (!shape.is_static()) invalid("a variable needs a fully known shape, not {}", shape);
          return {{DType::kResource, {}}};
        },
        .gradient = no_gradient,
        .form = graph::Form::kVariable,
    });
  }
  table.push_back({
      .name = "VarIsInitializedOp",
      .inputs = {{.name = "resource", .role = Role::kRead}},
      .infer = [](const OpUse&) -> ValueInfos { return {{DType::kBool, {}}}; },
      .gradient = no_gradient,
      .form = graph::Form::kIsInitialized,
  });
  table.push_back({
      .name = "ReadVariableOp",
      .inputs = {{.name = "resource", .role = Role::kRead}},
      .infer = like_first_input,
      .gradient = pass_gradient,
      .lower = [](const Lowering& op) -> Vals { return {op[0]}; },
  });
  table.push_back({
      .name = "AssignVariableOp",
      .inputs = {{.name = "resource", .role = Role::kOverwrite}, {"value"}},
      .infer = infer_update(),
      .gradient = no_gradient,
      .lower = [](const Lowering& op) -> Vals { return {op[1]}; },
      .takes_dynamic = true,
  });
  for (const Prim prim : {Prim::kAdd, Prim::kSub}) {
    table.push_back({
        .name = prim == Prim::kAdd ? "AssignAddVariableOp" : "AssignSubVariableOp",
        .inputs = {updated("resource", kNumbers), {"value", kNumbers}},
        .infer = infer_update(),
        .gradient = no_gradient,
        .lower = [prim](const Lowering& op) -> Vals { return {ir::binary(prim, op[0], op[1])}; },
    });
  }
  define_reference_writes(table);
  table.push_back({
      .name = "ResourceApplyGradientDescent",
      .inputs = {updated("var", kFloats), {"alpha"}, {"delta"}},
      .infer = infer_update({1}),
      .gradient = no_gradient,
      .lower = [](const Lowering& op) -> Vals {
        return {ir::cast(ir::widen(op[0]) - ir::widen(op[2]) * ir::widen(op[1]), op.dtype(0))};
      },
  });
  table.push_back({
      .name = "ResourceApplyAdam",
      .inputs = {updated("var", kFloats),
                 updated("m", kFloats),
                 updated("v", kFloats),
                 {"beta1_power"},
                 {"beta2_power"},
                 {"lr"},
                 {"beta1"},
                 {"beta2"},
                 {"epsilon"},
                 {"grad"}},
      .infer = infer_update({3, 4, 5, 6, 7, 8}),
      .gradient = no_gradient,
      .lower = lower_adam,
  });
}

}  // namespace shardloop::ops
