// Ops on variables. Their lowerings are pure: they take old values and give new ones.

#include "ir/compose.h"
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

ValueInfos infer_update(const OpUse& op) {
  expect_shape_of_variable(op, 1);
  return {};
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

// The old count comes from the new one, so that the variable is changed in place and at once.
// Otherwise a run that went on to wait on a queue would let another take the same count.
Vals lower_count_up(const Lowering& op) {
  const auto limit = op.attr<std::int64_t>("limit");
  const Val below = ir::cast(op[0], DType::kInt64) < ir::index_constant(*op.builder, limit);
  op.builder->emit({.prim = Prim::kAssert,
                    .operands = {below.id()},
                    .ints = {static_cast<std::int64_t>(ErrorCode::kOutOfRange)},
                    .text = fmt::format("Reached limit of {}", limit)},
                   {});
  const Val next = op[0] + 1;
  return {next - 1, next};
}

}  // namespace

void define_state_ops(OpTable& table) {
  for (const std::string_view name : {"VarHandleOp", "VariableV2"}) {
    table.push_back({
        .name = name,
        .attrs = {required("dtype", DType()),
                  required("shape", Shape()),
                  {"cell", std::shared_ptr<const graph::Attachment>()}},
        .infer = [](const OpUse& op) -> ValueInfos {
          dtype_attr(op, "dtype", graph::kHeld);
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
      .infer = infer_update,
      .gradient = no_gradient,
      .lower = [](const Lowering& op) -> Vals { return {op[1]}; },
      .takes_dynamic = true,
  });
  for (const Prim prim : {Prim::kAdd, Prim::kSub}) {
    table.push_back({
        .name = prim == Prim::kAdd ? "AssignAddVariableOp" : "AssignSubVariableOp",
        .inputs = {updated("resource", kNumbers), {"value", kNumbers}},
        .infer = infer_update,
        .gradient = no_gradient,
        .lower = [prim](const Lowering& op) -> Vals { return {ir::binary(prim, op[0], op[1])}; },
    });
  }
  table.push_back({
      .name = "ResourceCountUpTo",
      .inputs = {updated("resource", kIndices)},
      .attrs = {required("limit", std::int64_t{0})},
      .infer =
          [](const OpUse& op) {
            op.expect_rank(0, 0);
            return like_first_input(op);
          },
      .gradient = no_gradient,
      .lower = lower_count_up,
  });
  define_reference_writes(table);
}

}  // namespace shardloop::ops
