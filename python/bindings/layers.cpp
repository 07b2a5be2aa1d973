// The layers' mathematics. A variable crosses as its handle.

#include "bindings.h"
#include "nn/layer_formulas.h"
#include "ops/recurrent_steps.h"
#include "shardloop/layer_math.h"

namespace shardloop::python {
namespace {

using Weight = std::optional<Value>;

// `flag` decides in each run, if there is one, and otherwise `training` decides now.
Results normalize_batch(const Graph& /*graph*/, const Value& x, const Value& mean,
                        const Value& variance, const std::optional<Value>& flag, bool training,
                        const Weight& scale, const Weight& offset, const Dims& axes,
                        const Value& momentum, double epsilon, bool fused, bool average_replicas,
                        const Name& name) {
  return batch_norm(x, mean, variance, operand(flag).value_or(training),
                    {operand(scale), operand(offset)},
                    {axes, momentum, epsilon, fused, average_replicas}, name);
}

void define_layer_formulas(nb::module_& module) {
  def_builder(module, "hard_sigmoid",
              [](const Graph&, const Value& x) { return ops::hard_sigmoid(x); });
  def_builder(module, "rectify",
              [](const Graph&, const Value& x, double slope, double threshold,
                 std::optional<double> most) { return nn::rectify(x, slope, threshold, most); });
  def_builder(module, "softmax_over", [](const Graph&, const Value& x, const Value& axes) {
    return nn::softmax_over(x, axes);
  });
  def_builder(module, "limit_norms",
              [](const Graph&, const Value& x, const Value& axes, double low, double high,
                 double rate) { return nn::limit_norms(x, axes, low, high, rate); });
  def_builder(module, "masked_mean",
              [](const Graph&, const Value& x, const Value& mask, std::int64_t axis,
                 bool keepdims) { return nn::masked_mean(x, mask, axis, keepdims); });
  def_builder(
      module, "group_norm",
      [](const Graph&, const Value& x, const Weight& scale, const Weight& offset, int channel_axis,
         std::int64_t groups, const Dims& axes, double epsilon, const Name& name) {
        return nn::group_norm(x, {operand(scale), operand(offset)}, channel_axis, groups,
                              {axes, epsilon}, name);
      });
}

void bind_layers(nb::module_& module) {
  define_layer_formulas(module);
  def_builder(module, "linear",
              [](const Graph&, const Value& x, const Value& kernel, const Weight& bias,
                 const Name& name) { return linear(x, kernel, operand(bias), name); });
  def_builder(module, "batch_norm", normalize_batch);
  def_builder(module, "layer_norm",
              [](const Graph&, const Value& x, const Weight& scale, const Weight& offset,
                 const Dims& axes, double epsilon, const Name& name) {
                return layer_norm(x, {operand(scale), operand(offset)}, {axes, epsilon}, name);
              });
}

const Area kLayersArea(bind_layers);

}  // namespace
}  // namespace shardloop::python
