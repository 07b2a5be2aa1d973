// Keras's losses, metrics and update rules. A variable crosses as its handle.

#include <nanobind/stl/map.h>

#include <map>

#include "bindings.h"
#include "nn/curves.h"
#include "nn/keras_objectives.h"
#include "nn/keras_updates.h"

namespace shardloop::python {
namespace {

using MaybeValue = std::optional<Value>;

Value or_empty(const MaybeValue& value) { return value.value_or(Value()); }

keras::Reduce reduce_named(std::string_view name) {
  return name == "mean"  ? keras::Reduce::kMean
         : name == "sum" ? keras::Reduce::kSum
                         : keras::Reduce::kNone;
}

// `settings` have the names of Keras's arguments.
void make_update_rule(keras::UpdateRule* self, int kind, bool legacy,
                      const std::map<std::string, double>& settings) {
  keras::OptimizerOptions options{.rule = static_cast<keras::Rule>(kind)};
  const auto read = [&]<class T>(const char* name, T& setting) {
    if (const auto found = settings.find(name); found != settings.end()) {
      setting = static_cast<T>(found->second);
    }
  };
  read("beta_1", options.beta1);
  read("beta_2", options.beta2);
  read("epsilon", options.epsilon);
  read("rho", options.rho);
  read("momentum", options.momentum);
  read("initial_accumulator_value", options.initial_accumulator);
  read("nesterov", options.nesterov);
  read("amsgrad", options.amsgrad);
  read("centered", options.centered);
  read("weight_decay", options.weight_decay);
  read("clipvalue", options.clip_value);
  read("clipnorm", options.clip_norm);
  read("global_clipnorm", options.global_clip_norm);
  try {
    keras::check_settings(options);
  } catch (const Error& error) {
    raise_build_error(error);
  }
  new (self) keras::UpdateRule{options, legacy};
}

const keras::UpdateRule& update_rule_of(const nb::object& rule) {
  return nb::cast<const keras::UpdateRule&>(rule);
}

void define_keras_objectives(nb::module_& module) {
  def_builder(module, "keras_measure",
              [](const Graph&, const std::string& kind, const Value& labels,
                 const Value& predictions, bool from_logits, double smoothing, std::int64_t axis,
                 double delta, double threshold, std::int64_t k) {
                return keras::measure(keras::measure_named(kind), labels, predictions,
                                      {from_logits, smoothing, axis, delta, threshold, k});
              });
  def_builder(module, "keras_sparse_losses_ignoring",
              [](const Graph&, const Value& labels, const Value& predictions, bool from_logits,
                 std::int64_t axis, std::int64_t ignored) {
                const auto found = keras::sparse_losses_ignoring(
                    labels, predictions, {.from_logits = from_logits, .axis = axis}, ignored);
                return std::vector{found.losses, found.kept};
              });
  def_builder(module, "keras_binary_crossentropies",
              [](const Graph&, const Value& labels, const Value& predictions, bool from_logits) {
                return keras::binary_crossentropies(labels, predictions, from_logits);
              });
  def_builder(module, "keras_weighted_loss",
              [](const Graph&, const Value& losses, const MaybeValue& weights,
                 const MaybeValue& mask, const std::string& reduce) {
                return keras::weighted_loss(losses, or_empty(weights), or_empty(mask),
                                            reduce_named(reduce));
              });
  def_builder(
      module, "keras_weighted_sum",
      [](const Graph&, const Value& values, const MaybeValue& weights, const std::string& reduce) {
        const auto sum = keras::weighted_sum(values, or_empty(weights), reduce_named(reduce));
        return std::vector{sum.total, sum.weight};
      });
  def_builder(module, "keras_class_weighted",
              [](const Graph&, const Value& labels, const std::vector<double>& table,
                 const MaybeValue& weights) {
                return keras::class_weighted(labels, table, or_empty(weights));
              });
  def_builder(module, "keras_confusion",
              [](const Graph&, const Value& labels, const Value& predictions,
                 const MaybeValue& weights, const std::vector<double>& thresholds,
                 std::optional<std::int64_t> top_k, std::optional<std::int64_t> class_id) {
                return keras::confusion(labels, predictions, or_empty(weights),
                                        {thresholds, top_k, class_id});
              });
  def_builder(module, "keras_curve_area",
              [](const Graph&, const std::vector<Value>& counts, bool roc, int summation) {
                using metrics::Curve;
                return metrics::curve_area(counts, roc ? Curve::kRoc : Curve::kPrecisionRecall,
                                           static_cast<metrics::Summation>(summation), 0);
              });
}

void bind_keras(nb::module_& module) {
  define_keras_objectives(module);
  nb::class_<keras::UpdateRule>(module, "UpdateRule")
      .def("__init__", make_update_rule)
      .def("slot_kinds", [](const keras::UpdateRule& rule) {
        nb::list kinds;
        for (const auto& [name, initial] : keras::slot_kinds(rule)) {
          kinds.append(nb::make_tuple(name, initial));
        }
        return kinds;
      });
  def_builder(module, "keras_summed", [](const Graph&, const Gradient& gradient) {
    return keras::summed_over_replicas(gradient);
  });
  def_builder(module, "keras_clipped",
              [](const Graph&, const nb::object& rule, const std::vector<Gradient>& gradients) {
                return keras::clipped(update_rule_of(rule).options, gradients);
              });
  def_builder(module, "keras_next_product",
              [](const Graph&, const nb::object& rule, const Value& product, const Value& count) {
                return keras::next_product(update_rule_of(rule), product, count);
              });
  def_builder(module, "keras_update",
              [](const Graph&, const nb::object& rule, const Value& rate, const Value& count,
                 const MaybeValue& product, const Gradient& gradient, const Value& variable,
                 const std::vector<Value>& slots) {
                keras::update_variable(update_rule_of(rule), {rate, count, or_empty(product)},
                                       gradient, variable, slots);
              });
}

const Area kKerasArea(bind_keras);

}  // namespace
}  // namespace shardloop::python
