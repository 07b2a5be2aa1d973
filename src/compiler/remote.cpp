#include "compiler/remote.h"

#include <algorithm>
#include <array>
#include <utility>

#include "core/errors.h"
#include "ops/table.h"

namespace shardloop::compiler {
namespace {

constexpr auto kUpdateArithmetic = std::to_array<std::string_view>(
    {"Abs",          "Add",         "AddN",         "AddV2",      "Cast",
     "Ceil",         "ClipByValue", "Cos",          "Div",        "DivNoNan",
     "Equal",        "Exp",         "Expm1",        "Floor",      "FloorDiv",
     "FloorMod",     "Greater",     "GreaterEqual", "Identity",   "IsFinite",
     "IsInf",        "IsNan",       "Less",         "LessEqual",  "Log",
     "Log1p",        "LogicalAnd",  "LogicalNot",   "LogicalOr",  "Maximum",
     "Minimum",      "Mod",         "Mul",          "MulNoNan",   "Neg",
     "NotEqual",     "Pow",         "RealDiv",      "Reciprocal", "Relu",
     "Round",        "Rsqrt",       "Select",       "SelectV2",   "Sigmoid",
     "Sign",         "Sin",         "Sqrt",         "Square",     "SquaredDifference",
     "StopGradient", "Sub",         "Tanh"});

}  // namespace

bool is_update_arithmetic(const graph::OpDef& def) {
  return std::ranges::count(kUpdateArithmetic, def.name) > 0;
}

std::int64_t bytes_of_variable(const graph::Node& handle) {
  const graph::ValueInfo info = handle.state_info();
  return info.shape.elements() * static_cast<std::int64_t>(size_of(info.dtype));
}

int RemoteProgram::add(RemoteOp op) {
  ops.push_back(std::move(op));
  return static_cast<int>(ops.size()) - 1;
}

int RemoteProgram::add_variable(const graph::Node& handle) {
  const graph::ValueInfo info = handle.state_info();
  return add(
      {&ops::find_op("VarHandleOp"), handle.name, {{"dtype", info.dtype}, {"shape", info.shape}}});
}

int RemoteProgram::add_argument(DType dtype) {
  return add({&ops::find_op("Placeholder"), "argument", {{"dtype", dtype}}});
}

int RemoteProgram::add_read(int variable) {
  return add({&ops::find_op("ReadVariableOp"), "read", {}, {variable}});
}

int RemoteProgram::argument_count() const {
  return static_cast<int>(std::ranges::count_if(
      ops, [](const RemoteOp& op) { return op.def->form == graph::Form::kPlaceholder; }));
}

graph::ValueInfos RemoteProgram::infer(std::span<const graph::ValueInfo> arguments) const {
  graph::ValueInfos values(ops.size());
  auto argument = arguments.begin();
  const auto chosen = [&](const std::vector<int>& positions) {
    graph::ValueInfos infos;
    infos.reserve(positions.size());
    for (const int position : positions) infos.push_back(values[position]);
    return infos;
  };
  for (std::size_t i = 0; i < ops.size(); ++i) {
    const RemoteOp& op = ops[i];
    if (op.def->form == graph::Form::kPlaceholder) {
      values[i] = *argument++;
    } else if (op.def->form == graph::Form::kVariable) {
      values[i] = {std::get<DType>(op.attrs.at("dtype")), std::get<Shape>(op.attrs.at("shape"))};
    } else {
      try {
        const graph::ValueInfos outputs =
            graph::OpUse(*op.def, op.attrs, chosen(op.inputs)).infer();
        if (!outputs.empty()) values[i] = outputs[0];
      } catch (const Error& error) {
        throw_with_context(error, op.name);
      }
    }
  }
  return chosen(results);
}

}  // namespace shardloop::compiler
