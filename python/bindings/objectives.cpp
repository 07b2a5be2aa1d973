// Losses and metrics. Each has one entry, which takes the name of the C++ function.

#include "bindings.h"
#include "core/errors.h"
#include "nn/correlation.h"
#include "nn/sequence_losses.h"
#include "shardloop/losses.h"
#include "shardloop/metrics.h"

namespace shardloop::python {
namespace {

// The arguments that only some of the functions have.
struct Extras {
  template <class T>
  T get(std::size_t index) const {
    return from_python<T>(items[index]);
  }
  template <class Enum>
  Enum choice(std::size_t index) const {
    return static_cast<Enum>(get<int>(index));
  }
  double real() const { return get<double>(0); }
  std::int64_t whole(std::size_t index = 0) const { return get<std::int64_t>(index); }
  metrics::Thresholds thresholds() const { return get<metrics::Thresholds>(0); }

  nb::object items;
};

Value loss(const Graph& /*graph*/, const std::string& kind, const Value& y, const Value& p,
           const Value& weights, int reduction, const nb::object& items, const Name& name) {
  using namespace losses;
  const Extras x{items};
  const Options o{weights, static_cast<losses::Reduction>(reduction), ""};
  if (kind == "weighted") return weighted(p, o, name);
  if (kind == "absolute_difference") return absolute_difference(y, p, o, name);
  if (kind == "mean_squared_error") return mean_squared_error(y, p, o, name);
  if (kind == "huber") return huber(y, p, x.get<Value>(0), o, name);
  if (kind == "hinge") return hinge(y, p, o, name);
  if (kind == "log_loss") return log_loss(y, p, x.real(), o, name);
  if (kind == "cosine_distance") return cosine_distance(y, p, x.whole(), o, name);
  if (kind == "mean_pairwise_squared_error") return mean_pairwise_squared_error(y, p, o, name);
  if (kind == "sigmoid_cross_entropy") return sigmoid_cross_entropy(y, p, x.real(), o, name);
  if (kind == "softmax_cross_entropy") return softmax_cross_entropy(y, p, x.real(), o, name);
  ensure(kind == "sparse_softmax_cross_entropy", "Python names a loss that exists");
  return sparse_softmax_cross_entropy(y, p, o, name);
}

metrics::Metric build_metric(std::string_view kind, const Value& y, const Value& p,
                             const metrics::Weights& w, const Extras& x, const Name& name) {
  using namespace metrics;
  if (kind == "mean") return mean(p, w, name);
  if (kind == "mean_tensor") return mean_tensor(p, w, name);
  if (kind == "percentage_below") return percentage_below(p, x.get<Value>(0), w, name);
  if (kind == "accuracy") return accuracy(y, p, w, name);
  if (kind == "mean_absolute_error") return mean_absolute_error(y, p, w, name);
  if (kind == "mean_squared_error") return mean_squared_error(y, p, w, name);
  if (kind == "root_mean_squared_error") return root_mean_squared_error(y, p, w, name);
  if (kind == "mean_relative_error") return mean_relative_error(y, p, x.get<Value>(0), w, name);
  if (kind == "mean_cosine_distance") return mean_cosine_distance(y, p, x.whole(), w, name);
  if (kind == "covariance") return covariance(y, p, w, name);
  if (kind == "pearson_correlation") return pearson_correlation(y, p, w, name);
  if (kind == "count") return count(x.choice<Outcome>(1), y, p, w, x.thresholds(), name);
  if (kind == "precision") return precision(y, p, w, x.thresholds(), name);
  if (kind == "recall") return recall(y, p, w, x.thresholds(), name);
  if (kind == "auc") {
    return auc(y, p, w, {x.choice<Curve>(1), x.choice<Summation>(2), x.whole(3), x.thresholds()},
               name);
  }
  if (kind == "sensitivity_at_specificity") {
    return sensitivity_at_specificity(y, p, x.real(), w, x.whole(1), name);
  }
  if (kind == "specificity_at_sensitivity") {
    return specificity_at_sensitivity(y, p, x.real(), w, x.whole(1), name);
  }
  if (kind == "mean_per_class_accuracy") return mean_per_class_accuracy(y, p, x.whole(), w, name);
  if (kind == "mean_iou") return mean_iou(y, p, x.whole(), w, name);
  if (kind == "recall_at_k") return recall_at_k(y, p, x.whole(), w, name);
  ensure(kind == "precision_at_k", "Python names a metric that exists");
  return precision_at_k(y, p, x.whole(), w, name);
}

std::vector<Value> metric(const Graph& /*graph*/, const std::string& kind, const Value& y,
                          const Value& p, const std::optional<Value>& weights,
                          const nb::object& items, const Name& name) {
  const auto [value, update] =
      build_metric(kind, y, p, weights ? metrics::Weights(*weights) : std::nullopt, {items}, name);
  return {value, update};
}

Value penalty(const Graph& /*graph*/, const Value& weights, const std::optional<Value>& l1,
              const std::optional<Value>& l2, const Name& name) {
  return losses::penalty(weights, l1 ? Operand(*l1) : 0, l2 ? Operand(*l2) : 0, name);
}

void bind_objectives(nb::module_& module) {
  def_builder(module, "loss", loss);
  def_builder(module, "metric", metric);
  def_builder(module, "penalty", penalty);
  def_builder(module, "reduce_step_losses",
              [](const Graph&, const Value& steps, const Value& weights, const Dims& axes,
                 bool by_count) { return nn::reduce_step_losses(steps, weights, axes, by_count); });
  def_builder(module, "add_step_losses",
              [](const Graph&, const std::vector<Value>& steps, const std::vector<Value>& weights,
                 bool mean) { return nn::add_step_losses(steps, weights, mean); });
}

const Area kObjectivesArea(bind_objectives);

}  // namespace
}  // namespace shardloop::python
