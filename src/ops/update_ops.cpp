// The optimisers' updates. Each rule is written once, and applied to whole variables or to rows.
//
// A sparse op sums the gradients of a repeated row, and then updates that row once. That is what
// TensorFlow's optimisers do, although its bare ops would update the row once for each.

#include "ir/compose.h"
#include "ops/rules.h"

namespace shardloop::ops {
namespace {

/// Gives the new variables from the op's inputs, which are widened and do not include indices.
using Rule = Vals (*)(const OpUse& op, const Vals& in);

struct Update {
  std::string_view dense_name;
  std::string_view sparse_name;  ///< Empty if there is no sparse form.
  int variables = 1;
  /// The variables, then the scalars and the gradient.
  std::vector<std::string_view> inputs;
  int gradient = 0;
  Rule rule = nullptr;
  std::vector<graph::AttrDef> attrs;
};

Val root(Val x) { return ir::unary(Prim::kSqrt, x); }

Vals descend(const OpUse& /*op*/, const Vals& in) { return {in[0] - in[2] * in[1]}; }

Vals momentum(const OpUse& op, const Vals& in) {
  const Val rate = in[2];
  const Val g = in[3];
  const Val velocity = in[1] * in[4] + g;
  const bool ahead = op.attr<bool>("use_nesterov");
  return {in[0] - (ahead ? g * rate + velocity * in[4] * rate : velocity * rate), velocity};
}

Vals adagrad(const OpUse& /*op*/, const Vals& in) {
  const Val g = in[3];
  const Val total = in[1] + g * g;
  return {in[0] - g * in[2] / root(total), total};
}

Vals adadelta(const OpUse& /*op*/, const Vals& in) {
  const Val g = in[6];
  const Val square = in[1] * in[4] + g * g * (1.0 - in[4]);
  const Val step = root(in[2] + in[5]) / root(square + in[5]) * g;
  return {in[0] - step * in[3], square, in[2] * in[4] + step * step * (1.0 - in[4])};
}

Vals rms_prop(const OpUse& /*op*/, const Vals& in) {
  const Val g = in[7];
  const Val square = in[1] + (g * g - in[1]) * (1.0 - in[4]);
  const Val step = in[2] * in[5] + g * in[3] / root(square + in[6]);
  return {in[0] - step, square, step};
}

Vals centered_rms_prop(const OpUse& /*op*/, const Vals& in) {
  const Val g = in[8];
  const Val mean = in[1] + (g - in[1]) * (1.0 - in[5]);
  const Val square = in[2] + (g * g - in[2]) * (1.0 - in[5]);
  const Val step = in[3] * in[6] + g * in[4] / root(square - mean * mean + in[7]);
  return {in[0] - step, mean, square, step};
}

Vals adam(const OpUse& /*op*/, const Vals& in) {
  const Val g = in[9];
  const Val rate = in[5] * root(1.0 - in[4]) / (1.0 - in[3]);
  const Val m = in[1] + (g - in[1]) * (1.0 - in[6]);
  const Val v = in[2] + (g * g - in[2]) * (1.0 - in[7]);
  return {in[0] - m * rate / (root(v) + in[8]), m, v};
}

// The second form has one more input, the shrinkage, before the power.
Vals ftrl(const OpUse& op, const Vals& in) {
  const Val w = in[0];
  const Val g = in[3];
  const Val rate = in[4];
  const Val power = in.back();
  const Val usual = ir::binary(Prim::kEq, power, -0.5);
  const auto raised = [&](Val x) {
    return ir::select(usual, root(x), ir::binary(Prim::kPow, x, -power));
  };
  const bool scaled = op.attr<bool>("multiply_linear_by_lr");
  const auto times_rate = [&](Val x) { return scaled ? x * rate : x; };
  const auto over_rate = [&](Val x) { return scaled ? x : x / rate; };
  const Val total = in[1] + g * g;
  const Val pull = in.size() > 8 ? g + 2.0 * in[7] * w : g;
  const Val linear = in[2] + (times_rate(pull) - over_rate(raised(total) - raised(in[1])) * w);
  const Val l1 = times_rate(in[5]);
  const Val best = (ir::unary(Prim::kSign, linear) * l1 - linear) /
                   (over_rate(raised(total)) + times_rate(2.0 * in[6]));
  const Val unused = ir::binary(Prim::kLe, ir::unary(Prim::kAbs, linear), l1);
  return {ir::select(unused, ir::zero_like(w), best), total, linear};
}

void expect_shape(const OpUse& op, int input, const Shape& wanted) {
  if (op.shape(input).is_compatible_with(wanted)) return;
  invalid("'{}' must have shape {} for a variable of shape {}, but has shape {}",
          op.input_def(input).name, wanted, op.shape(0), op.shape(input));
}

ValueInfos infer_update(const OpUse& op, const Update& update, bool sparse) {
  const int indices = sparse ? update.gradient + 1 : -1;
  Shape gradient = op.shape(0);
  if (sparse) {
    op.expect_rank(0, 1, Shape::kMaxRank);
    op.expect_rank(indices, 1);
    gradient = with_size(gradient, 0, op.shape(indices).elements());
  }
  for (int i = 1; i < op.input_count(); ++i) {
    if (i < update.variables) {
      expect_shape(op, i, op.shape(0));
    } else if (i == update.gradient) {
      expect_shape(op, i, gradient);
    } else if (i != indices) {
      op.expect_rank(i, 0);
    }
  }
  return {};
}

Vals apply_rule(const Lowering& op, const Update& update, Vals inputs) {
  for (Val& value : inputs) value = ir::widen(value);
  Vals results = update.rule(op, inputs);
  for (Val& value : results) value = ir::cast(value, op.dtype(0));
  return results;
}

Vals lower_sparse(const Lowering& op, const Update& update) {
  ir::Builder& builder = *op.builder;
  const std::int64_t limit = op.shape(0)[0];
  Vals inputs = op.values;
  const Val indices = ir::check_range(inputs[update.gradient + 1], 0, limit, "indices");
  inputs.erase(inputs.begin() + update.gradient + 1);

  // A row's gradients meet at its last position, which keeps all shapes static. Each occurrence
  // then works out the same new row.
  const Val last_of_row = ir::scatter(Prim::kSelect, ir::zeros(builder, DType::kInt64, {limit}),
                                      indices, ir::iota(builder, indices.elements()));
  const Val last = ir::gather(last_of_row, indices, 0);
  Val& gradient = inputs[update.gradient];
  const Val zeros = ir::zeros(builder, gradient.dtype(), gradient.shape());
  gradient = ir::gather(ir::scatter_add(zeros, last, gradient), last, 0);
  for (int i = 0; i < update.variables; ++i) inputs[i] = ir::gather(op[i], indices, 0);

  Vals results = apply_rule(op, update, inputs);
  for (int i = 0; i < update.variables; ++i) {
    results[i] = ir::scatter(Prim::kSelect, op[i], indices, results[i]);
  }
  return results;
}

void define(OpTable& table, const Update& update) {
  std::vector<InputDef> inputs;
  for (const std::string_view name : update.inputs) {
    const Role role = std::ssize(inputs) < update.variables ? Role::kUpdate : Role::kData;
    inputs.push_back({.name = name, .types = kFloats, .role = role});
  }
  table.push_back({
      .name = update.dense_name,
      .inputs = inputs,
      .attrs = update.attrs,
      .infer = [update](const OpUse& op) { return infer_update(op, update, false); },
      .gradient = no_gradient,
      .lower = [update](const Lowering& op) { return apply_rule(op, update, op.values); },
  });
  if (update.sparse_name.empty()) return;
  inputs.insert(inputs.begin() + update.gradient + 1, own_type("indices", kIndices));
  table.push_back({
      .name = update.sparse_name,
      .inputs = inputs,
      .attrs = update.attrs,
      .infer = [update](const OpUse& op) { return infer_update(op, update, true); },
      .gradient = no_gradient,
      .lower = [update](const Lowering& op) { return lower_sparse(op, update); },
  });
}

}  // namespace

void define_update_ops(OpTable& table) {
  define(table, {.dense_name = "ResourceApplyGradientDescent",
                 .inputs = {"var", "alpha", "delta"},
                 .gradient = 2,
                 .rule = descend});
  define(table, {.dense_name = "ResourceApplyMomentum",
                 .sparse_name = "ResourceSparseApplyMomentum",
                 .variables = 2,
                 .inputs = {"var", "accum", "lr", "grad", "momentum"},
                 .gradient = 3,
                 .rule = momentum,
                 .attrs = {{"use_nesterov", false}}});
  define(table, {.dense_name = "ResourceApplyAdagrad",
                 .sparse_name = "ResourceSparseApplyAdagrad",
                 .variables = 2,
                 .inputs = {"var", "accum", "lr", "grad"},
                 .gradient = 3,
                 .rule = adagrad});
  define(table, {.dense_name = "ResourceApplyAdadelta",
                 .sparse_name = "ResourceSparseApplyAdadelta",
                 .variables = 3,
                 .inputs = {"var", "accum", "accum_update", "lr", "rho", "epsilon", "grad"},
                 .gradient = 6,
                 .rule = adadelta});
  define(table, {.dense_name = "ResourceApplyRMSProp",
                 .sparse_name = "ResourceSparseApplyRMSProp",
                 .variables = 3,
                 .inputs = {"var", "ms", "mom", "lr", "rho", "momentum", "epsilon", "grad"},
                 .gradient = 7,
                 .rule = rms_prop});
  define(table, {.dense_name = "ResourceApplyCenteredRMSProp",
                 .sparse_name = "ResourceSparseApplyCenteredRMSProp",
                 .variables = 4,
                 .inputs = {"var", "mg", "ms", "mom", "lr", "rho", "momentum", "epsilon", "grad"},
                 .gradient = 8,
                 .rule = centered_rms_prop});
  define(table, {.dense_name = "ResourceApplyFtrl",
                 .sparse_name = "ResourceSparseApplyFtrl",
                 .variables = 3,
                 .inputs = {"var", "accum", "linear", "grad", "lr", "l1", "l2", "lr_power"},
                 .gradient = 3,
                 .rule = ftrl,
                 .attrs = {{"multiply_linear_by_lr", false}}});
  define(table, {.dense_name = "ResourceApplyFtrlV2",
                 .sparse_name = "ResourceSparseApplyFtrlV2",
                 .variables = 3,
                 .inputs = {"var", "accum", "linear", "grad", "lr", "l1", "l2", "l2_shrinkage",
                            "lr_power"},
                 .gradient = 3,
                 .rule = ftrl,
                 .attrs = {{"multiply_linear_by_lr", false}}});
  define(table, {.dense_name = "ResourceApplyAdam",
                 .variables = 3,
                 .inputs = {"var", "m", "v", "beta1_power", "beta2_power", "lr", "beta1", "beta2",
                            "epsilon", "grad"},
                 .gradient = 9,
                 .rule = adam});
}

}  // namespace shardloop::ops
