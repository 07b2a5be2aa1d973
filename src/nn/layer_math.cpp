#include "shardloop/layer_math.h"

#include <algorithm>

#include "core/errors.h"
#include "core/shapes.h"
#include "graph/scopes.h"
#include "nn/operands.h"
#include "ops/array_formulas.h"
#include "ops/call.h"
#include "ops/variables.h"
#include "shardloop/control_flow.h"
#include "shardloop/ops.h"
#include "shardloop/replicas.h"

namespace shardloop {
namespace {

Value floating_input(const graph::CallScope& scope, const Graph& graph, const Operand& x) {
  Value input = ops::to_value(graph, x);
  if (!is_floating(input.dtype()) || !input.shape().has_rank() || input.shape().rank() == 0) {
    invalid("{}: the input must be floating, with a known rank above 0; {} is {}{}",
            scope.describe(), input.name(), input.dtype(), input.shape());
  }
  return input;
}

// bfloat16 is too coarse for statistics.
DType wide_dtype(const Value& x) {
  return x.dtype() == DType::kBFloat16 ? DType::kFloat32 : x.dtype();
}

// A weight in the type of the statistics of `x`.
Value weight_for(const Value& x, const Operand& weight) {
  return nn::as(x.graph(), weight, wide_dtype(x));
}

// How batch normalisation divides the axes of its input.
struct BatchAxes {
  BatchAxes(const graph::CallScope& scope, const Shape& shape, const BatchNormOptions& options)
      : weight_shape(shape.rank(), 1) {
    const int rank = shape.rank();
    Dims kept;
    for (const std::int64_t axis : options.axes) {
      if (axis < -rank || axis >= rank || shape[normalize_axis(axis, rank)] == kUnknown) {
        invalid("{}: shape {} has no axis {} of known size", scope.describe(), shape, axis);
      }
      kept.push_back(normalize_axis(axis, rank));
      weight_shape[kept.back()] = shape[normalize_axis(axis, rank)];
    }
    for (int axis = 0; axis < rank; ++axis) {
      if (std::ranges::count(kept, axis) == 0) reduced.push_back(axis);
    }
    if (std::ssize(kept) + std::ssize(reduced) != rank) {
      invalid("{}: the axes {} repeat", scope.describe(), to_string(options.axes));
    }
    last = kept == Dims{rank - 1};
    if (options.fused && !last && kept != Dims{1}) {
      invalid("{}: the fused form takes the second axis or the last, not {}", scope.describe(),
              to_string(options.axes));
    }
    if (last || options.fused) weight_shape = {weight_shape[kept[0]]};
  }

  Dims weight_shape;
  Dims reduced;
  bool last = false;
};

struct BatchWeights {
  std::optional<Value> scale;
  std::optional<Value> offset;
  Value mean;
  Value variance;
};

// Both forms give the result, then the mean and variance that the moving averages should approach.

Results fused_form(const Value& x, const BatchWeights& weights, const BatchAxes& axes,
                   double epsilon, bool training) {
  const std::int64_t channels = axes.weight_shape[0];
  const bool is_image = x.shape().rank() == 4;
  Value images = x;
  if (!is_image) {
    images = axes.last ? reshape(x, {-1, 1, 1, channels})
                       : reshape(x, concat({slice(shape(x), {0}, {2}), {-1, 1}}, 0));
  }
  const Operation op = add_op(
      x.graph(), "FusedBatchNormV3",
      {images, weights.scale ? *weights.scale : ones_like(weights.mean),
       weights.offset ? *weights.offset : zeros_like(weights.mean), weights.mean, weights.variance},
      {{"epsilon", epsilon},
       {"is_training", training},
       {"data_format", std::string(axes.last ? "NHWC" : "NCHW")}});
  return {{is_image ? op.output(0) : reshape(op.output(0), shape(x)), op.output(1), op.output(2)}};
}

Value normalized(const Value& x, const Moments& by, const std::optional<Value>& scale,
                 const std::optional<Value>& offset, double epsilon) {
  NormalizationOptions options{.epsilon = epsilon};
  if (scale) options.scale = *scale;
  if (offset) options.offset = *offset;
  return batch_normalization(x, by.mean, by.variance, options);
}

Results plain_form(const Value& x, const BatchWeights& weights, const BatchAxes& axes,
                   double epsilon, bool training) {
  const Value wide = ops::as_type(x, wide_dtype(x));
  const Moments by = training ? moments(wide, axes.reduced, {.keepdims = !axes.last})
                              : Moments{weights.mean, weights.variance};
  const Value y = normalized(wide, by, weights.scale, weights.offset, epsilon);
  return {{ops::as_type(y, x.dtype()), by.mean, by.variance}};
}

Operation approach(const graph::CallScope& scope, const Operand& average, const Value& current,
                   const Value& target, const Operand& momentum) {
  const auto* handle = std::get_if<Value>(&average.content());
  const Variable variable = handle != nullptr ? ops::variable_of(*handle) : Variable();
  if (!variable)
    invalid("{}: in training, the moving averages must be variables", scope.describe());
  const NameScope inner(variable.graph(), "AssignMovingAvg");
  // A momentum near 1 would lose the digits that matter if it were rounded first.
  const Value rate = 1 - ops::to_value(variable.graph(), momentum, DType::kFloat64);
  const Value step =
      reshape((current - target) * ops::as_type(rate, current.dtype()), variable.shape().dims());
  return variable.assign_sub(ops::as_type(step, variable.dtype()), inner.prefix()).op();
}

}  // namespace

Value linear(const Operand& x, const Operand& kernel, const std::optional<Operand>& bias,
             const Name& name) {
  const Graph graph = ops::graph_of({x, kernel});
  const graph::CallScope scope(graph, name, "linear");
  const Value input = floating_input(scope, graph, x);
  const Value matrix = ops::to_value(graph, kernel, input.dtype());
  if (input.shape().rank() < 2 || !matrix.shape().is_compatible_with(shape_of_rank(2))) {
    invalid("{}: an input of rank 2 or more and a matrix are needed, not shapes {} and {}",
            scope.describe(), input.shape(), matrix.shape());
  }
  const Value product = matmul(input, matrix);
  return bias ? bias_add(product, *bias) : product;
}

Results batch_norm(const Operand& x, const Operand& moving_mean, const Operand& moving_variance,
                   const Operand& training, const Affine& affine, const BatchNormOptions& options,
                   const Name& name) {
  const Graph graph = ops::graph_of({x, moving_mean});
  const graph::CallScope scope(graph, name, "batch_normalization");
  const Value input = floating_input(scope, graph, x);
  const BatchAxes axes(scope, input.shape(), options);
  const auto laid_out = [&](const Operand& given) {
    const Value weight = weight_for(input, given);
    return weight.shape() == Shape(axes.weight_shape) ? weight : reshape(weight, axes.weight_shape);
  };
  BatchWeights weights{.mean = laid_out(moving_mean), .variance = laid_out(moving_variance)};
  if (affine.scale) weights.scale = laid_out(*affine.scale);
  if (affine.offset) weights.offset = laid_out(*affine.offset);

  const auto form = options.fused ? fused_form : plain_form;
  const auto trains = [&] { return form(input, weights, axes, options.epsilon, true); };
  const auto infers = [&] { return form(input, weights, axes, options.epsilon, false); };
  const bool* known = std::get_if<bool>(&training.content());
  if (known != nullptr && !*known) return infers()[0];
  // Where a run infers, the targets are the averages themselves, and so nothing moves.
  const Results all =
      known != nullptr ? trains() : cond(ops::to_value(graph, training), trains, infers);
  const int replicas = options.average_replicas ? replica_count(graph) : 1;
  const auto target = [&](const Value& own) {
    return replicas == 1 ? own : cross_replica_sum(own) / replicas;
  };
  return {{all[0]},
          {approach(scope, moving_mean, weights.mean, target(all[1]), options.momentum),
           approach(scope, moving_variance, weights.variance, target(all[2]), options.momentum)}};
}

Value layer_norm(const Operand& x, const Affine& affine, const LayerNormOptions& options,
                 const Name& name) {
  const Graph graph = ops::graph_of({x});
  const graph::CallScope scope(graph, name, "LayerNorm");
  const Value input = floating_input(scope, graph, x);
  const auto weight = [&](const std::optional<Operand>& given) {
    return given ? std::optional(weight_for(input, *given)) : std::nullopt;
  };
  const Value wide = ops::as_type(input, wide_dtype(input));
  const Moments by = moments(wide, options.axes, {.keepdims = true});
  const std::optional<Value> scale = weight(affine.scale);
  return ops::as_type(normalized(wide, by, scale, weight(affine.offset), options.epsilon),
                      input.dtype());
}

}  // namespace shardloop
