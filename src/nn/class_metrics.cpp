// The metrics over several classes.

#include "core/errors.h"
#include "nn/operands.h"
#include "nn/tally.h"
#include "ops/call.h"
#include "shardloop/ops.h"

namespace shardloop::metrics {
namespace {

using Sums = Tally::Sums;

// A batch of class numbers, as vectors.
struct Classified {
  Classified(const Tally& tally, const Operand& wanted, const Operand& found, std::int64_t classes,
             const Weights& given)
      : labels(flat(tally, wanted, DType::kInt64)), predictions(flat(tally, found, DType::kInt64)) {
    if (classes < 1) invalid("{}: there cannot be {} classes", tally.describe(), classes);
    nn::expect_same_shape(labels, predictions);
    weights = nn::spread_weights(flat(tally, given.value_or(1.0), DType::kFloat32), labels);
  }

  static Value flat(const Tally& tally, const Operand& operand, DType dtype) {
    return reshape(nn::as(tally.graph(), operand, dtype), {-1});
  }

  Value labels;
  Value predictions;
  Value weights;
};

// `numbers`, failing the run unless each is a class.
Value checked(const Value& numbers, std::int64_t classes, std::string_view what) {
  const Tensor text = Tensor::scalar(fmt::format("{} must be in [0, {})", what, classes));
  const Value valid = reduce_all(logical_and(numbers >= 0, numbers < classes));
  const ControlDependencies after(numbers.graph(), {assert_true(valid, {text, numbers})});
  return identity(numbers);
}

Value mean_overlap(const Value& confusion) {
  const Value numbers = range(0, gather(shape(confusion), 0));
  const Value both = reduce_sum(select(equal(expand_dims(numbers, 1), numbers), confusion, 0), 1);
  const Value either = reduce_sum(confusion, 0) + reduce_sum(confusion, 1) - both;
  const Value seen = reduce_sum(cast(not_equal(either, 0), confusion.dtype()));
  return cast(nn::divide_or_zero(reduce_sum(nn::divide_or_zero(both, either)), seen),
              DType::kFloat32);
}

Value count_true(const Value& flags) { return reduce_sum(cast(flags, DType::kInt64), -1); }

// The numbers of the positions along the last axis of `x`.
Value positions(const Value& x) { return range(0, gather(shape(x, DType::kInt64), rank(x) - 1)); }

// A label is among the top k if fewer than k classes beat it, which takes no sorting.
Metric at_k(bool recall, const Operand& labels, const Operand& scores, std::int64_t k,
            const Weights& weights, const Name& name) {
  Tally tally({labels, scores}, name, fmt::format("{}_at_{}", recall ? "recall" : "precision", k));
  const Graph& graph = tally.graph();
  const Value z = ops::to_value(graph, scores, {}, "scores");
  if (k < 1 || (z.shape().has_rank() && z.shape()[-1] != kUnknown && z.shape()[-1] < k)) {
    invalid("{}: scores of shape {} have no top {}", tally.describe(), z.shape(), k);
  }
  const Value y = nn::add_missing_axis(nn::as(graph, labels, DType::kInt64, "labels"), z);

  // These are [rows..., label, other label], and [rows..., label, class].
  const Value each = expand_dims(y, -1);
  const Value earlier = positions(y) < expand_dims(positions(y), -1);
  const Value repeats = reduce_any(logical_and(equal(each, expand_dims(y, -2)), earlier), -1);
  const Value all = expand_dims(z, -2);
  const Value own = equal(each, positions(z));
  const Value score = reduce_sum(select(own, all, 0), -1, {.keepdims = true});
  const Value beats = logical_or(all > score, logical_and(equal(all, score), positions(z) < each));

  const Value distinct = logical_not(repeats);
  const Value top = logical_and(reduce_any(own, -1), count_true(beats) < k);
  const Value hits = count_true(logical_and(distinct, top));
  const Value misses = recall ? count_true(distinct) - hits : k - hits;
  const Value spread =
      nn::spread_weights(nn::as(graph, weights.value_or(1.0), DType::kFloat64, "weights"), hits);
  const auto add = [&](std::string_view outcome, const Value& amount) {
    tally.add(fmt::format("{}_at_{}", outcome, k),
              reduce_sum(cast(amount, DType::kFloat64) * spread));
  };
  add("true_positive", hits);
  add(recall ? "false_negative" : "false_positive", misses);
  return tally.result([](const Sums& n) { return n[0] / (n[0] + n[1]); });
}

}  // namespace

Metric mean_per_class_accuracy(const Operand& labels, const Operand& predictions,
                               std::int64_t classes, const Weights& weights, const Name& name) {
  Tally tally({labels, predictions}, name, "mean_accuracy");
  const Classified batch(tally, labels, predictions, classes, weights);
  const Value ids = checked(batch.labels, classes, "labels");
  const Value right = select(equal(batch.labels, batch.predictions), batch.weights, 0);
  tally.add("total", unsorted_segment_sum(batch.weights, ids, classes), {classes});
  tally.add("count", unsorted_segment_sum(right, ids, classes), {classes});
  const auto recalls = [](const Sums& n) { return nn::divide_or_zero(n[1], maximum(n[0], 0)); };
  return tally.result([&](const Sums& n) { return reduce_mean(recalls(n)); }, recalls);
}

Metric mean_iou(const Operand& labels, const Operand& predictions, std::int64_t classes,
                const Weights& weights, const Name& name) {
  Tally tally({labels, predictions}, name, "mean_iou");
  const Classified batch(tally, labels, predictions, classes, weights);
  const Shape square{classes, classes};
  const Value cells = checked(batch.labels, classes, "labels") * classes +
                      checked(batch.predictions, classes, "predictions");
  const Value sums =
      unsorted_segment_sum(cast(batch.weights, DType::kFloat64), cells, square.elements());
  tally.add("total_confusion_matrix", reshape(sums, square.dims()), square);
  return tally.result([](const Sums& n) { return mean_overlap(n[0]); },
                      [](const Sums& n) { return n[0]; });
}

Metric recall_at_k(const Operand& labels, const Operand& scores, std::int64_t k,
                   const Weights& weights, const Name& name) {
  return at_k(true, labels, scores, k, weights, name);
}

Metric precision_at_k(const Operand& labels, const Operand& scores, std::int64_t k,
                      const Weights& weights, const Name& name) {
  return at_k(false, labels, scores, k, weights, name);
}

}  // namespace shardloop::metrics
