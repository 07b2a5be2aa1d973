#include "shardloop/schedules.h"

#include <numbers>

#include "core/errors.h"
#include "graph/scopes.h"
#include "nn/operands.h"
#include "ops/call.h"
#include "shardloop/ops.h"

namespace shardloop {
namespace {

DType rate_dtype(const Operand& rate) {
  const DType dtype = ops::dtype_of(rate).value_or(DType::kFloat32);
  return is_floating(dtype) ? dtype : DType::kFloat32;
}

// The scope and the operands that the schedules share, in the type of the rate.
struct Schedule {
  Schedule(const Operand& first_rate, const Operand& now, const Operand& decay_steps,
           const Name& name, std::string_view default_name)
      : graph(ops::graph_of({now, first_rate, decay_steps})),
        scope(graph, name, default_name),
        rate(nn::as(graph, first_rate, rate_dtype(first_rate), "learning_rate")),
        step(real(now)),
        length(real(decay_steps)) {}

  Value real(const Operand& operand) const { return nn::as(graph, operand, rate.dtype()); }
  Value periods(DecayOptions options) const {
    return options.staircase ? floor(step / length) : step / length;
  }
  Value times(const Value& factor) const { return multiply(rate, factor, scope.prefix()); }

  Graph graph;
  graph::CallScope scope;
  Value rate;
  Value step;
  Value length;
};

// Falls from 1 to 0 as `fraction` rises from 0 to 1.
Value half_wave(const Value& fraction) { return 0.5 * (1 + cos(std::numbers::pi * fraction)); }

Value above(const Value& alpha, const Value& wave) { return (1 - alpha) * wave + alpha; }

}  // namespace

Value exponential_decay(const Operand& rate, const Operand& step, const Operand& decay_steps,
                        const Operand& decay_rate, DecayOptions options, const Name& name) {
  const Schedule s(rate, step, decay_steps, name, "ExponentialDecay");
  return s.times(pow(s.real(decay_rate), s.periods(options)));
}

Value natural_exp_decay(const Operand& rate, const Operand& step, const Operand& decay_steps,
                        const Operand& decay_rate, DecayOptions options, const Name& name) {
  const Schedule s(rate, step, decay_steps, name, "NaturalExpDecay");
  return s.times(exp(-s.real(decay_rate) * s.periods(options)));
}

Value inverse_time_decay(const Operand& rate, const Operand& step, const Operand& decay_steps,
                         const Operand& decay_rate, DecayOptions options, const Name& name) {
  const Schedule s(rate, step, decay_steps, name, "InverseTimeDecay");
  return divide(s.rate, 1 + s.real(decay_rate) * s.periods(options), s.scope.prefix());
}

Value polynomial_decay(const Operand& rate, const Operand& step, const Operand& decay_steps,
                       const PolynomialDecayOptions& options, const Name& name) {
  const Schedule s(rate, step, decay_steps, name, "PolynomialDecay");
  const Value fraction = options.cycle ? s.step / (s.length * maximum(ceil(s.step / s.length), 1))
                                       : minimum(s.step, s.length) / s.length;
  const Value end = s.real(options.end_rate);
  return add((s.rate - end) * pow(1 - fraction, s.real(options.power)), end, s.scope.prefix());
}

Value piecewise_constant(const Operand& step, const std::vector<Operand>& boundaries,
                         const std::vector<Operand>& rates, const Name& name) {
  const Graph graph = ops::graph_of({step});
  const graph::CallScope scope(graph, name, "PiecewiseConstant");
  if (rates.size() != boundaries.size() + 1) {
    invalid("{}: {} boundaries need {} rates, not {}", scope.describe(), boundaries.size(),
            boundaries.size() + 1, rates.size());
  }
  const Value now = ops::to_value(graph, step);
  Value rate = ops::to_value(graph, rates[0]);
  for (std::size_t i = 0; i < boundaries.size(); ++i) {
    const bool narrow =
        ops::dtype_of(boundaries[i]) == DType::kInt32 && now.dtype() == DType::kInt64;
    const Operand boundary = narrow ? nn::as(graph, boundaries[i], now.dtype()) : boundaries[i];
    rate = select(now > boundary, rates[i + 1], rate);
  }
  return identity(rate, scope.prefix());
}

Value cosine_decay(const Operand& rate, const Operand& step, const Operand& decay_steps,
                   const Operand& alpha, const Name& name) {
  const Schedule s(rate, step, decay_steps, name, "CosineDecay");
  return s.times(above(s.real(alpha), half_wave(minimum(s.step, s.length) / s.length)));
}

Value cosine_decay_restarts(const Operand& rate, const Operand& step, const Operand& decay_steps,
                            const RestartOptions& options, const Name& name) {
  const Schedule s(rate, step, decay_steps, name, "SGDRDecay");
  // In float32 the logarithms can put a restart one step late, at the very bottom of the wave.
  const auto wide = [&](const Operand& operand) {
    return nn::as(s.graph, operand, DType::kFloat64);
  };
  const Value t = wide(step) / wide(decay_steps);
  const Value growth = wide(options.length_factor);
  const Value even = equal(growth, 1);
  constexpr double kNudge = 1e-12;
  const Value restarts = floor(select(even, t, log1p(t * (growth - 1)) / log(growth) + kNudge));
  const Value length = pow(growth, restarts);
  const Value start = select(even, restarts, (length - 1) / (growth - 1));
  const Value height = pow(s.real(options.height_factor), s.real(restarts));
  return s.times(above(s.real(options.alpha), height * half_wave(s.real((t - start) / length))));
}

}  // namespace shardloop
