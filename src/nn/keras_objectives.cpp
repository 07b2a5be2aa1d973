#include "nn/keras_objectives.h"

#include <algorithm>
#include <array>
#include <numbers>
#include <numeric>

#include "core/errors.h"
#include "core/shapes.h"
#include "nn/curves.h"
#include "nn/operands.h"
#include "ops/call.h"
#include "shardloop/ops.h"
#include "shardloop/replicas.h"

namespace shardloop::keras {
namespace {

using enum Measure;

// Keeps logarithms and quotients finite.
constexpr double kFuzz = 1e-7;

constexpr auto kMeasureNames = std::to_array<std::string_view>({
    "mean_squared_error",
    "mean_absolute_error",
    "mean_absolute_percentage_error",
    "mean_squared_logarithmic_error",
    "huber",
    "log_cosh",
    "hinge",
    "squared_hinge",
    "categorical_hinge",
    "kl_divergence",
    "poisson",
    "cosine_similarity",
    "binary_crossentropy",
    "categorical_crossentropy",
    "sparse_categorical_crossentropy",
    "binary_accuracy",
    "categorical_accuracy",
    "sparse_categorical_accuracy",
    "top_k_categorical_accuracy",
    "sparse_top_k_categorical_accuracy",
});

Value typed_like(const Value& x, const Value& other) { return nn::as(x.graph(), x, other.dtype()); }
Value as_float32(const Value& x) { return nn::as(x.graph(), x, DType::kFloat32); }

// The logits behind probabilities, if they are at hand: they give a loss that does not saturate.
std::optional<Value> logits_behind(const Value& x, std::string_view squash, bool from_logits) {
  if (x.op().type() == squash) return x.op().inputs()[0];
  return from_logits ? std::optional(x) : std::nullopt;
}

Value clipped_probability(const Value& p) { return clip_by_value(p, kFuzz, 1 - kFuzz); }

Value with_classes_last(const Value& x, std::int64_t axis) {
  if (axis == -1) return x;
  Dims order(x.shape().rank());
  std::iota(order.begin(), order.end(), 0);
  const auto moved = order.begin() + normalize_axis(axis, x.shape().rank());
  std::rotate(moved, moved + 1, order.end());
  return transpose(x, order);
}

Value categorical_loss(const Value& given, const Value& p, const MeasureOptions& options) {
  nn::expect_same_shape(given, p);
  const Value labels =
      nn::smoothed(with_classes_last(given, options.axis), options.label_smoothing);
  if (const auto logits = logits_behind(p, "Softmax", options.from_logits)) {
    return softmax_cross_entropy(labels, with_classes_last(*logits, options.axis));
  }
  const Value scores = with_classes_last(p, options.axis);
  const Value shares = scores / reduce_sum(scores, -1, {.keepdims = true});
  return -reduce_sum(labels * log(clipped_probability(shares)), -1);
}

// Class numbers, with one for each row of `scores`.
Value class_numbers(const Value& labels, const Value& scores) {
  const bool spare = labels.shape().has_rank() && scores.shape().has_rank() &&
                     labels.shape().rank() == scores.shape().rank();
  if (spare && labels.shape().rank() > 0 && labels.shape()[-1] > 1) {
    invalid("sparse labels are class numbers, but these have shape {} for predictions of shape {}",
            labels.shape(), scores.shape());
  }
  return nn::as(labels.graph(), spare ? squeeze(labels, {-1}) : labels, DType::kInt64);
}

Value sparse_loss(const Value& labels, const Value& p, const MeasureOptions& options) {
  const auto logits = logits_behind(p, "Softmax", options.from_logits);
  const Value scores =
      with_classes_last(logits ? *logits : log(clipped_probability(p)), options.axis);
  return sparse_softmax_cross_entropy(class_numbers(labels, scores), scores);
}

Value matches_among_top(const Value& classes, const Value& p, std::int64_t k) {
  const Value rows = reshape(p, stack({-1, gather(shape(p), rank(p) - 1)}));
  const Value hits = ops::call("InTopKV2", {as_float32(rows), reshape(classes, {-1}), k});
  return reshape(as_float32(hits), shape(classes));
}

// Labels of 0 and 1 become -1 and 1.
Value hinge_margin(const Value& y, const Value& p) {
  const Value binary = reduce_all(logical_or(equal(y, 0), equal(y, 1)));
  return maximum(1 - select(binary, 2 * y - 1, y) * p, 0);
}

// `weights` as they multiply `values`.
Value weights_for(const Value& values, const Value& weights) {
  return nn::match_rank(typed_like(weights, values), values);
}

}  // namespace

Objective::Objective(Measure measure, const MeasureOptions& options)
    : name(kMeasureNames.at(static_cast<std::size_t>(measure))),
      function([=](const Value& labels, const Value& predictions) {
        return keras::measure(measure, labels, predictions, options);
      }) {}

Measure measure_named(std::string_view name) {
  const auto* found = std::ranges::find(kMeasureNames, name);
  if (found == kMeasureNames.end()) fail(ErrorCode::kNotFound, "there is no measure '{}'", name);
  return static_cast<Measure>(found - kMeasureNames.begin());
}

Value binary_crossentropies(const Value& labels, const Value& predictions, bool from_logits) {
  const Value y = typed_like(labels, predictions);
  if (const auto logits = logits_behind(predictions, "Sigmoid", from_logits)) {
    return sigmoid_cross_entropy(y, *logits);
  }
  const Value p = clipped_probability(predictions);
  return -(y * log(p + kFuzz) + (1 - y) * log(1 - p + kFuzz));
}

Value measure(Measure kind, const Value& labels, const Value& predictions,
              const MeasureOptions& options) {
  const Value p = is_floating(predictions.dtype()) ? predictions : as_float32(predictions);
  // The sparse measures never use it, so their labels are not rounded.
  const Value y = typed_like(labels, p);
  const auto mean = [](const Value& x) { return reduce_mean(x, -1); };
  switch (kind) {
    case kMeanSquaredError: return mean(squared_difference(p, y));
    case kMeanAbsoluteError: return mean(abs(p - y));
    case kMeanAbsolutePercentageError: return 100 * mean(abs((y - p) / maximum(abs(y), kFuzz)));
    case kMeanSquaredLogarithmicError:
      return mean(squared_difference(log(maximum(p, kFuzz) + 1), log(maximum(y, kFuzz) + 1)));
    case kHuber: {
      const Value error = abs(p - y);
      const double delta = options.delta;
      return mean(select(error <= delta, 0.5 * square(error), delta * (error - 0.5 * delta)));
    }
    case kLogCosh: return mean((p - y) + softplus(-2 * (p - y)) - std::numbers::ln2);
    case kHinge: return mean(hinge_margin(y, p));
    case kSquaredHinge: return mean(square(hinge_margin(y, p)));
    case kCategoricalHinge:
      return maximum(reduce_max((1 - y) * p, -1) - reduce_sum(y * p, -1) + 1, 0);
    case kKlDivergence: {
      const Value truth = clip_by_value(y, kFuzz, 1);
      return reduce_sum(truth * log(truth / clip_by_value(p, kFuzz, 1)), -1);
    }
    case kPoisson: return mean(p - y * log(p + kFuzz));
    case kCosineSimilarity:
      return -reduce_sum(l2_normalize(y, options.axis) * l2_normalize(p, options.axis),
                         options.axis);
    case kBinaryCrossentropy: {
      const double smoothing = options.label_smoothing;
      const Value smooth = smoothing == 0 ? y : y * (1 - smoothing) + 0.5 * smoothing;
      return reduce_mean(binary_crossentropies(smooth, p, options.from_logits), options.axis);
    }
    case kCategoricalCrossentropy: return categorical_loss(y, p, options);
    case kSparseCategoricalCrossentropy: return sparse_loss(labels, p, options);
    case kBinaryAccuracy: return mean(as_float32(equal(y, typed_like(p > options.threshold, p))));
    case kCategoricalAccuracy: return as_float32(equal(argmax(y, -1), argmax(p, -1)));
    case kSparseCategoricalAccuracy:
      return as_float32(equal(class_numbers(labels, p), argmax(p, -1)));
    case kTopKCategoricalAccuracy: return matches_among_top(argmax(y, -1), p, options.k);
    case kSparseTopKCategoricalAccuracy:
      return matches_among_top(class_numbers(labels, p), p, options.k);
  }
  invalid("there is no measure {}", static_cast<int>(kind));
}

MaskedLosses sparse_losses_ignoring(const Value& labels, const Value& predictions,
                                    const MeasureOptions& options, std::int64_t ignored) {
  const Value classes = class_numbers(labels, predictions);
  const Value kept = not_equal(classes, ignored);
  const Value losses =
      measure(kSparseCategoricalCrossentropy, select(kept, classes, 0), predictions, options);
  return {select(kept, losses, 0), kept};
}

Value weighted_loss(const Value& losses, const Value& weights, const Value& mask, Reduce reduce) {
  Value all = is_floating(losses.dtype()) ? losses : as_float32(losses);
  if (weights) all = all * weights_for(all, weights);
  if (mask) all = all * weights_for(all, mask);
  if (reduce == Reduce::kNone) return all;
  Value total = reduce_sum(all);
  if (reduce == Reduce::kSum) return total;
  Value count = typed_like(size(all), all);
  if (mask) {
    const Value share = reduce_mean(typed_like(mask, all));
    count = count * cross_replica_sum(share) / replica_count(all.graph());
  }
  return nn::divide_or_zero(total, count);
}

WeightedSum weighted_sum(const Value& values, const Value& weights, Reduce reduce) {
  Value all = values;
  if (!weights) return {reduce_sum(all), typed_like(size(all), all)};
  const Value each = weights_for(all, weights);
  if (each.shape().has_rank() && all.shape().has_rank() && each.shape().rank() > 0) {
    while (all.shape().rank() > each.shape().rank()) {
      all = reduce == Reduce::kSum ? reduce_sum(all, -1) : reduce_mean(all, -1);
    }
  }
  const Value spread = nn::spread_weights(each, all);
  return {reduce_sum(all * spread), reduce_sum(spread)};
}

Value class_weighted(const Value& labels, const std::vector<double>& table, const Value& weights) {
  const NameScope scope(labels.graph(), "class_weight");
  const bool has_classes = labels.shape().rank() >= 2;
  Value classes = has_classes && labels.shape()[-1] == 1 ? squeeze(labels, {-1}) : labels;
  if (has_classes && labels.shape()[-1] != 1) classes = argmax(as_float32(labels), -1);
  if (is_floating(classes.dtype())) classes = round(classes);
  const Tensor each = Tensor::of(std::vector<float>(table.begin(), table.end()));
  Value found = gather(each, cast(classes, DType::kInt64));
  return weights ? found * weights_for(found, weights) : found;
}

std::vector<Value> confusion(const Value& labels, const Value& predictions, const Value& weights,
                             const ConfusionOptions& options) {
  Value p = as_float32(nn::drop_spare_axis(predictions, labels));
  Value y = nn::drop_spare_axis(labels, p);
  nn::expect_same_shape(y, p);
  Value spread = weights ? nn::spread_weights(weights_for(p, weights), p) : ones_like(p);
  if (options.top_k) {
    const Value depth = gather(shape(p), rank(p) - 1);
    const Value chosen = reduce_sum(one_hot(top_k(p, *options.top_k).indices, depth), -2) > 0;
    p = select(chosen, p, -1e10);
  }
  if (options.class_id) {
    for (Value* x : {&y, &p, &spread}) *x = gather(*x, *options.class_id, -1);
  }
  using enum metrics::Outcome;
  return metrics::count_outcomes({kTruePositive, kFalseNegative, kTrueNegative, kFalsePositive}, y,
                                 p, spread, options.thresholds);
}

}  // namespace shardloop::keras
