#pragma once

// The two ways in which an estimator takes steps: one in each run, or a loop of them on replicas.

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <stop_token>
#include <vector>

#include "train/estimator/shard_plan.h"
#include "train/estimator/stage.h"

namespace shardloop::train {

/// What is asked of one run of the monitored session.
struct Round {
  /// At most this many, and at least one.
  std::int64_t steps = 1;
  /// What the hooks feed, and allow.
  Feeds feeds;
  RunOptions options;
  /// Ends a wait for input as if the input had ended.
  std::stop_token give_up;
  /// Told the loss after each step. False makes that the last.
  std::function<bool(double)> on_step;
};

/// The model, as seen from the top of the graph.
struct BuiltModel {
  /// Empty in prediction.
  Value loss;
  std::map<std::string, Value> metrics;
  Scaffold scaffold;
  std::vector<std::shared_ptr<Hook>> hooks;
};

class Stepper {
 public:
  Stepper() = default;
  virtual ~Stepper() = default;
  Stepper(const Stepper&) = delete;
  Stepper& operator=(const Stepper&) = delete;

  BuiltModel& model() { return model_; }
  const std::vector<Pipeline>& pipelines() const { return pipelines_; }

  /// For each new session.
  virtual void start(Session& session, const RunOptions& options) = 0;
  /// Does what must come between the hooks' requests and the run that serves them. Gives more feeds
  /// for that run, or nothing if there is no input for it.
  virtual std::optional<Feeds> before_run(Session& session, const Round& round) = 0;
  /// The stepper's own part in that run.
  virtual const std::vector<Fetch>& fetches() const = 0;
  /// Takes their results, and gives the predictions, if any.
  virtual NamedTensors after_run(const std::vector<Tensor>& results, const Round& round) = 0;
  /// Batches that were taken from the input, but were too few for a step.
  virtual int unused_batches() const { return 0; }

 protected:
  BuiltModel model_;
  std::vector<Pipeline> pipelines_;
};

/// Both call the stage's input and model, to build the graph.
std::unique_ptr<Stepper> make_plain_stepper(const Graph& graph, Stage& stage,
                                            const ShardPlan& plan);
std::unique_ptr<Stepper> make_replica_stepper(const Graph& graph, Stage& stage,
                                              const ShardPlan& plan,
                                              const EstimatorOptions& options);

// What they share.

/// Calls the stage's model, checks that it gave what the mode needs, and drops the rest.
ModelSpec call_model(const Graph& graph, Stage& stage, const ShardPlan& plan,
                     const std::vector<Value>& batch);

/// Builds the spec's scaffold and host calls on these arguments, and moves its hooks, into `model`.
/// Gives what must run after each step.
std::vector<Fetch> build_host_side(ModelSpec& spec, const std::vector<Value>& metric_arguments,
                                   const std::vector<Value>& call_arguments, BuiltModel& model);

/// The next batch. Nothing if the input has ended, or the round gives up.
std::optional<std::vector<Tensor>> draw_batch(Session& session, const Fetches& batch,
                                              const Round& round);

/// The graph's int64 local variable "eval_step", which is created on first use.
Variable eval_step(const Graph& graph);

/// A source that is stopped when either token is.
class EitherStop {
 public:
  EitherStop(const std::stop_token& a, const std::stop_token& b)
      : a_(a, Relay{source_}), b_(b, Relay{source_}) {}

  std::stop_token token() const { return source_.get_token(); }
  void request_stop() { source_.request_stop(); }

 private:
  struct Relay {
    // NOLINTNEXTLINE(readability-make-member-function-const): the standard's request_stop is not.
    void operator()() { source.request_stop(); }
    std::stop_source source;
  };
  std::stop_source source_;
  std::stop_callback<Relay> a_;
  std::stop_callback<Relay> b_;
};

}  // namespace shardloop::train
