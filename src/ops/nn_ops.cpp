// Biases, the softmax family and losses.

#include "ops/rules.h"

namespace shardloop {
namespace ops {
namespace {

Val along_rows(Prim combine, Val x) { return ir::reduce(combine, x, {x.shape().rank() - 1}); }

// The parts of a softmax. Subtracting each row's maximum keeps the exponentials finite.
struct Softmax {
  explicit Softmax(Val logits)
      : shifted(ir::widen(logits) - along_rows(Prim::kMax, ir::widen(logits))),
        weights(ir::unary(Prim::kExp, shifted)),
        total(along_rows(Prim::kAdd, weights)) {}

  Val probabilities() const { return weights / total; }
  Val logarithms() const { return shifted - ir::unary(Prim::kLog, total); }

  Val shifted;
  Val weights;
  Val total;
};

ValueInfos infer_softmax(const OpUse& op) {
  op.expect_rank(0, 1, Shape::kMaxRank);
  return like_first_input(op);
}

Value row_sums(const Value& x) { return reduce_sum(x, -1, {.keepdims = true}); }

Value through_softmax(const Value& g, const Value& probabilities) {
  return (g - row_sums(g * probabilities)) * probabilities;
}

// Both cross-entropies give the losses, and their gradient against the logits.
ValueInfos losses_and_gradient(const OpUse& op, const Shape& logits) {
  op.expect_rank(0, 1, Shape::kMaxRank);
  const Shape rows = logits.has_rank() ? without_axis(logits, logits.rank() - 1) : logits;
  return {{op.dtype(0), rows}, {op.dtype(0), logits}};
}

ValueInfos infer_sparse_cross_entropy(const OpUse& op) {
  const Shape wanted = concatenate(op.shape(1), {kUnknown});
  if (!wanted.is_compatible_with(op.shape(0))) {
    invalid("logits of shape {} need one label for each row, but the labels have shape {}",
            op.shape(0), op.shape(1));
  }
  return losses_and_gradient(op, merge_shapes(wanted, op.shape(0)));
}

Vals lower_cross_entropy(const Lowering& op, const Softmax& softmax, Val terms, Val targets) {
  return {ir::cast(ir::reshape(-along_rows(Prim::kAdd, terms), op.output_shape()), op.dtype(0)),
          ir::cast(softmax.probabilities() - targets, op.dtype(0))};
}

Vals lower_sparse_cross_entropy(const Lowering& op) {
  const Softmax softmax(op[0]);
  const std::int64_t classes = op.shape(0)[-1];
  const Val labels =
      ir::reshape(ir::check_range(op[1], 0, classes, "labels"), concatenate(op.shape(1), {1}));
  const Val hot = ir::binary(Prim::kEq, labels, ir::iota(*op.builder, classes));
  // Selected rather than multiplied, so that an impossible class elsewhere gives no NaN.
  const Val terms = ir::select(hot, softmax.logarithms(), ir::scalar_like(softmax.total, 0));
  return lower_cross_entropy(op, softmax, terms, ir::cast(hot, terms.dtype()));
}

Value logits_gradient(const GradientContext& c) {
  Value gradient = expand_dims(c.grad(0), -1) * c.output(1);
  if (!c.incoming(1)) return gradient;
  return gradient + through_softmax(c.grad(1), softmax(c.input(0)));
}

Value labels_gradient(const GradientContext& c) {
  Value gradient = expand_dims(c.grad(0), -1) * -log_softmax(c.input(0));
  return c.incoming(1) ? gradient - c.grad(1) : gradient;
}

ValueInfos infer_bias_add(const OpUse& op) {
  const bool first = channels_first(op);
  op.expect_rank(0, first ? 2 : 1, Shape::kMaxRank);
  op.expect_rank(1, 1);
  const Shape& shape = op.shape(0);
  if (!shape.has_rank()) return like_first_input(op);
  const int axis = first ? 1 : shape.rank() - 1;
  if (!op.shape(1).is_compatible_with({shape[axis]})) {
    invalid("a bias of shape {} does not fit axis {} of {}", op.shape(1), axis, shape);
  }
  return {{op.dtype(0), with_size(shape, axis, merge_shapes({shape[axis]}, op.shape(1))[0])}};
}

Value bias_gradient(const GradientContext& c) {
  if (c.attr<std::string>("data_format") == "NHWC") return sum_to_shape_of(c.grad(), c.input(1));
  const Value others = concat({{0}, range(2, rank(c.grad()))}, 0);
  return reshape(reduce_sum(c.grad(), others), shape_of(c.input(1)));
}

Vals lower_bias_add(const Lowering& op) {
  Dims dims = op[1].dims();
  if (channels_first(op)) dims.resize(op.shape(0).rank() - 1, 1);
  return {op[0] + ir::reshape(op[1], dims)};
}

ValueInfos infer_response_norm(const OpUse& op) {
  constexpr std::int64_t kMaxRadius = 1024;
  op.expect_rank(0, 4);
  const auto radius = op.attr<std::int64_t>("depth_radius");
  if (radius < 0 || radius > kMaxRadius) {
    invalid("'depth_radius' must be from 0 to {}, not {}", kMaxRadius, radius);
  }
  return {{op.dtype(0), merge_shapes(op.shape(0), shape_of_rank(4))}};
}

std::vector<Value> expand_response_norm(const std::vector<Value>& in, const Attrs& attrs) {
  const auto number = [&](const char* name) { return std::get<double>(attrs.at(name)); };
  const auto radius = std::get<std::int64_t>(attrs.at("depth_radius"));
  const Value squares =
      pad(square(in[0]), Tensor::of({4, 2}, Dims{0, 0, 0, 0, 0, 0, radius, radius}));
  const Value sizes = shape_of(in[0]);
  std::vector<Value> window;
  for (std::int64_t i = 0; i <= 2 * radius; ++i) {
    window.push_back(slice(squares, {0, 0, 0, i}, sizes));
  }
  return {in[0] * exp(-number("beta") * log(number("bias") + number("alpha") * add_n(window)))};
}

}  // namespace

void define_nn_ops(OpTable& table) {
  table.push_back({
      .name = "BiasAdd",
      .inputs = {{"value", kNumbers}, {"bias", kNumbers}},
      .attrs = {{"data_format", "NHWC"}},
      .infer = infer_bias_add,
      .gradient =
          [](const GradientContext& c) {
            return c.each({[&] { return c.grad(); }, [&] { return bias_gradient(c); }});
          },
      .lower = lower_bias_add,
  });
  table.push_back({
      .name = "LRN",
      .inputs = {{"input", kFloats}},
      .attrs = {{"depth_radius", std::int64_t{5}}, {"bias", 1.0}, {"alpha", 1.0}, {"beta", 0.5}},
      .infer = infer_response_norm,
      .expand = expand_response_norm,
  });
  table.push_back({
      .name = "Softmax",
      .inputs = {{"logits", kFloats}},
      .infer = infer_softmax,
      .gradient = [](const GradientContext& c) -> Gradients {
        return {through_softmax(c.grad(), c.output())};
      },
      .lower = [](const Lowering& op) -> Vals {
        return {ir::cast(Softmax(op[0]).probabilities(), op.dtype(0))};
      },
  });
  table.push_back({
      .name = "LogSoftmax",
      .inputs = {{"logits", kFloats}},
      .infer = infer_softmax,
      .gradient = [](const GradientContext& c) -> Gradients {
        return {c.grad() - row_sums(c.grad()) * exp(c.output())};
      },
      .lower = [](const Lowering& op) -> Vals {
        return {ir::cast(Softmax(op[0]).logarithms(), op.dtype(0))};
      },
  });
  table.push_back({
      .name = "SoftmaxCrossEntropyWithLogits",
      .inputs = {{"features", kFloats}, {"labels", kFloats}},
      .infer =
          [](const OpUse& op) {
            op.expect_rank(1, 1, Shape::kMaxRank);
            return losses_and_gradient(op, merge_shapes(op.shape(0), op.shape(1)));
          },
      .gradient =
          [](const GradientContext& c) {
            return c.each({[&] { return logits_gradient(c); }, [&] { return labels_gradient(c); }});
          },
      .lower =
          [](const Lowering& op) {
            const Softmax softmax(op[0]);
            const Val labels = ir::widen(op[1]);
            return lower_cross_entropy(op, softmax, labels * softmax.logarithms(), labels);
          },
  });
  table.push_back({
      .name = "SparseSoftmaxCrossEntropyWithLogits",
      .inputs = {{"features", kFloats}, own_type("labels", kIntegers)},
      .infer = infer_sparse_cross_entropy,
      .gradient = [](const GradientContext& c) -> Gradients { return {logits_gradient(c)}; },
      .lower = lower_sparse_cross_entropy,
  });
  table.push_back({
      .name = "L2Loss",
      .inputs = {{"t", kFloats}},
      .infer = [](const OpUse& op) -> ValueInfos { return {{op.dtype(0), {}}}; },
      .expand = [](const std::vector<Value>& in,
                   const Attrs&) { return std::vector{reduce_sum(square(in[0])) * 0.5}; },
  });
}

}  // namespace ops

using ops::call;

Value bias_add(const Operand& x, const Operand& bias, const Name& name) {
  return call("BiasAdd", {x, bias}, {}, name);
}

Value softmax(const Operand& logits, const Name& name) {
  return call("Softmax", {logits}, {}, name);
}

Value log_softmax(const Operand& logits, const Name& name) {
  return call("LogSoftmax", {logits}, {}, name);
}

Value l2_loss(const Operand& x, const Name& name) { return call("L2Loss", {x}, {}, name); }

Value softmax_cross_entropy(const Operand& labels, const Operand& logits, const Name& name) {
  return call("SoftmaxCrossEntropyWithLogits", {logits, labels}, {}, name);
}

Value sparse_softmax_cross_entropy(const Operand& labels, const Operand& logits, const Name& name) {
  return call("SparseSoftmaxCrossEntropyWithLogits", {logits, labels}, {}, name);
}

}  // namespace shardloop
