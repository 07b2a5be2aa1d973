#pragma once

// Hooks take part in the runs of a MonitoredSession.

#include <chrono>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "shardloop/session.h"

namespace shardloop {

/// What a hook adds to a run.
struct RunRequest {
  std::vector<Fetch> fetches;
  /// No value may be fed by two hooks, or by a hook and the caller.
  Feeds feeds;
  /// The longest that is asked for applies.
  std::chrono::milliseconds timeout{0};
};

/// One run, as its hooks see it.
struct RunContext {
  /// Running this directly involves no hooks.
  Session& session;
  /// What the caller asked for.
  const Fetches& fetches;
  const Feeds& feeds;
  /// Set it to make this run the last.
  bool stop = false;
};

/// Its methods are called in the order below, and each on all the hooks in turn.
class Hook {
 public:
  Hook() = default;
  virtual ~Hook() = default;
  Hook(const Hook&) = delete;
  Hook& operator=(const Hook&) = delete;

  /// Once. This is the last chance to add ops.
  virtual void begin(const Graph& /*graph*/) {}
  /// When a session is ready, which happens again after each recovery.
  virtual void after_create_session(Session& /*session*/) {}
  virtual RunRequest before_run(RunContext& /*context*/) { return {}; }
  /// With a result for each fetch that it requested. Not called if the run failed.
  virtual void after_run(RunContext& /*context*/, const std::vector<Tensor>& /*results*/) {}
  /// When training ends without an error.
  virtual void end(Session& /*session*/) {}
};

/// Exactly one of the two counts must be given.
struct StopAtStepOptions {
  /// Counted from where the first session starts.
  std::optional<std::int64_t> steps;
  std::optional<std::int64_t> last_step;
  /// By default the graph's global step, which must then exist by `begin`.
  Variable counter;
};

/// Stops once the counter has reached a step. It looks after each run, so one always happens.
class StopAtStepHook final : public Hook {
 public:
  explicit StopAtStepHook(StopAtStepOptions options);

  void begin(const Graph& graph) override;
  void after_create_session(Session& session) override;
  void after_run(RunContext& context, const std::vector<Tensor>& results) override;

 private:
  StopAtStepOptions options_;
  Variable counter_;
};

/// Runs `fetches` at the end.
class FinalOpsHook final : public Hook {
 public:
  explicit FinalOpsHook(Fetches fetches, Feeds feeds = {})
      : fetches_(std::move(fetches)), feeds_(std::move(feeds)) {}

  void end(Session& session) override { values_ = session.run(fetches_, feeds_); }

  /// None until then.
  const std::optional<std::vector<Tensor>>& values() const { return values_; }

 private:
  Fetches fetches_;
  Feeds feeds_;
  std::optional<std::vector<Tensor>> values_;
};

}  // namespace shardloop
