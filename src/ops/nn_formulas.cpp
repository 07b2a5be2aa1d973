#include "ops/nn_formulas.h"

#include <cmath>
#include <limits>
#include <numbers>

#include "ops/array_formulas.h"
#include "ops/rules.h"
#include "shardloop/control_flow.h"

namespace shardloop::ops {
namespace {

Value draw_classes(const Graph& graph, const SamplerOptions& options) {
  const Value shares = random_uniform(graph, {options.samples}, {DType::kFloat64, options.seed});
  const Value places = options.logarithmic ? call("Expm1", {shares * std::log1p(options.classes)})
                                           : shares * options.classes;
  return floor_mod(cast(places, DType::kInt64), options.classes);
}

struct DrawnClasses {
  Value classes;
  Value tries;
};

DrawnClasses draw_distinct_classes(const Graph& graph, const SamplerOptions& options) {
  using Carried = const std::vector<Value>&;
  const Value draws = while_loop(
      graph, [&](Carried all) { return size(call("Unique", {all[0]})) < options.samples; },
      [&](Carried all) { return concat({all[0], draw_classes(graph, options)}, 0); },
      {zeros(graph, {0}, DType::kInt64)}, {.shape_invariants = {Shape{kUnknown}}})[0];
  const Operation distinct = call("Unique", {draws}).op();
  const Value completes = cast(equal(distinct.output(1), options.samples - 1), DType::kInt32);
  return {slice(distinct.output(0), {0}, {options.samples}), argmax(completes, 0) + 1};
}

Value expected_counts(const Value& classes, const Value& tries, const SamplerOptions& options) {
  const Value places = cast(classes, DType::kFloat64);
  const Value chance = options.logarithmic ? log1p(1 / (places + 1)) / std::log1p(options.classes)
                                           : ones_like(places) / options.classes;
  const Value count = cast(tries, DType::kFloat64);
  const Value at_least_once = -call("Expm1", {count * log1p(-chance)});
  return cast(select(count > options.samples, at_least_once, chance * count), DType::kFloat32);
}

}  // namespace

Value weighted_cross_entropy(const Value& labels, const Value& logits, const Value& weight,
                             const Name& name) {
  return add((1 - labels) * logits, (1 + (weight - 1) * labels) * softplus(-logits), name);
}

Value log_poisson_loss(const Value& targets, const Value& logs, bool full) {
  Value loss = exp(logs) - logs * targets;
  if (!full) return loss;
  // Stirling's formula for the logarithm of the factorial, which is taken as 0 up to 1.
  const Value term = targets * log(targets) - targets + 0.5 * log(2 * std::numbers::pi * targets);
  return loss + select(logical_and(targets >= 0, targets <= 1), 0, term);
}

Moments weighted_moments(const Value& x, const Value& axes, const Value& weights, bool keepdims) {
  const Value each = as_type(weights, x.dtype()) + zeros_like(x);
  const Value shares = call("DivNoNan", {each, reduce_sum(each, axes, {.keepdims = true})});
  const Value mean = reduce_sum(shares * x, axes, {.keepdims = true});
  return {reduce_sum(mean, axes, {keepdims}),
          reduce_sum(shares * squared_difference(x, mean), axes, {keepdims})};
}

ShardedIds locate_in_blocks(const Value& ids, const std::vector<Value>& lengths) {
  const Value total = as_type(add_n(lengths), ids.dtype());
  const Value least = floor_div(total, lengths.size());
  const Value longer = floor_mod(total, lengths.size());
  const Value shards =
      maximum(floor_div(ids, least + 1), floor_div(ids - longer, maximum(least, 1)));
  return {shards, ids - shards * least - minimum(shards, longer)};
}

Candidates sample_candidates(const Value& true_classes, const SamplerOptions& options) {
  const Graph graph = true_classes.graph();
  const DrawnClasses drawn = options.distinct ? draw_distinct_classes(graph, options)
                                              : DrawnClasses{draw_classes(graph, options),
                                                             constant(graph, options.samples)};
  const Value sampled_counts = expected_counts(drawn.classes, drawn.tries, options);
  const Value known = reduce_all(logical_and(true_classes >= 0, true_classes < options.classes));
  const Tensor text = Tensor::scalar(fmt::format("a class is not in [0, {}):", options.classes));
  const ControlDependencies after(graph, {assert_true(known, {text, true_classes})});
  return {drawn.classes, expected_counts(true_classes, drawn.tries, options), sampled_counts};
}

SampledLogits sampled_logits(const Value& weights, const Value& biases, const Value& labels,
                             const Value& inputs, std::int64_t true_count,
                             const Candidates& candidates, bool without_hits) {
  const auto parted = [&](const Value& rows) {
    const Value sizes = stack({size(labels), size(candidates.sampled)});
    return call("SplitV", {as_type(rows, inputs.dtype()), sizes, 0},
                {{"num_split", std::int64_t{2}}})
        .op()
        .outputs();
  };
  const std::vector<Value> w = parted(weights);
  const std::vector<Value> b = parted(biases);
  const auto log_of = [](const Value& counts) { return log(stop_gradient(counts)); };
  const Value own = reshape(w[0], stack({-1, true_count, gather(shape(weights), 1)}));
  const Value right = reduce_sum(own * expand_dims(inputs, 1), 2) +
                      (reshape(b[0], {-1, true_count}) - log_of(candidates.true_counts));
  Value others =
      matmul(inputs, w[1], {.transpose_b = true}) + (b[1] - log_of(candidates.sampled_counts));
  if (without_hits) {
    const Value hits = reduce_any(equal(expand_dims(labels, 2), candidates.sampled), 1);
    others = others + cast(hits, others.dtype()) * std::numeric_limits<float>::lowest();
  }
  return {concat({ones_like(right) / true_count, zeros_like(others)}, 1),
          concat({right, others}, 1)};
}

}  // namespace shardloop::ops
