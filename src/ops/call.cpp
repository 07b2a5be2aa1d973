#include "ops/call.h"

#include <algorithm>
#include <utility>

#include "core/errors.h"
#include "core/tensors.h"
#include "graph/build.h"
#include "graph/scopes.h"
#include "ops/table.h"
#include "ops/variables.h"
#include "shardloop/ops.h"

namespace shardloop {

using graph::Access;

namespace ops {
namespace {

DType natural_dtype(const Dims& integers) {
  const bool narrow = std::ranges::all_of(
      integers, [](std::int64_t value) { return std::in_range<std::int32_t>(value); });
  return narrow ? DType::kInt32 : DType::kInt64;
}

Tensor to_tensor(const Operand::Content& literal, std::optional<DType> dtype) {
  // A copy, because a constant must not change when the caller reuses the tensor.
  if (const auto* tensor = std::get_if<Tensor>(&literal)) return tensor->clone();
  if (const auto* flag = std::get_if<bool>(&literal)) return Tensor::scalar(*flag);
  if (const auto* real = std::get_if<double>(&literal)) {
    return scalar_tensor(dtype.value_or(DType::kFloat32), *real);
  }
  if (const auto* integer = std::get_if<std::int64_t>(&literal)) {
    return scalar_tensor(dtype.value_or(natural_dtype({*integer})), *integer);
  }
  const Dims& list = std::get<Dims>(literal);
  Tensor tensor(dtype.value_or(natural_dtype(list)), {std::ssize(list)});
  for (std::size_t i = 0; i < list.size(); ++i) {
    copy_elements(tensor.dtype(), tensor.bytes() + i * size_of(tensor.dtype()),
                  scalar_tensor(tensor.dtype(), list[i]).bytes(), 1);
  }
  return tensor;
}

// The type that bare literals take in an op's shared inputs.
std::optional<DType> shared_dtype(const graph::OpDef& def, const Operands& operands) {
  const int count = static_cast<int>(operands.size());
  std::optional<DType> fallback;
  for (int i = 0; i < count; ++i) {
    if (!def.input(i, count).shared) continue;
    if (const std::optional<DType> dtype = dtype_of(operands[i])) return dtype;
    if (std::holds_alternative<double>(operands[i].content())) fallback = DType::kFloat32;
  }
  return fallback;
}

}  // namespace

Graph graph_of(const Operands& operands) {
  for (const Operand& operand : operands) {
    if (const auto* value = std::get_if<Value>(&operand.content())) return value->graph();
  }
  invalid("no operand belongs to a graph; make one of them with constant(graph, ...)");
}

std::optional<DType> dtype_of(const Operand& operand) {
  if (const auto* tensor = std::get_if<Tensor>(&operand.content())) return tensor->dtype();
  const auto* value = std::get_if<Value>(&operand.content());
  if (value == nullptr) return std::nullopt;
  const graph::Edge edge = Access::edge(*value);
  return edge.info().dtype == DType::kResource ? edge.node->state_info().dtype : edge.info().dtype;
}

Value to_value(const Graph& graph, const Operand& operand, std::optional<DType> dtype,
               std::string_view name) {
  const auto* value = std::get_if<Value>(&operand.content());
  if (value == nullptr) {
    return add_op(graph, "Const", {}, {{"value", to_tensor(operand.content(), dtype)}}, name)
        .output(0);
  }
  if (value->graph() != graph) invalid("{} belongs to another graph", value->name());
  if (value->dtype() != DType::kResource) return *value;
  return current_value(*value);
}

Operation call_in(const Graph& graph, std::string_view type, const Operands& operands, Attrs attrs,
                  const Name& name, std::string_view default_name) {
  const graph::OpDef& def = find_op(type);
  const graph::CallScope scope(graph, name, default_name.empty() ? type : default_name);
  const int count = static_cast<int>(operands.size());
  graph::Edges inputs;
  try {
    def.expect_input_count(count);
    const std::optional<DType> shared = shared_dtype(def, operands);
    for (int i = 0; i < count; ++i) {
      const graph::InputDef& input = def.input(i, count);
      const auto* handle = std::get_if<Value>(&operands[i].content());
      inputs.push_back(Access::edge(
          is_state(input.role) && handle != nullptr
              ? *handle
              : to_value(graph, operands[i], input.shared ? shared : std::nullopt, input.name)));
    }
  } catch (const Error& error) {
    scope.blame(error);
  }
  return Access::operation(
      add_node(Access::data(graph), def, std::move(inputs), std::move(attrs), scope.prefix()));
}

Value call(std::string_view type, const Operands& operands, Attrs attrs, const Name& name,
           std::string_view default_name) {
  return call_in(graph_of(operands), type, operands, std::move(attrs), name, default_name)
      .output(0);
}

}  // namespace ops

Operation add_op(const Graph& graph, std::string_view type, const std::vector<Value>& inputs,
                 Attrs attrs, const Name& name) {
  graph::GraphData& data = Access::data(graph);
  graph::note_source(data, name.where);
  return Access::operation(add_node(data, ops::find_op(type), Access::edges(inputs),
                                    std::move(attrs), name.text.empty() ? type : name.text));
}

}  // namespace shardloop
