#include "nn/layer_formulas.h"

#include "core/errors.h"
#include "graph/scopes.h"
#include "nn/operands.h"
#include "ops/call.h"
#include "shardloop/ops.h"

namespace shardloop::nn {

Value masked_mean(const Value& x, const Value& mask, std::int64_t axis, bool keepdims) {
  const graph::CallScope scope(x.graph(), {}, "masked_mean");
  if (!is_floating(x.dtype()) || !x.shape().has_rank() || x.shape().rank() != 3) {
    invalid("{}: the input must be floating and of rank 3, not {}{}", scope.describe(), x.dtype(),
            x.shape());
  }
  const Value kept = expand_dims(as(x.graph(), mask, x.dtype()), 3 - axis);
  return reduce_sum(x * kept, axis, {keepdims}) / reduce_sum(kept, axis, {keepdims});
}

Value rectify(const Value& x, double slope, double threshold, std::optional<double> most) {
  // Keras takes these two ops where it can, and their gradients differ at the corners.
  if (threshold == 0 && slope != 0 && !most) return leaky_relu(x, slope);
  const bool six = threshold == 0 && most == 6.0;
  Value y =
      threshold == 0 ? ops::call(six ? "Relu6" : "Relu", {x}) : x * cast(x > threshold, x.dtype());
  if (most && !six) y = clip_by_value(y, 0, *most);
  return slope == 0 ? y : y - slope * relu(threshold - x);
}

Value softmax_over(const Value& x, const Value& axes) {
  const Value powers = exp(x - reduce_max(x, axes, {.keepdims = true}));
  return powers / reduce_sum(powers, axes, {.keepdims = true});
}

Value limit_norms(const Value& x, const Value& axes, double low, double high, double rate) {
  const Value norms = sqrt(reduce_sum(square(x), axes, {.keepdims = true}));
  const Value wanted = rate * clip_by_value(norms, low, high) + (1 - rate) * norms;
  return x * (wanted / (norms + 1e-7));
}

Value group_norm(const Value& x, const Affine& affine, int channel_axis, std::int64_t groups,
                 LayerNormOptions options, const Name& name) {
  const Dims split{groups, x.shape()[channel_axis] / groups};
  Dims weight_shape = split;
  weight_shape.resize(x.shape().rank() - channel_axis + 1, 1);
  const auto spread = [&](const std::optional<Operand>& weight) {
    return weight ? std::optional<Operand>(reshape(*weight, weight_shape)) : std::nullopt;
  };
  // The channels' axis becomes two, and the statistics take in the second.
  for (std::int64_t& axis : options.axes) axis += axis > channel_axis ? 1 : 0;
  options.axes.push_back(channel_axis + 1);
  const Value sizes = shape(x);
  const Value grouped = reshape(
      x, concat({slice(sizes, {0}, {channel_axis}), split, slice(sizes, {channel_axis + 1}, {-1})},
                0));
  return reshape(layer_norm(grouped, {spread(affine.scale), spread(affine.offset)}, options, name),
                 sizes);
}

}  // namespace shardloop::nn
