// The formulas of `tf`, `tf.nn`, `tf.image` and `tf.distributions` that have no public C++ form.

#include <map>

#include "bindings.h"
#include "bytes.h"
#include "core/shapes.h"
#include "ops/array_formulas.h"
#include "ops/distributions.h"
#include "ops/format_ops.h"
#include "ops/image_formulas.h"
#include "ops/nn_formulas.h"

namespace shardloop::python {
namespace {

// Binds a formula, which finds the graph in its operands.
template <auto Formula>
void def_formula(nb::module_& module, const char* name) {
  [&]<class... Args>(Value (*)(Args...)) {
    def_builder(module, name, [](const Graph&, Args... args) { return Formula(args...); });
  }(Formula);
}

void define_array_formulas(nb::module_& module) {
  def_formula<ops::saturate_cast>(module, "saturate_cast");
  def_formula<ops::linspace>(module, "linspace");
  def_formula<ops::repeat_entries>(module, "repeat_entries");
  def_formula<ops::gather_nd_batched>(module, "gather_nd_batched");
  def_formula<ops::histogram_bins>(module, "histogram_bins");
  module.def("broadcast_shapes", broadcast_shapes);
  module.def("leading_elements", [](const Tensor& x, std::int64_t count) {
    const std::string text = ops::leading_elements(x, count);
    return to_bytes(text);
  });
}

void define_image_formulas(nb::module_& module) {
  def_formula<ops::convert_image_type>(module, "convert_image_type");
  def_formula<ops::standardize_images>(module, "standardize_images");
  def_formula<ops::sobel_edges>(module, "sobel_edges");
  def_formula<ops::total_variation>(module, "total_variation");
  def_formula<ops::peak_signal_to_noise>(module, "peak_signal_to_noise");
  def_formula<ops::rotation_transforms>(module, "rotation_transforms");
  def_formula<ops::translation_transforms>(module, "translation_transforms");
  def_builder(module, "image_gradients", [](const Graph&, const Value& batch) {
    const ops::PixelSteps steps = ops::image_gradients(batch);
    return std::pair(steps.down, steps.right);
  });
  def_builder(module, "structural_similarity",
              [](const Graph&, const Value& a, const Value& b, const Value& peak, std::int64_t size,
                 double sigma, double k1, double k2, bool for_each_window) {
                return ops::structural_similarity(a, b, peak,
                                                  {size, sigma, k1, k2, for_each_window});
              });
}

void define_nn_formulas(nb::module_& module) {
  def_formula<ops::weighted_cross_entropy>(module, "weighted_cross_entropy");
  def_formula<ops::log_poisson_loss>(module, "log_poisson_loss");
  def_builder(
      module, "weighted_moments",
      [](const Graph&, const Value& x, const Value& axes, const Value& weights, bool keepdims) {
        const Moments found = ops::weighted_moments(x, axes, weights, keepdims);
        return std::pair(found.mean, found.variance);
      });
  def_builder(module, "locate_in_blocks",
              [](const Graph&, const Value& ids, const std::vector<Value>& lengths) {
                const ops::ShardedIds found = ops::locate_in_blocks(ids, lengths);
                return std::pair(found.shards, found.rows);
              });
  def_builder(module, "sample_candidates",
              [](const Graph&, const Value& true_classes, bool logarithmic, std::int64_t classes,
                 std::int64_t samples, bool distinct, Seed seed) {
                const ops::Candidates found = ops::sample_candidates(
                    true_classes, {logarithmic, classes, samples, distinct, seed});
                return std::vector{found.sampled, found.true_counts, found.sampled_counts};
              });
  def_builder(module, "sampled_logits",
              [](const Graph&, const Value& weights, const Value& biases, const Value& labels,
                 const Value& inputs, std::int64_t true_count, const std::vector<Value>& drawn,
                 bool without_hits) {
                const ops::SampledLogits found =
                    ops::sampled_logits(weights, biases, labels, inputs, true_count,
                                        {drawn.at(0), drawn.at(1), drawn.at(2)}, without_hits);
                return std::pair(found.targets, found.logits);
              });
}

// `values` are the two parameters, and then the method's arguments.
std::optional<Value> ask_distribution(const Graph& /*graph*/, const std::string& kind,
                                      const std::string& method, const std::vector<Value>& values,
                                      Seed seed) {
  using ops::Distribution;
  static const std::map<std::string, Value (Distribution::*)() const> statistics{
      {"like_batch", &Distribution::like_batch},
      {"entropy", &Distribution::entropy},
      {"mean", &Distribution::mean},
      {"mode", &Distribution::mode},
      {"variance", &Distribution::variance},
      {"stddev", &Distribution::stddev}};
  const auto own = Distribution::of(kind, values.at(0), values.at(1));
  const Value found = [&] {
    if (method == "sample") return own->sample(values.at(2), seed);
    if (method == "log_prob") return own->log_prob(values.at(2));
    if (method == "prob") return own->prob(values.at(2));
    if (method == "cdf") return own->cdf(values.at(2));
    if (method == "kl_divergence") return own->kl_divergence(values.at(2), values.at(3));
    return (*own.*statistics.at(method))();
  }();
  return found ? std::optional(found) : std::nullopt;
}

void bind_formulas(nb::module_& module) {
  define_array_formulas(module);
  define_image_formulas(module);
  define_nn_formulas(module);
  def_builder(module, "ask_distribution", ask_distribution);
}

const Area kFormulasArea(bind_formulas);

}  // namespace
}  // namespace shardloop::python
