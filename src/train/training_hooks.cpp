#include "shardloop/training_hooks.h"

#include <cmath>

#include "core/hosts.h"
#include "core/log.h"
#include "core/pause.h"
#include "core/tensors.h"
#include "io/paths.h"
#include "shardloop/events.h"
#include "train/retention.h"
#include "train/step_counter.h"

namespace shardloop {

using train::current_step;
using train::step_counter;

SecondOrStepTimer::SecondOrStepTimer(const Every& every) : every_(every) {
  if (every.steps && every.seconds) invalid("a period is of steps or of seconds, not of both");
}

bool SecondOrStepTimer::is_due(std::int64_t step) const {
  if (!every_ || last_step_ == step) return false;
  if (!last_step_) return true;
  if (every_.steps) return step - *last_step_ >= *every_.steps;
  const std::chrono::duration<double> period(*every_.seconds);
  return on_any_host("looking at a timer", std::chrono::steady_clock::now() - last_time_ >= period);
}

std::optional<SecondOrStepTimer::Elapsed> SecondOrStepTimer::mark(std::int64_t step) {
  const auto before = std::exchange(last_time_, std::chrono::steady_clock::now());
  const std::optional<std::int64_t> previous = std::exchange(last_step_, step);
  if (!previous) return std::nullopt;
  return Elapsed{std::chrono::duration<double>(last_time_ - before).count(), step - *previous};
}

CheckpointSaverHook::CheckpointSaverHook(CheckpointHookOptions options)
    : options_(std::move(options)), timer_(options_.every) {}

void CheckpointSaverHook::begin(const Graph& graph) {
  step_ = step_counter(graph, "CheckpointSaverHook");
  for (CheckpointListener* listener : options_.listeners) listener->begin();
}

void CheckpointSaverHook::after_create_session(Session& session) {
  // Not sooner, since other hooks may add variables when they begin.
  if (options_.saver == nullptr) {
    options_.saver = std::make_shared<Saver>(step_.graph());
    if (const auto state = read_checkpoint_state(options_.folder)) {
      options_.saver->recover_last_checkpoints(train::own_checkpoints(*state, options_.folder));
    }
  }
  const std::int64_t step = current_step(session, step_);
  save(session, step);
  timer_.mark(step);
}

void CheckpointSaverHook::after_run(RunContext& context, const std::vector<Tensor>& /*results*/) {
  const std::int64_t step = current_step(context.session, step_);
  if (!timer_.is_due(step)) return;
  timer_.mark(step);
  if (save(context.session, step)) context.stop = true;
}

void CheckpointSaverHook::end(Session& session) {
  const std::int64_t step = current_step(session, step_);
  if (timer_.last_step() != step) save(session, step);
  for (CheckpointListener* listener : options_.listeners) listener->end(session, step);
}

bool CheckpointSaverHook::save(Session& session, std::int64_t step) {
  if (options_.saver == nullptr) {
    fail(ErrorCode::kFailedPrecondition, "CheckpointSaverHook has no saver before its session");
  }
  for (CheckpointListener* listener : options_.listeners) listener->before_save(session, step);
  const std::string path = io::join_path(options_.folder, options_.basename);
  log_info("Saving checkpoints for {} into {}.", step, path);
  options_.saver->save(session, path, {.step = step, .stop = options_.stop});
  const std::shared_ptr<EventWriter> events = EventWriter::shared(options_.folder);
  events->add_session_log(SessionStatus::kCheckpoint, step, path);
  events->flush();
  bool stop = false;
  for (CheckpointListener* listener : options_.listeners) {
    stop = listener->after_save(session, step) || stop;
  }
  if (stop) log_info("A CheckpointSaverListener requested that training be stopped.");
  return stop;
}

StepCounterHook::StepCounterHook(const Every& every, std::string folder)
    : timer_(every), folder_(std::move(folder)) {}

void StepCounterHook::begin(const Graph& graph) { step_ = step_counter(graph, "StepCounterHook"); }

void StepCounterHook::after_run(RunContext& context, const std::vector<Tensor>& /*results*/) {
  // Runs that do not train are common enough, but not so many in a row.
  constexpr int kSuspiciousRuns = 100;
  const std::int64_t step = current_step(context.session, step_);
  idle_runs_ = std::exchange(previous_, step) == step ? idle_runs_ + 1 : 0;
  if (idle_runs_ == kSuspiciousRuns && !std::exchange(warned_, true)) {
    log_warning(
        "The global step has been {} for {} runs. To advance it, pass it to the "
        "optimiser's minimize or apply_gradients.",
        step, idle_runs_);
  }
  if (!timer_.is_due(step)) return;
  if (const auto elapsed = timer_.mark(step)) report(step, *elapsed);
}

void StepCounterHook::end(Session& /*session*/) {
  if (!folder_.empty()) EventWriter::shared(folder_)->flush();
}

void StepCounterHook::report(std::int64_t step, const SecondOrStepTimer::Elapsed& elapsed) {
  const std::string tag = step_.name() + "/sec";
  const double rate = static_cast<double>(elapsed.steps) / elapsed.seconds;
  if (!folder_.empty()) EventWriter::shared(folder_)->add_scalar(tag, rate, step);
  log_info("{}: {:g}", tag, rate);
}

SummarySaverHook::SummarySaverHook(const Every& every, std::string folder,
                                   std::vector<Value> summaries)
    : timer_(every),
      folder_(std::move(folder)),
      summaries_(std::move(summaries)),
      collects_(summaries_.empty()) {}

void SummarySaverHook::begin(const Graph& graph) {
  step_ = step_counter(graph, "SummarySaverHook");
  next_step_.reset();
}

void SummarySaverHook::after_create_session(Session& /*session*/) {
  if (collects_) summaries_ = step_.graph().collection("summaries");
}

RunRequest SummarySaverHook::before_run(RunContext& /*context*/) {
  due_ = !next_step_ || timer_.is_due(*next_step_);
  if (!due_) return {};
  return {.fetches = {summaries_.begin(), summaries_.end()}};
}

void SummarySaverHook::after_run(RunContext& context, const std::vector<Tensor>& results) {
  const std::int64_t step = current_step(context.session, step_);
  const bool first = !std::exchange(next_step_, step + 1);
  if (!due_) return;
  timer_.mark(step);
  write(step, results, first);
}

void SummarySaverHook::end(Session& /*session*/) {
  if (!folder_.empty()) EventWriter::shared(folder_)->flush();
}

void SummarySaverHook::write(std::int64_t step, const std::vector<Tensor>& summaries, bool first) {
  if (folder_.empty()) return;
  const std::shared_ptr<EventWriter> events = EventWriter::shared(folder_);
  if (first) events->add_session_log(SessionStatus::kStart, step);
  for (const Tensor& summary : summaries) events->add_summary(summary.item<std::string>(), step);
}

LoggingTensorHook::LoggingTensorHook(std::vector<std::pair<std::string, Value>> values,
                                     const Every& every, bool at_end)
    : timer_(every), at_end_(at_end) {
  for (auto& [label, value] : values) {
    labels_.push_back(std::move(label));
    fetches_.emplace_back(std::move(value));
  }
}

void LoggingTensorHook::begin(const Graph& /*graph*/) {
  timer_.reset();
  runs_ = 0;
}

RunRequest LoggingTensorHook::before_run(RunContext& /*context*/) {
  return timer_.is_due(runs_) ? RunRequest{.fetches = fetches_} : RunRequest();
}

void LoggingTensorHook::after_run(RunContext& /*context*/, const std::vector<Tensor>& results) {
  if (!results.empty()) report(results);
  ++runs_;
}

void LoggingTensorHook::end(Session& session) {
  if (at_end_) report(session.run(fetches_));
}

void LoggingTensorHook::report(const std::vector<Tensor>& results) {
  std::string line;
  for (std::size_t i = 0; i < results.size(); ++i) {
    std::string text = to_string(results[i]);
    // A scalar needs neither its type nor braces.
    if (results[i].shape() == Shape()) {
      text.erase(0, text.find('{') + 1).pop_back();
    }
    line += fmt::format("{}{} = {}", i == 0 ? "" : ", ", labels_[i], text);
  }
  if (const auto elapsed = timer_.mark(runs_))
    line += fmt::format(" ({:.3f} sec)", elapsed->seconds);
  write_log(LogLevel::kInfo, line);
}

void NanTensorHook::after_run(RunContext& context, const std::vector<Tensor>& results) {
  const Tensor& loss = results.at(0);
  for (std::int64_t i = 0; i < loss.size(); ++i) {
    if (!std::isnan(element_as_double(loss, i))) continue;
    write_log(fails_ ? LogLevel::kError : LogLevel::kWarning, "Model diverged with loss = NaN.");
    if (fails_) throw NanLossError("NaN loss during training.");
    context.stop = true;
    return;
  }
}

void GlobalStepWaiterHook::begin(const Graph& graph) {
  step_ = step_counter(graph, "GlobalStepWaiterHook");
  started_ = target_ <= 0;
}

RunRequest GlobalStepWaiterHook::before_run(RunContext& context) {
  wait(context.session, stop_);
  return {};
}

void GlobalStepWaiterHook::wait(Session& session, const std::stop_token& stop) {
  if (started_) return;
  log_info("Waiting for global step {} before starting training.", target_);
  while (current_step(session, step_) < target_) {
    pause_for(std::chrono::milliseconds(100), stop, "the wait for the global step");
  }
  started_ = true;
}

}  // namespace shardloop
