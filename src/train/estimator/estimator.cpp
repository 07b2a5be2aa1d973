// The estimator for C++ callers.

#include "shardloop/estimator.h"

#include <utility>

#include "core/log.h"
#include "data/iteration.h"
#include "shardloop/iterators.h"
#include "train/estimator/evaluation.h"
#include "train/estimator/job.h"
#include "train/preparation.h"

namespace shardloop {
namespace train {

class NativeStage final : public Stage {
 public:
  NativeStage(Estimator estimator, InputFunction input, std::stop_token stop,
              std::vector<CheckpointListener*> listeners = {})
      : estimator_(std::move(estimator)),
        input_(std::move(input)),
        stop_(std::move(stop)),
        listeners_(std::move(listeners)) {
    if (!input_) invalid("an estimator needs an input function");
  }

  const Graph& graph() const { return graph_; }

  Pipeline input(const InputContext& context) override {
    Input given = input_(context);
    Pipeline pipeline;
    if (const auto* dataset = std::get_if<Dataset>(&given)) {
      const GraphIterator iterator(graph_, dataset->specs());
      pipeline = {iterator.get_next(), iterator.initializer(*dataset), data::drops_rows(*dataset)};
    } else {
      pipeline.batch = std::get<std::vector<Value>>(std::move(given));
    }
    pipeline.first_label = pipeline.batch.size();
    if (const auto& replicas = options().replicas) {
      pipeline.partitions = replicas->input_partitions;
      pipeline.batch_axes = replicas->batch_axes;
    }
    return pipeline;
  }

  ModelSpec model(const std::vector<Value>& batch, const ModelContext& context) override {
    return estimator_.model()(batch, context);
  }

  void warm_start() override {
    if (options().warm_start_from.empty()) return;
    init_from_checkpoint(keyed_by_name(variables(graph_, kTrainableVariables)),
                         options().warm_start_from);
  }

  SavingHooks saving_hooks(Scaffold& scaffold) override {
    SavingHooks hooks;
    const std::string& folder = options().model_dir;
    if (options().save_checkpoints) {
      if (!scaffold.saver) scaffold.saver = std::make_shared<Saver>(graph_, options().saver);
      hooks.checkpoints = std::make_shared<CheckpointSaverHook>(
          CheckpointHookOptions{.folder = folder,
                                .every = options().save_checkpoints,
                                .saver = scaffold.saver,
                                .listeners = listeners_,
                                .stop = stop_});
    } else if (!listeners_.empty()) {
      invalid("listeners need checkpoints to be saved, but save_checkpoints is empty");
    }
    const std::vector<Value> summaries =
        scaffold.summary_op ? std::vector{scaffold.summary_op} : graph_.collection("summaries");
    if (options().summary_steps > 0 && !summaries.empty()) {
      const Every every{.steps = options().summary_steps};
      hooks.summaries = std::make_shared<SummarySaverHook>(every, folder, summaries);
    }
    return hooks;
  }

  std::shared_ptr<Session> open_session(Scaffold& scaffold,
                                        const train::RestoreOptions& source) override {
    scaffold.complete(graph_);
    auto session = std::make_shared<Session>(graph_, options().session);
    train::prepare_as_chief(*session, scaffold, source);
    return session;
  }

  void tell(std::string_view line) override { write_log(LogLevel::kInfo, line); }

 private:
  const EstimatorOptions& options() const { return estimator_.options(); }

  Graph graph_;
  Estimator estimator_;
  InputFunction input_;
  std::stop_token stop_;
  std::vector<CheckpointListener*> listeners_;
};

}  // namespace train

namespace {

class EvaluatingListener final : public CheckpointListener {
 public:
  EvaluatingListener(std::function<void()> evaluate, double throttle_seconds)
      : evaluate_(std::move(evaluate)), schedule_(throttle_seconds) {}

  bool after_save(Session& /*session*/, std::int64_t step) override {
    if (schedule_.after_save(step)) evaluate_();
    return false;
  }
  void end(Session& /*session*/, std::int64_t step) override {
    if (schedule_.at_end(step)) evaluate_();
  }

 private:
  std::function<void()> evaluate_;
  train::EvaluationSchedule schedule_;
};

}  // namespace

struct Predictions::State {
  State(const Estimator& estimator, const InputFunction& input, const PredictOptions& given)
      : options(given),
        stage(estimator, input, given.stop),
        job(stage.graph(), stage, estimator.options(),
            train::plan_shards(estimator.options(), Mode::kPredict), given.checkpoint) {}

  PredictOptions options;
  train::NativeStage stage;
  train::EstimatorJob job;
};

Predictions::Predictions(std::unique_ptr<State> state) : state_(std::move(state)) {}
Predictions::~Predictions() = default;
Predictions::Predictions(Predictions&& other) noexcept = default;
Predictions& Predictions::operator=(Predictions&& other) noexcept = default;

std::optional<NamedTensors> Predictions::next() {
  // A failure ends it too.
  std::unique_ptr<State> state = std::move(state_);
  if (state == nullptr) return std::nullopt;
  std::optional<NamedTensors> batch = state->job.predict(state->options);
  if (batch) state_ = std::move(state);
  return batch;
}

Estimator::Estimator(ModelFunction model, EstimatorOptions options)
    : model_(std::move(model)), options_(std::move(options)) {
  if (!model_) invalid("an estimator needs a model function");
  train::check_estimator_options(options_);
}

TrainResult Estimator::train(const InputFunction& input, const TrainOptions& options) const {
  const train::ShardPlan plan = train::plan_shards(options_, Mode::kTrain);
  if (const auto step =
          train::training_already_done(options_, plan, options.steps, options.max_steps)) {
    return {.global_step = *step};
  }
  train::NativeStage stage(*this, input, options.stop, options.listeners);
  return train::EstimatorJob(stage.graph(), stage, options_, plan).train(options);
}

NamedTensors Estimator::evaluate(const InputFunction& input, const EvaluateOptions& options) const {
  const train::ShardPlan plan = train::plan_shards(options_, Mode::kEvaluate);
  train::check_steps(plan, options.steps, std::nullopt);
  train::NativeStage stage(*this, input, options.stop);
  return train::EstimatorJob(stage.graph(), stage, options_, plan, options.checkpoint)
      .evaluate(options);
}

Predictions Estimator::predict(const InputFunction& input, const PredictOptions& options) const {
  return Predictions(std::make_unique<Predictions::State>(*this, input, options));
}

std::optional<NamedTensors> train_and_evaluate(const Estimator& estimator,
                                               const InputFunction& train_input,
                                               const InputFunction& eval_input,
                                               const TrainAndEvaluateOptions& options) {
  if (!options.evaluate.checkpoint.empty()) {
    invalid("train_and_evaluate evaluates the checkpoints that it saves, and takes no other");
  }
  // A fault in these should not wait for the first checkpoint.
  train::check_steps(train::plan_shards(estimator.options(), Mode::kEvaluate),
                     options.evaluate.steps, std::nullopt);
  std::optional<NamedTensors> results;
  EvaluatingListener listener([&] { results = estimator.evaluate(eval_input, options.evaluate); },
                              options.throttle.count());
  TrainOptions training = options.train;
  training.listeners.push_back(&listener);
  estimator.train(train_input, training);
  return results;
}

}  // namespace shardloop
