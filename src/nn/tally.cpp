#include "nn/tally.h"

#include "nn/operands.h"
#include "ops/call.h"
#include "ops/variables.h"
#include "shardloop/ops.h"

namespace shardloop::metrics {

Tally::Tally(const std::vector<Operand>& inputs, const Name& name, std::string_view default_name)
    : graph_(ops::graph_of(inputs)), scope_(graph_, name, default_name) {}

std::pair<Value, Value> Tally::align(const Operand& labels, const Operand& predictions) const {
  const Value given = ops::to_value(graph_, labels, {}, "labels");
  const Value found =
      nn::drop_spare_axis(ops::to_value(graph_, predictions, {}, "predictions"), given);
  const Value wanted = nn::drop_spare_axis(given, found);
  nn::expect_same_shape(wanted, found);
  return {wanted, found};
}

Value Tally::weigh(const Weights& weights, const Value& values) const {
  const Value given = nn::as(graph_, weights.value_or(1.0), DType::kFloat32, "weights");
  return nn::spread_weights(nn::match_rank(given, values), values);
}

void Tally::add(std::string_view name, const Value& amount, const Shape& shape) {
  const Variable sum = ops::create_variable(
      graph_, name, shape, [&] { return zeros(graph_, shape.dims(), amount.dtype()); },
      {.trainable = false,
       .collections = {std::string(kLocalVariables), std::string(kMetricVariables)}},
      ops::VariableKind::kResource);
  current_.push_back(sum.read());
  updated_.push_back(sum.assign_add(amount));
}

Metric Tally::result(Formula for_value, Formula for_update) const {
  const Value value = identity(for_value(current_), "value");
  // Every sum must advance, whether or not the formula uses it.
  std::vector<Operation> writes;
  writes.reserve(updated_.size());
  for (const Value& sum : updated_) writes.push_back(sum.op());
  const Value update = for_update(updated_);
  const ControlDependencies after(graph_, writes);
  return {value, identity(update, "update_op")};
}

}  // namespace shardloop::metrics
