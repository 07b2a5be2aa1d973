#include "nn/operands.h"

#include <algorithm>

#include "core/errors.h"
#include "ops/call.h"
#include "shardloop/ops.h"

namespace shardloop::nn {
namespace {

bool ranks_known(const Value& a, const Value& b) {
  return a.shape().has_rank() && b.shape().has_rank();
}

// A vector that holds 1 if `condition` holds, and otherwise 0.
Value count_of(const Value& condition) { return reshape(cast(condition, DType::kInt32), {1}); }

}  // namespace

Value as(const Graph& graph, const Operand& operand, DType dtype, std::string_view name) {
  const Value value = ops::to_value(graph, operand, dtype, name);
  return value.dtype() == dtype ? value : cast(value, dtype);
}

std::optional<double> bare_number(const Operand& operand) {
  if (const auto* real = std::get_if<double>(&operand.content())) return *real;
  const auto* integer = std::get_if<std::int64_t>(&operand.content());
  return integer != nullptr ? std::optional(static_cast<double>(*integer)) : std::nullopt;
}

void expect_same_shape(const Value& labels, const Value& predictions) {
  if (labels.shape().is_compatible_with(predictions.shape())) return;
  invalid("{} has shape {}, which is incompatible with that of {}, {}", labels.name(),
          labels.shape(), predictions.name(), predictions.shape());
}

Value drop_spare_axis(const Value& x, const Value& other, int extra) {
  const Shape& known = x.shape();
  if (known.has_rank() && (known.rank() == 0 || (known[-1] != 1 && known[-1] != kUnknown)))
    return x;
  if (ranks_known(x, other)) {
    return known.rank() - other.shape().rank() == extra ? squeeze(x, {-1}) : x;
  }
  const Value spare = count_of(equal(rank(x) - rank(other), extra));
  return reshape(x, slice(shape(x), {0}, rank(x) - spare));
}

Value add_missing_axis(const Value& x, const Value& other) {
  if (x.shape() == Shape()) return x;
  if (ranks_known(x, other)) {
    return other.shape().rank() - x.shape().rank() == 1 ? expand_dims(x, -1) : x;
  }
  const Value missing = count_of(logical_and(equal(rank(other) - rank(x), 1), rank(x) > 0));
  return reshape(x, concat({shape(x), fill(missing, 1)}, 0));
}

Value match_rank(const Value& x, const Value& other) {
  return add_missing_axis(drop_spare_axis(x, other), other);
}

Value smoothed(const Value& labels, double smoothing) {
  if (smoothing == 0) return labels;
  const Value classes = cast(gather(shape(labels), rank(labels) - 1), labels.dtype());
  return labels * (1 - smoothing) + smoothing / classes;
}

Value spread_weights(const Value& weights, const Value& values) {
  const Shape& given = weights.shape();
  std::vector<Operation> checks;
  if (given != Shape() && ranks_known(weights, values)) {
    const auto fits = [](std::int64_t weight, std::int64_t value) {
      return weight == 1 || weight == value || weight == kUnknown || value == kUnknown;
    };
    if (!std::ranges::equal(given.dims(), values.shape().dims(), fits)) {
      invalid(
          "weights can not be broadcast to values: {} has shape {}, but must be a scalar or have "
          "the rank of {}, with sizes that are the same or 1",
          weights.name(), given, values.shape());
    }
  } else if (given != Shape()) {
    const Tensor text = Tensor::scalar<std::string>("weights can not be broadcast to values");
    const Value fits = logical_or(equal(rank(weights), 0), equal(rank(weights), rank(values)));
    checks.push_back(assert_true(fits, {text, shape(weights), shape(values)}));
  }
  const ControlDependencies after(values.graph(), checks);
  return broadcast_to(weights, shape(values), "broadcast_weights");
}

Value divide_or_zero(const Value& x, const Value& y, const Name& name) {
  return ops::call("DivNoNan", {x, y}, {}, name);
}

}  // namespace shardloop::nn
