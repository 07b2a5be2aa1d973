#include "train/estimator/stepper.h"

#include <utility>

#include "core/errors.h"
#include "graph/scopes.h"
#include "shardloop/ops.h"

namespace shardloop::train {

ModelSpec call_model(const Graph& graph, Stage& stage, const ShardPlan& plan,
                     const std::vector<Value>& batch) {
  ModelSpec spec = stage.model(batch, {graph, plan.mode, plan.model_batch, plan.replicated});
  if (plan.mode != Mode::kTrain) spec.train_op = {};
  if (plan.mode != Mode::kEvaluate) spec.metrics = {};
  if (plan.mode == Mode::kPredict) {
    if (spec.predictions.empty()) invalid("Missing predictions.");
    spec.loss = {};
    return spec;
  }
  spec.predictions.clear();
  if (plan.mode == Mode::kTrain && !spec.train_op) invalid("Missing train_op.");
  if (!spec.loss) invalid("Missing loss.");
  const Shape& shape = spec.loss.shape();
  if (shape.is_static() && shape.elements() != 1) {
    invalid("Loss must be scalar, but {} has shape {}", spec.loss.name(), shape);
  }
  spec.watched.push_back(spec.loss);
  if (shape != Shape()) spec.loss = spec.watched.emplace_back(reshape(spec.loss, Dims()));
  return spec;
}

std::vector<Fetch> build_host_side(ModelSpec& spec, const std::vector<Value>& metric_arguments,
                                   const std::vector<Value>& call_arguments, BuiltModel& model) {
  std::vector<Fetch> fetches;
  if (spec.metrics.function) {
    for (const auto& [name, metric] : spec.metrics.function(metric_arguments)) {
      if (name == "loss" || name == "global_step") {
        invalid("Metric with name \"{}\" is not allowed: every evaluation reports its own", name);
      }
      model.metrics[name] = metric.value;
      fetches.emplace_back(metric.update.op());
    }
  }
  if (spec.host_call.function) {
    const Fetches more = spec.host_call.function(call_arguments);
    fetches.insert(fetches.end(), more.list.begin(), more.list.end());
  }
  if (spec.scaffold) model.scaffold = spec.scaffold();
  model.hooks = std::move(spec.hooks);
  return fetches;
}

std::optional<std::vector<Tensor>> draw_batch(Session& session, const Fetches& batch,
                                              const Round& round) {
  const EitherStop stop(round.options.stop, round.give_up);
  try {
    return session.run(batch, round.feeds, {round.options.timeout, stop.token()});
  } catch (const OutOfRangeError&) {
    return std::nullopt;
  } catch (const CancelledError&) {
    if (!round.give_up.stop_requested()) throw;
    return std::nullopt;
  }
}

Variable eval_step(const Graph& graph) {
  const std::vector<Variable> found = variables(graph, "eval_step");
  if (!found.empty()) return found[0];
  const graph::InRegion top(graph::Access::data(graph), nullptr);
  const NameScope unscoped(graph, "");
  return make_variable(graph, 0,
                       {.dtype = DType::kInt64,
                        .trainable = false,
                        .collections = {std::string(kLocalVariables), "eval_step"}},
                       "eval_step");
}

}  // namespace shardloop::train
