#include "nn/keras_updates.h"

#include <cmath>

#include "core/errors.h"
#include "graph/scopes.h"
#include "nn/operands.h"
#include "ops/call.h"
#include "runtime/collectives.h"
#include "shardloop/clipping.h"
#include "shardloop/ops.h"
#include "shardloop/replicas.h"
#include "shardloop/schedules.h"

namespace shardloop::keras {
namespace {

// The weight, then its slots.
using RuleState = std::vector<Value>;

// Nadam's momentum at step `t`.
Value nadam_momentum(const UpdateRule& rule, const Value& t) {
  return rule.options.beta1 * (1 - 0.5 * pow(0.96, rule.legacy ? 0.004 * t : t));
}

// One step of a rule, on a whole variable or on some of its rows.
class RuleStep {
 public:
  RuleStep(const UpdateRule& rule, const UpdateStep& step, DType dtype)
      : rule_(&rule),
        o_(&rule.options),
        rate_(nn::as(step.rate.graph(), step.rate, dtype)),
        t_(cast(step.iterations + 1, dtype)),
        product_(step.product ? cast(step.product, dtype) : Value()) {}

  RuleState operator()(RuleState s, const Value& g) const {
    if (o_->weight_decay != 0) s[0] = s[0] - s[0] * o_->weight_decay * rate_;
    switch (o_->rule) {
      case Rule::kSgd: return sgd(s, g);
      case Rule::kAdam: return adam(s, g);
      case Rule::kRmsProp: return rms_prop(s, g);
      case Rule::kAdagrad: return adagrad(s, g);
      case Rule::kAdadelta: return adadelta(s, g);
      case Rule::kAdamax: return adamax(s, g);
      case Rule::kNadam: return nadam(s, g);
    }
    invalid("there is no update rule {}", static_cast<int>(o_->rule));
  }

 private:
  // The back end has a loop for exactly this form.
  Value decayed(const Value& average, const Value& sample, double keep) const {
    // The legacy rules round `keep` first, which shows in 1 - 0.999.
    const bool rounds = rule_->legacy && average.dtype() == DType::kFloat32;
    return average + (sample - average) * (1 - (rounds ? static_cast<float>(keep) : keep));
  }

  Value root(const Value& x, bool epsilon_outside) const {
    return epsilon_outside ? sqrt(x) + o_->epsilon : sqrt(x + o_->epsilon);
  }

  RuleState sgd(const RuleState& s, const Value& g) const {
    if (o_->momentum == 0) return {s[0] - g * rate_};
    const Value velocity = s[1] * o_->momentum - g * rate_;
    return {s[0] + (o_->nesterov ? velocity * o_->momentum - g * rate_ : velocity), velocity};
  }

  RuleState adam(const RuleState& s, const Value& g) const {
    const Value rate = rate_ * sqrt(1 - pow(o_->beta2, t_)) / (1 - pow(o_->beta1, t_));
    RuleState next{{}, decayed(s[1], g, o_->beta1), decayed(s[2], g * g, o_->beta2)};
    if (o_->amsgrad) next.push_back(maximum(s[3], next[2]));
    next[0] = s[0] - next[1] * rate / root(next.back(), true);
    return next;
  }

  RuleState rms_prop(const RuleState& s, const Value& g) const {
    RuleState next = s;
    Value spread = next[1] = decayed(s[1], g * g, o_->rho);
    if (o_->centered) {
      next.back() = decayed(s.back(), g, o_->rho);
      spread = spread - next.back() * next.back();
    }
    Value move = g * rate_ / root(spread, rule_->legacy && o_->momentum == 0);
    if (o_->momentum > 0) move = next[2] = s[2] * o_->momentum + move;
    next[0] = s[0] - move;
    return next;
  }

  RuleState adagrad(const RuleState& s, const Value& g) const {
    const Value total = s[1] + g * g;
    return {s[0] - g * rate_ / root(total, rule_->legacy), total};
  }

  RuleState adadelta(const RuleState& s, const Value& g) const {
    const Value squares = decayed(s[1], g * g, o_->rho);
    const Value move = root(s[2], false) * g / root(squares, false);
    return {s[0] - move * rate_, squares, decayed(s[2], move * move, o_->rho)};
  }

  RuleState adamax(const RuleState& s, const Value& g) const {
    const Value m = decayed(s[1], g, o_->beta1);
    const Value u = maximum(s[2] * o_->beta2, abs(g));
    return {s[0] - m * (rate_ / (1 - pow(o_->beta1, t_))) / (u + o_->epsilon), m, u};
  }

  RuleState nadam(const RuleState& s, const Value& g) const {
    const Value now = nadam_momentum(*rule_, t_);
    const Value next = nadam_momentum(*rule_, t_ + 1);
    const Value m = decayed(s[1], g, o_->beta1);
    const Value v = decayed(s[2], g * g, o_->beta2);
    const Value ahead = m * (next / (1 - product_ * next)) + g * ((1 - now) / (1 - product_));
    return {s[0] - ahead * rate_ / root(v / (1 - pow(o_->beta2, t_)), true), m, v};
  }

  const UpdateRule* rule_;
  const OptimizerOptions* o_;
  Value rate_;
  Value t_;
  Value product_;
};

// Whether the rows that a sparse gradient lacks stay as they are.
bool spares_other_rows(const UpdateRule& rule) {
  const OptimizerOptions& o = rule.options;
  if (o.weight_decay != 0) return false;
  if (o.rule == Rule::kAdagrad || (o.rule == Rule::kSgd && o.momentum == 0)) return true;
  return rule.legacy && o.rule != Rule::kAdam && o.rule != Rule::kNadam &&
         (o.rule != Rule::kRmsProp || o.momentum > 0);
}

// Gives each row the sum of all with its index. They meet at the last, so shapes stay static.
Value rows_with_repeats_summed(const Gradient& gradient) {
  const Value count = size(gradient.indices);
  const Value blank = zeros(count.graph(), slice(gradient.dense_shape, {0}, {1}), DType::kInt32);
  const Value last_of_row =
      ops::call("TensorScatterUpdate", {blank, expand_dims(gradient.indices, 1), range(0, count)});
  const Value last = gather(last_of_row, gradient.indices);
  return gather(unsorted_segment_sum(gradient.values, last, count), last);
}

}  // namespace

void check_settings(const OptimizerOptions& o) {
  const auto expect = [](std::string_view name, double value, double most) {
    if (value >= 0 && value <= most) return;
    invalid("{} must be in [0, {}], not {}", name, most, value);
  };
  expect("momentum", o.momentum, 1);
  expect("beta1", o.beta1, 1);
  expect("beta2", o.beta2, 1);
  expect("rho", o.rho, 1);
  expect("epsilon", o.epsilon, INFINITY);
  expect("the initial accumulator", o.initial_accumulator, INFINITY);
  for (const double limit : {o.clip_value, o.clip_norm, o.global_clip_norm}) {
    expect("a limit on gradients", limit, INFINITY);
  }
  if (o.clip_norm > 0 && o.global_clip_norm > 0) {
    invalid("gradients can be clipped by their own norms or their global one, but not by both");
  }
}

std::vector<SlotKind> slot_kinds(const UpdateRule& rule) {
  const OptimizerOptions& o = rule.options;
  std::vector<SlotKind> kinds;
  const auto add = [&](bool needed, std::string_view name, std::string_view legacy_name) {
    if (needed) kinds.push_back({rule.legacy ? legacy_name : name});
  };
  switch (o.rule) {
    // Without momentum it is never used, but Keras's checkpoints hold it.
    case Rule::kSgd: add(o.momentum > 0 || !rule.legacy, "m", "momentum"); break;
    case Rule::kAdam:
    case Rule::kNadam:
      kinds = {{"m"}, {"v"}};
      add(o.amsgrad && o.rule == Rule::kAdam, "vhat", "vhat");
      break;
    case Rule::kRmsProp:
      add(true, "velocity", "rms");
      add(o.momentum > 0, "momentum", "momentum");
      add(o.centered, "average_gradient", "mg");
      break;
    case Rule::kAdagrad: kinds = {{"accumulator", o.initial_accumulator}}; break;
    case Rule::kAdadelta:
      add(true, "accumulated_grad", "accum_grad");
      add(true, "accumulated_delta_var", "accum_var");
      break;
    case Rule::kAdamax:
      add(true, "m", "m");
      add(true, "u", "v");
      break;
  }
  return kinds;
}

Gradient summed_over_replicas(const Gradient& gradient) {
  if (!gradient || replica_count(gradient.values.graph()) == 1) return gradient;
  if (!gradient.is_sparse()) return cross_replica_sum(gradient.values);
  // Replicas may have different numbers of rows.
  const auto joined = [](const Value& own) {
    const std::vector<Value> each = from_each_replica(own);
    return concat({each.begin(), each.end()}, 0);
  };
  return {joined(gradient.values), joined(gradient.indices), gradient.dense_shape};
}

std::vector<Gradient> clipped(const OptimizerOptions& options, std::vector<Gradient> gradients) {
  for (Gradient& gradient : gradients) {
    if (!gradient) continue;
    Value& values = gradient.values;
    const double most = options.clip_value;
    if (most > 0) values = clip_by_value(values, -most, most);
    if (options.clip_norm > 0) values = clip_by_norm(values, options.clip_norm);
  }
  if (options.global_clip_norm == 0) return gradients;
  return clip_by_global_norm(gradients, options.global_clip_norm).gradients;
}

Value cosine_after_warm_up(const Value& rate, const Value& step, const Value& decay_steps,
                           const Value& alpha, const Value& peak, const Value& warm_up_steps,
                           const Name& name) {
  const graph::CallScope scope(rate.graph(), name, "CosineDecay");
  const DType dtype = is_floating(rate.dtype()) ? rate.dtype() : DType::kFloat32;
  const auto real = [&](const Value& x) { return nn::as(x.graph(), x, dtype); };
  const Value t = real(step);
  const Value turn = real(warm_up_steps);
  const Value start = real(rate);
  const Value top = real(peak);
  return select(t < turn, start + (top - start) * t / turn,
                cosine_decay(top, t - turn, decay_steps, alpha), scope.prefix());
}

Value next_product(const UpdateRule& rule, const Value& product, const Value& iterations) {
  return product * nadam_momentum(rule, cast(iterations + 1, product.dtype()));
}

Operation update_variable(const UpdateRule& rule, const UpdateStep& step, const Gradient& gradient,
                          const Value& variable, const std::vector<Value>& slots) {
  const Graph graph = variable.graph();
  ensure(slots.size() == slot_kinds(rule).size(), "a variable has its rule's slots");
  std::vector<Value> handles{variable};
  handles.insert(handles.end(), slots.begin(), slots.end());
  const bool by_rows = gradient.is_sparse() && spares_other_rows(rule);

  RuleState state;
  for (const Value& handle : handles) {
    state.push_back(by_rows ? ops::call("ResourceGather", {handle, gradient.indices})
                            : ops::to_value(graph, handle));
  }
  const Value g = by_rows ? rows_with_repeats_summed(gradient) : gradient.dense();
  if (g.dtype() != state[0].dtype() || !g.shape().is_compatible_with(state[0].shape())) {
    invalid("variable {} is {}{}, but its gradient is {}{}", variable.op().name(), state[0].dtype(),
            state[0].shape(), g.dtype(), g.shape());
  }
  RuleState next = RuleStep(rule, step, g.dtype())(state, g);
  if (gradient.is_sparse() && rule.legacy && rule.options.rule == Rule::kNadam) {
    // Its slots decay everywhere, but only the rows that were used move.
    const Gradient uses(ones_like(gradient.values), gradient.indices, gradient.dense_shape);
    next[0] = select(uses.dense() > 0, next[0], state[0]);
  }

  std::vector<Operation> writes;
  for (std::size_t i = 0; i < next.size(); ++i) {
    ops::Operands operands{handles[i], next[i]};
    if (by_rows) operands.insert(operands.begin() + 1, gradient.indices);
    const std::string_view write = by_rows ? "ResourceScatterUpdate" : "AssignVariableOp";
    writes.push_back(ops::call_in(graph, write, operands, {}, {}));
  }
  return group(graph, writes, "update");
}

}  // namespace shardloop::keras
