#pragma once

// The standard hooks of training. Those that count steps need the graph's global step by `begin`.
// Each serves one thread's runs at a time, and reports to the sink of logging.h.

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>
#include <utility>
#include <vector>

#include "shardloop/error.h"
#include "shardloop/hooks.h"
#include "shardloop/saver.h"

namespace shardloop {

/// How often something is done. At most one may be given; neither means never.
struct Every {
  std::optional<std::int64_t> steps;
  std::optional<double> seconds;

  explicit operator bool() const { return steps || seconds; }
};

/// Due at first, and then once each period, but not twice for one step.
class SecondOrStepTimer {
 public:
  struct Elapsed {
    double seconds = 0;
    std::int64_t steps = 0;
  };

  explicit SecondOrStepTimer(const Every& every);

  bool is_due(std::int64_t step) const;
  /// Starts a new period. Gives the length of the last, if there was one.
  std::optional<Elapsed> mark(std::int64_t step);
  std::optional<std::int64_t> last_step() const { return last_step_; }
  void reset() { last_step_.reset(); }

 private:
  Every every_;
  std::optional<std::int64_t> last_step_;
  std::chrono::steady_clock::time_point last_time_;
};

/// Told of each save of a CheckpointSaverHook.
class CheckpointListener {
 public:
  virtual ~CheckpointListener() = default;

  virtual void begin() {}
  virtual void before_save(Session& /*session*/, std::int64_t /*step*/) {}
  /// Gives whether training should stop.
  virtual bool after_save(Session& /*session*/, std::int64_t /*step*/) { return false; }
  virtual void end(Session& /*session*/, std::int64_t /*step*/) {}
};

struct CheckpointHookOptions {
  std::string folder;
  Every every{.seconds = 600};
  /// By default one for the global variables, which carries on from the folder's state file.
  std::shared_ptr<Saver> saver;
  std::string basename = "model.ckpt";
  /// They must outlive the hook.
  std::vector<CheckpointListener*> listeners;
  std::stop_token stop;
};

/// Saves when a session is created, after the first run of each new period, and at the end.
class CheckpointSaverHook : public Hook {
 public:
  explicit CheckpointSaverHook(CheckpointHookOptions options);

  void begin(const Graph& graph) override;
  void after_create_session(Session& session) override;
  void after_run(RunContext& context, const std::vector<Tensor>& results) override;
  void end(Session& session) override;

  /// Saves now, with the listeners. Gives whether one of them asked to stop.
  virtual bool save(Session& session, std::int64_t step);
  SecondOrStepTimer& timer() { return timer_; }

 private:
  CheckpointHookOptions options_;
  SecondOrStepTimer timer_;
  Variable step_;
};

/// Logs the steps per second, and writes them as "global_step/sec" if it has a folder.
class StepCounterHook : public Hook {
 public:
  explicit StepCounterHook(const Every& every = {.steps = 100}, std::string folder = {});

  void begin(const Graph& graph) override;
  void after_run(RunContext& context, const std::vector<Tensor>& results) override;
  void end(Session& session) override;

  virtual void report(std::int64_t step, const SecondOrStepTimer::Elapsed& elapsed);

 private:
  SecondOrStepTimer timer_;
  std::string folder_;
  Variable step_;
  std::optional<std::int64_t> previous_;
  int idle_runs_ = 0;
  bool warned_ = false;
};

/// Fetches summaries with the first run of each period, and writes them to the folder's events.
class SummarySaverHook : public Hook {
 public:
  /// With no `summaries`, those in the graph's collection "summaries" when a session is created.
  SummarySaverHook(const Every& every, std::string folder, std::vector<Value> summaries = {});

  void begin(const Graph& graph) override;
  void after_create_session(Session& session) override;
  RunRequest before_run(RunContext& context) override;
  void after_run(RunContext& context, const std::vector<Tensor>& results) override;
  void end(Session& session) override;

  /// Whether the run that `before_run` last saw is to have its summaries written.
  bool is_due() const { return due_; }
  /// `first` is for the first run, from whose step TensorBoard should forget earlier events.
  virtual void write(std::int64_t step, const std::vector<Tensor>& summaries, bool first);

 private:
  SecondOrStepTimer timer_;
  std::string folder_;
  std::vector<Value> summaries_;
  bool collects_;
  Variable step_;
  std::optional<std::int64_t> next_step_;
  bool due_ = false;
};

/// Logs values, as "loss = 0.25, step = 100 (1.500 sec)". It counts runs, not global steps.
class LoggingTensorHook final : public Hook {
 public:
  LoggingTensorHook(std::vector<std::pair<std::string, Value>> values, const Every& every,
                    bool at_end = false);

  void begin(const Graph& graph) override;
  RunRequest before_run(RunContext& context) override;
  void after_run(RunContext& context, const std::vector<Tensor>& results) override;
  void end(Session& session) override;

 private:
  void report(const std::vector<Tensor>& results);

  std::vector<std::string> labels_;
  std::vector<Fetch> fetches_;
  SecondOrStepTimer timer_;
  bool at_end_;
  std::int64_t runs_ = 0;
};

class NanLossError : public FailedPreconditionError {
 public:
  using FailedPreconditionError::FailedPreconditionError;
};

/// When `loss` holds a NaN, it throws NanLossError; or, unless it `fails`, it stops training.
class NanTensorHook final : public Hook {
 public:
  explicit NanTensorHook(Value loss, bool fails = true) : loss_(std::move(loss)), fails_(fails) {}

  RunRequest before_run(RunContext& /*context*/) override { return {.fetches = {loss_}}; }
  void after_run(RunContext& context, const std::vector<Tensor>& results) override;

 private:
  Value loss_;
  bool fails_;
};

/// Adds what a function gives to the feeds of each run.
class FeedFnHook final : public Hook {
 public:
  explicit FeedFnHook(std::function<Feeds()> feeds) : feeds_(std::move(feeds)) {}

  RunRequest before_run(RunContext& /*context*/) override { return {.feeds = feeds_()}; }

 private:
  std::function<Feeds()> feeds_;
};

/// Holds the first run back until others have brought the global step to `step`.
class GlobalStepWaiterHook final : public Hook {
 public:
  explicit GlobalStepWaiterHook(std::int64_t step, std::stop_token stop = {})
      : target_(step), stop_(std::move(stop)) {}

  void begin(const Graph& graph) override;
  RunRequest before_run(RunContext& context) override;
  /// What `before_run` does, until this token is stopped rather than the hook's own.
  void wait(Session& session, const std::stop_token& stop);

 private:
  std::int64_t target_;
  std::stop_token stop_;
  Variable step_;
  bool started_ = false;
};

}  // namespace shardloop
