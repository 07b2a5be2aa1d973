#include "shardloop/losses.h"

#include "core/errors.h"
#include "core/function_ref.h"
#include "graph/scopes.h"
#include "nn/operands.h"
#include "ops/call.h"
#include "shardloop/ops.h"

namespace shardloop::losses {
namespace {

constexpr DType kReal = DType::kFloat32;

Value collect(const Value& loss, const Options& options) {
  if (!options.collection.empty()) loss.graph().add_to_collection(options.collection, loss);
  return loss;
}

Value nonzero(const Value& weights) { return cast(not_equal(weights, 0), kReal); }

Value reduce(const Value& losses, const Value& weights, Reduction reduction) {
  if (reduction == Reduction::kNone) return losses * weights;
  Value total = reduce_sum(losses * weights);
  if (reduction == Reduction::kSum) return total;
  const Value count = reduction == Reduction::kSumOverBatchSize ? cast(size(losses), kReal)
                      : reduction == Reduction::kMean           ? reduce_sum(weights)
                                                                : reduce_sum(nonzero(weights));
  return nn::divide_or_zero(total, count, "value");
}

Value weigh(const Value& losses, const Operand& weights, const Options& options) {
  const Graph graph = losses.graph();
  const Value real = nn::as(graph, losses, kReal);
  const Value spread = nn::spread_weights(nn::as(graph, weights, kReal, "weights"), real);
  return collect(nn::as(graph, reduce(real, spread, options.reduction), losses.dtype()), options);
}

using Formula = FunctionRef<Value(const Value& labels, const Value& predictions)>;

// Weighs what `formula` makes of labels and predictions, once both are of type `dtype`.
Value compare(const Operand& labels, const Operand& predictions, DType dtype,
              const Options& options, const Name& name, std::string_view default_name,
              Formula formula) {
  const Graph graph = ops::graph_of({predictions, labels});
  const graph::CallScope scope(graph, name, default_name);
  const Value wanted = nn::as(graph, labels, dtype, "labels");
  const Value found = nn::as(graph, predictions, dtype, "predictions");
  nn::expect_same_shape(wanted, found);
  return weigh(formula(wanted, found), options.weights, options);
}

DType logits_dtype(const Operand& logits) { return ops::dtype_of(logits).value_or(kReal); }

void expect_share(double smoothing) {
  if (smoothing >= 0 && smoothing <= 1) return;
  invalid("label smoothing must be from 0 to 1, not {}", smoothing);
}

// Whether a penalty's scale may be other than zero.
bool applies(const Operand& scale) { return nn::bare_number(scale) != 0.0; }

}  // namespace

Value weighted(const Operand& losses, const Options& options, const Name& name) {
  const Graph graph = ops::graph_of({losses, options.weights});
  const graph::CallScope scope(graph, name, "weighted_loss");
  return weigh(ops::to_value(graph, losses), options.weights, options);
}

Value absolute_difference(const Operand& labels, const Operand& predictions, const Options& options,
                          const Name& name) {
  return compare(labels, predictions, kReal, options, name, "absolute_difference",
                 [](const Value& y, const Value& p) { return abs(p - y); });
}

Value mean_squared_error(const Operand& labels, const Operand& predictions, const Options& options,
                         const Name& name) {
  return compare(labels, predictions, kReal, options, name, "mean_squared_error",
                 [](const Value& y, const Value& p) { return squared_difference(p, y); });
}

Value huber(const Operand& labels, const Operand& predictions, const Operand& delta,
            const Options& options, const Name& name) {
  return compare(labels, predictions, kReal, options, name, "huber_loss",
                 [&](const Value& y, const Value& p) {
                   const Value limit = nn::as(p.graph(), delta, kReal, "delta");
                   const Value error = abs(p - y);
                   const Value curved = minimum(error, limit);
                   return 0.5 * square(curved) + limit * (error - curved);
                 });
}

Value hinge(const Operand& labels, const Operand& logits, const Options& options,
            const Name& name) {
  return compare(labels, logits, kReal, options, name, "hinge_loss",
                 [](const Value& y, const Value& z) { return relu(1 - (2 * y - 1) * z); });
}

Value log_loss(const Operand& labels, const Operand& predictions, double epsilon,
               const Options& options, const Name& name) {
  return compare(labels, predictions, kReal, options, name, "log_loss",
                 [&](const Value& y, const Value& p) {
                   return -(y * log(p + epsilon) + (1 - y) * log(1 - p + epsilon));
                 });
}

Value cosine_distance(const Operand& labels, const Operand& predictions, std::int64_t axis,
                      const Options& options, const Name& name) {
  return compare(labels, predictions, kReal, options, name, "cosine_distance_loss",
                 [&](const Value& y, const Value& p) {
                   return 1 - reduce_sum(y * p, axis, {.keepdims = true});
                 });
}

Value mean_pairwise_squared_error(const Operand& labels, const Operand& predictions,
                                  const Options& options, const Name& name) {
  const Graph graph = ops::graph_of({predictions, labels});
  const graph::CallScope scope(graph, name, "mean_pairwise_squared_error");
  if (options.reduction != Options().reduction) {
    invalid("{}: this loss takes no reduction", scope.describe());
  }
  const Value wanted = nn::as(graph, labels, kReal, "labels");
  const Value found = nn::as(graph, predictions, kReal, "predictions");
  nn::expect_same_shape(wanted, found);
  const Value errors = found - wanted;
  const auto by_example = [&](const Value& x) {
    return reduce_sum(x, range(1, rank(errors)), {.keepdims = true});
  };
  const Value weights = nn::as(graph, options.weights, kReal, "weights");
  const Value n = by_example(nonzero(nn::spread_weights(weights, errors)));
  // The mean over pairs is twice the errors' unbiased variance.
  const Value variance = nn::divide_or_zero(by_example(square(errors)), maximum(n - 1, 0)) -
                         nn::divide_or_zero(square(by_example(errors)), n * (n - 1));
  return collect(reduce_sum(2 * variance * weights, "value"), options);
}

Value sigmoid_cross_entropy(const Operand& labels, const Operand& logits, double smoothing,
                            const Options& options, const Name& name) {
  expect_share(smoothing);
  return compare(labels, logits, logits_dtype(logits), options, name, "sigmoid_cross_entropy_loss",
                 [&](const Value& hard, const Value& z) {
                   const Value y = smoothing > 0 ? hard * (1 - smoothing) + smoothing / 2 : hard;
                   return y * softplus(-z) + (1 - y) * softplus(z);
                 });
}

Value softmax_cross_entropy(const Operand& labels, const Operand& logits, double smoothing,
                            const Options& options, const Name& name) {
  expect_share(smoothing);
  return compare(labels, logits, logits_dtype(logits), options, name, "softmax_cross_entropy_loss",
                 [&](const Value& hard, const Value& z) {
                   const Value y = nn::smoothed(hard, smoothing);
                   return shardloop::softmax_cross_entropy(stop_gradient(y), z, "xentropy");
                 });
}

Value sparse_softmax_cross_entropy(const Operand& labels, const Operand& logits,
                                   const Options& options, const Name& name) {
  const Graph graph = ops::graph_of({logits, labels});
  const graph::CallScope scope(graph, name, "sparse_softmax_cross_entropy_loss");
  const Value given = ops::to_value(graph, labels, {}, "labels");
  const Value z = nn::drop_spare_axis(ops::to_value(graph, logits, {}, "logits"), given, 2);
  const Value y = nn::drop_spare_axis(given, z, 0);
  const Value weights = nn::drop_spare_axis(nn::as(graph, options.weights, kReal, "weights"), y);
  return weigh(shardloop::sparse_softmax_cross_entropy(y, z, "xentropy"), weights, options);
}

Value penalty(const Operand& weights, const Operand& l1, const Operand& l2, const Name& name) {
  const Graph graph = ops::graph_of({weights});
  const graph::CallScope scope(graph, name, "Regularizer");
  const Value w = ops::to_value(graph, weights);
  std::vector<Value> terms;
  if (applies(l1)) terms.push_back(nn::as(graph, l1, w.dtype(), "l1") * reduce_sum(abs(w)));
  if (applies(l2)) terms.push_back(nn::as(graph, l2, w.dtype(), "l2") * l2_loss(w));
  if (terms.empty()) return constant(graph, 0, w.dtype(), scope.prefix());
  return add_n(terms, scope.prefix());
}

}  // namespace shardloop::losses
