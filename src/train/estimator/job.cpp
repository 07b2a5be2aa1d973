#include "train/estimator/job.h"

#include <fmt/format.h>

#include <algorithm>
#include <limits>
#include <utility>

#include "core/hosts.h"
#include "core/log.h"
#include "core/tensors.h"
#include "core/terminal.h"
#include "graph/build.h"
#include "shardloop/events.h"
#include "shardloop/file_system.h"
#include "train/estimator/evaluation.h"
#include "train/estimator/initial_values.h"
#include "train/estimator/progress.h"
#include "train/estimator/stop_signals.h"
#include "train/estimator/unused_input.h"
#include "train/preparation.h"
#include "train/step_counter.h"

namespace shardloop::train {
namespace {

constexpr std::int64_t kEndlessSteps = std::numeric_limits<std::int64_t>::max();

// Leaves a run before it has begun. It is no Error, so that no failure is mistaken for it.
struct InputHasEnded : std::exception {};

bool has_loss_summary(const Graph& graph) {
  const auto& nodes = graph::Access::data(graph).nodes_by_name;
  const auto found = nodes.find("loss");
  return found != nodes.end() && found->second->def->name == "ScalarSummary";
}

}  // namespace

bool Stage::ends_input(const std::exception_ptr& thrown) const {
  try {
    std::rethrow_exception(thrown);
  } catch (const OutOfRangeError&) {
    return true;
  } catch (...) {
    return false;
  }
}

// The first hook.
class EstimatorJob::Opening final : public Hook {
 public:
  explicit Opening(EstimatorJob& job) : job_(job) {}

  void after_create_session(Session& session) override {
    job_.session_ = &session;
    ++job_.sessions_;
    job_.stepper_->start(session, {.stop = job_.round_.options.stop});
  }

 private:
  EstimatorJob& job_;
};

// Passes a hook's feeds and time limit on to the stepper's own runs.
class EstimatorJob::Overheard final : public Hook {
 public:
  Overheard(Hook& hook, Round& round) : hook_(hook), round_(round) {}

  void begin(const Graph& graph) override { hook_.begin(graph); }
  void after_create_session(Session& session) override { hook_.after_create_session(session); }
  RunRequest before_run(RunContext& context) override {
    RunRequest request = hook_.before_run(context);
    round_.feeds.insert(round_.feeds.end(), request.feeds.begin(), request.feeds.end());
    round_.options.timeout = std::max(round_.options.timeout, request.timeout);
    return request;
  }
  void after_run(RunContext& context, const std::vector<Tensor>& results) override {
    hook_.after_run(context, results);
  }
  void end(Session& session) override { hook_.end(session); }

 private:
  Hook& hook_;
  Round& round_;
};

// The last hook, which acts once all the others have made their requests.
class EstimatorJob::Stepping final : public Hook {
 public:
  explicit Stepping(EstimatorJob& job) : job_(job) {}

  RunRequest before_run(RunContext& context) override {
    job_.stepper_failed_ = true;
    std::optional<Feeds> feeds = job_.stepper_->before_run(context.session, job_.round_);
    job_.stepper_failed_ = false;
    // Without replicas each host trains by itself, but they save together.
    const bool must_agree = job_.plan_.mode == Mode::kTrain && !job_.plan_.replicated;
    if (must_agree ? on_any_host("waiting for input", !feeds, job_.round_.options.stop) : !feeds) {
      throw InputHasEnded();
    }
    return {.feeds = std::move(*feeds)};
  }

 private:
  EstimatorJob& job_;
};

EstimatorJob::EstimatorJob(const Graph& graph, Stage& stage, EstimatorOptions options,
                           const ShardPlan& plan, std::string checkpoint)
    : graph_(graph),
      stage_(stage),
      options_(std::move(options)),
      plan_(plan),
      checkpoint_(std::move(checkpoint)) {
  if (options_.seed) graph.set_seed(*options_.seed);
  if (options_.embeddings && !plan.replicated) invalid("embedding tables need replicas");
  global_step_ = global_step(graph);
  stepper_ = plan.replicated ? make_replica_stepper(graph, stage, plan, options_)
                             : make_plain_stepper(graph, stage, plan);
  if (checkpoint_.empty()) checkpoint_ = latest_checkpoint(options_.model_dir).value_or("");
  if (checkpoint_.empty() && stage.is_chief()) stage.warm_start();
}

EstimatorJob::~EstimatorJob() = default;

std::shared_ptr<Session> EstimatorJob::open_session() {
  RestoreOptions source{.prefix = checkpoint_, .stop = round_.options.stop};
  // Training that recovers goes on from what it has saved since.
  if (plan_.mode == Mode::kTrain) {
    checkpoint_ = latest_checkpoint(options_.model_dir).value_or("");
    source = {.folder = options_.model_dir, .stop = round_.options.stop};
  }
  std::shared_ptr<Session> session = stage_.open_session(stepper_->model().scaffold, source);
  graph::Access::data(graph_).finalized = true;
  if (!stage_.is_chief()) {
    stage_.tell("Variables: made ready by the chief");
  } else if (!checkpoint_.empty()) {
    stage_.tell("Variables: all restored from " + checkpoint_);
  } else {
    const bool goes_on = static_cast<bool>(stepper_->model().scaffold.init_function);
    stage_.tell(describe_initial_values(graph_) + (goes_on ? "; then set by init_fn" : ""));
  }
  return session;
}

void EstimatorJob::open(std::vector<Hook*> hooks, const std::stop_token& stop, Hook* last) {
  for (const auto& hook : stepper_->model().hooks) hooks.push_back(hook.get());
  if (last != nullptr) hooks.push_back(last);
  if (std::ranges::count(hooks, nullptr) > 0) invalid("an estimator was given a null hook");
  std::vector<Hook*> all{own_hooks_.emplace_back(std::make_shared<Opening>(*this)).get()};
  for (Hook* hook : hooks) {
    all.push_back(own_hooks_.emplace_back(std::make_shared<Overheard>(*hook, round_)).get());
  }
  all.push_back(own_hooks_.emplace_back(std::make_shared<Stepping>(*this)).get());
  round_.options.stop = stop;
  monitored_.emplace(graph_, [this] { return open_session(); }, all, true);
  monitored_->with_recovery(
      [&](Session& session) { step_ = current_step(session, global_step_, stop); });
}

std::optional<NamedTensors> EstimatorJob::run(const std::function<Round()>& plan_round) {
  std::vector<Tensor> results;
  try {
    monitored_->with_recovery([&](Session& session) {
      step_ = current_step(session, global_step_, round_.options.stop);
      round_ = plan_round();
      stepper_failed_ = false;
      stage_.begin_run();
      results = monitored_->attempt(stepper_->fetches(), {}, {.stop = round_.options.stop});
      step_ = current_step(session, global_step_, round_.options.stop);
    });
  } catch (const InputHasEnded&) {
    return std::nullopt;
  } catch (...) {
    // A loop that fails leaves the variables in no state to be saved.
    if (stepper_failed_ || !stage_.ends_input(std::current_exception())) throw;
    return std::nullopt;
  }
  return stepper_->after_run(results, round_);
}

std::vector<Hook*> EstimatorJob::training_hooks(const std::vector<Hook*>& given) {
  const SavingHooks saving =
      stage_.is_chief() ? stage_.saving_hooks(stepper_->model().scaffold) : SavingHooks();
  // The check comes first, so that no checkpoint follows a NaN.
  own_hooks_ = {std::make_shared<NanTensorHook>(stepper_->model().loss), saving.checkpoints,
                saving.summaries};
  std::vector<Hook*> hooks;
  for (const auto& hook : own_hooks_) {
    if (hook) hooks.push_back(hook.get());
  }
  hooks.insert(hooks.end(), given.begin(), given.end());
  return hooks;
}

TrainResult EstimatorJob::train(const TrainOptions& options) {
  files().make_folders(options_.model_dir);
  open(training_hooks(options.hooks), options.stop);

  std::optional<HeldSignals> signals;
  if (options.saves_on_signal) signals.emplace(stage_.owns_interrupt());
  const auto interrupted = [&] { return signals && HeldSignals::pending(); };
  const auto any_interrupted = [&] { return signals && HeldSignals::pending_on_any_host(); };
  std::optional<std::int64_t> last = options.max_steps;
  if (options.steps)
    last = step_ + std::min(*options.steps, kEndlessSteps - std::max<std::int64_t>(step_, 0));
  const auto events =
      options_.summary_steps > 0 ? EventWriter::shared(options_.model_dir) : nullptr;
  if (events) events->add_session_log(SessionStatus::kStart, step_ + 1);
  Progress progress({.activity = "train",
                     .first_step = step_,
                     .last_step = last,
                     .batch_size = plan_.global_batch,
                     .tell = [&](std::string_view line) { stage_.tell(line); },
                     .log_steps = options_.log_steps,
                     .terminal = stderr_is_terminal(),
                     .events = events,
                     .event_steps = options_.summary_steps,
                     .records_loss = !has_loss_summary(graph_)});
  LoopLength length(options_.replicas.value_or(ReplicaOptions()));

  TrainResult result;
  std::int64_t taken = 0;
  Progress::Clock::time_point began;
  Progress::Clock::time_point ended;
  const auto plan_round = [&]() -> Round {
    taken = 0;
    began = Progress::Clock::now();
    const std::int64_t left = std::max<std::int64_t>(last ? *last - step_ : 1, 1);
    const std::int64_t steps = plan_.replicated ? std::min(length.next(), left) : 1;
    // Hosts that time their loops would not all come to the same number.
    return {.steps =
                std::stoll(from_first_host("planning a loop", std::to_string(steps), options.stop)),
            .options = {.stop = options.stop},
            .give_up = signals ? signals->token() : std::stop_token(),
            .on_step = [&](double loss) {
              ++taken;
              result.loss = loss;
              ended = Progress::Clock::now();
              progress.update(plan_.replicated ? step_ + taken : step_, loss, ended);
              return !interrupted();
            }};
  };
  bool warned = false;
  while (!monitored_->should_stop() && !any_interrupted() && (!last || step_ < *last)) {
    const std::int64_t before = step_;
    if (!run(plan_round) || taken < round_.steps) break;
    length.record(taken, ended - began);
    if (step_ == before && !std::exchange(warned, true)) {
      log_warning("The global step is still {} after a run; train_op must advance it", step_);
    }
  }
  progress.finish();
  const bool asked = monitored_->should_stop();
  monitored_->close();
  if (any_interrupted()) {
    stage_.tell(fmt::format("Training stopped at step {} for a signal", step_));
  } else if (!result.loss) {
    log_warning("Training made no steps. Perhaps the input is empty.");
  } else if (last && step_ < *last && !asked) {
    log_warning("The input ended at step {}, before step {}", step_, *last);
  }
  if (result.loss) log_info("Loss for final step: {:.8g}.", *result.loss);
  result.global_step = step_;
  return result;
}

NamedTensors EstimatorJob::evaluate(const EvaluateOptions& options) {
  std::map<std::string, Value> wanted = stepper_->model().metrics;
  wanted["global_step"] = Fetch(global_step_).value;
  std::vector<Value> values;
  values.reserve(wanted.size());
  for (const auto& [name, value] : wanted) values.push_back(value);
  const auto final_ops = std::make_shared<FinalOpsHook>(values);
  own_hooks_.push_back(final_ops);
  open(options.hooks, options.stop, final_ops.get());

  Progress progress({.activity = "evaluate",
                     .last_step = options.steps,
                     .batch_size = plan_.global_batch,
                     .tell = [&](std::string_view line) { stage_.tell(line); },
                     .log_steps = options_.log_steps > 0 ? kEndlessSteps : 0,
                     .terminal = stderr_is_terminal()});
  std::int64_t taken = 0;
  double total = 0;
  const auto on_step = [&](double loss) {
    // Training has saved, and is waiting for this evaluation in order to end.
    if (HeldSignals::pending())
      fail(ErrorCode::kCancelled, "the evaluation was stopped by a signal");
    total += loss;
    ++taken;
    progress.update(taken, total / static_cast<double>(taken));
    return true;
  };
  const std::int64_t steps = options.steps.value_or(kEndlessSteps);
  int sessions = sessions_;
  const auto plan_round = [&]() -> Round {
    // After a recovery the metrics start again.
    if (std::exchange(sessions, sessions_) != sessions_) {
      taken = 0;
      total = 0;
    }
    return {.steps = plan_.replicated ? steps - taken : 1,
            .options = {.stop = options.stop},
            .on_step = on_step};
  };
  bool ended = false;
  while (!ended && taken < steps && !monitored_->should_stop()) {
    ended = !run(plan_round) || (plan_.replicated && taken < steps);
  }
  progress.finish();
  if (ended && options.steps && (plan_.replicated || taken == 0)) {
    log_warning("The input ended after {} of {} steps of evaluation", taken, steps);
  }
  warn_of_unused_input(*session_, *stepper_, plan_, round_, ended);
  monitored_->close();

  NamedTensors results;
  auto value = final_ops->values()->begin();
  for (const auto& entry : wanted) results[entry.first] = *value++;
  results["loss"] =
      Tensor::scalar(static_cast<float>(total / std::max(static_cast<double>(taken), 1.0)));
  report_evaluation(results, checkpoint_, evaluation_folder(options_.model_dir, options.name));
  return results;
}

std::optional<NamedTensors> EstimatorJob::predict(const PredictOptions& options) {
  if (!monitored_) open(options.hooks, options.stop);
  if (session_ == nullptr) return std::nullopt;
  if (!monitored_->should_stop()) {
    auto batch = run([&]() -> Round {
      return {.options = {.stop = options.stop}, .on_step = [](double) { return true; }};
    });
    if (batch) return batch;
    warn_of_unused_input(*session_, *stepper_, plan_, round_, true);
  }
  session_ = nullptr;
  monitored_->close();
  return std::nullopt;
}

std::int64_t saved_global_step(const std::string& folder) {
  const std::optional<std::string> prefix = latest_checkpoint(folder);
  if (!prefix) return 0;
  const CheckpointReader reader(*prefix);
  return reader.find("global_step") ? index_values(reader.read("global_step")).at(0) : 0;
}

std::optional<std::int64_t> training_already_done(const EstimatorOptions& options,
                                                  const ShardPlan& plan,
                                                  std::optional<std::int64_t> steps,
                                                  std::optional<std::int64_t> max_steps) {
  check_steps(plan, steps, max_steps);
  if (!max_steps) return std::nullopt;
  const std::int64_t step = saved_global_step(options.model_dir);
  if (step < *max_steps) return std::nullopt;
  log_info("Skipping training since max_steps has already saved.");
  return step;
}

}  // namespace shardloop::train
