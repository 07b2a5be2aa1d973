#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "train/driven_session.h"
#include "train/estimator/shard_plan.h"
#include "train/estimator/stage.h"
#include "train/estimator/stepper.h"

namespace shardloop::train {

/// One call of an estimator, for any front end. The constructor builds the graph; then one of the
/// three methods, that of the plan's mode, runs it.
class EstimatorJob {
 public:
  /// `stage` must outlive it. An empty `checkpoint` stands for the folder's latest.
  EstimatorJob(const Graph& graph, Stage& stage, EstimatorOptions options, const ShardPlan& plan,
               std::string checkpoint = {});
  ~EstimatorJob();
  EstimatorJob(const EstimatorJob&) = delete;
  EstimatorJob& operator=(const EstimatorJob&) = delete;

  TrainResult train(const TrainOptions& options);
  NamedTensors evaluate(const EvaluateOptions& options);
  /// Gives the next batch's. The first call's hooks serve for all.
  std::optional<NamedTensors> predict(const PredictOptions& options);

 private:
  class Opening;
  class Overheard;
  class Stepping;

  /// Starts the monitored session, with `hooks` in order and the model's own after them.
  void open(std::vector<Hook*> hooks, const std::stop_token& stop, Hook* last = nullptr);
  std::shared_ptr<Session> open_session();
  /// The hooks that check and save, which it keeps, and then the caller's.
  std::vector<Hook*> training_hooks(const std::vector<Hook*>& given);
  /// One run with its hooks. Nothing if the input has ended.
  std::optional<NamedTensors> run(const std::function<Round()>& plan_round);

  Graph graph_;
  Stage& stage_;
  EstimatorOptions options_;
  ShardPlan plan_;
  std::string checkpoint_;
  Variable global_step_;
  std::unique_ptr<Stepper> stepper_;

  Round round_;
  /// The current session, and its global step as of the last run.
  Session* session_ = nullptr;
  std::int64_t step_ = 0;
  int sessions_ = 0;
  bool stepper_failed_ = false;
  std::vector<std::shared_ptr<Hook>> own_hooks_;
  std::optional<DrivenSession> monitored_;
};

/// The global step of the folder's latest checkpoint; 0 if it has none.
std::int64_t saved_global_step(const std::string& folder);

/// Checks the counts. Gives the folder's global step, if that has reached `max_steps` already.
std::optional<std::int64_t> training_already_done(const EstimatorOptions& options,
                                                  const ShardPlan& plan,
                                                  std::optional<std::int64_t> steps,
                                                  std::optional<std::int64_t> max_steps);

}  // namespace shardloop::train
