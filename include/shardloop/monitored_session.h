#pragma once

// A session that prepares itself, runs hooks, and recovers from the loss of its state.
//
//     StopAtStepHook stop({.last_step = 1000});
//     MonitoredSession session(graph, {.hooks = {&stop}});
//     session.run_until_stopped([&] { session.run(train, next_batch()); });

#include <atomic>
#include <chrono>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <stop_token>
#include <string>
#include <vector>

#include "shardloop/hooks.h"
#include "shardloop/saver.h"
#include "shardloop/session.h"
#include "shardloop/training_hooks.h"

namespace shardloop {

namespace train {
class DrivenSession;
}  // namespace train

/// The names of those of `variables` that are not initialised, as a vector of strings.
Value uninitialized_variables(const Graph& graph, const std::vector<Variable>& variables,
                              const Name& name = {});

/// The steps that make a session ready, in order. An empty one is skipped. The two checks list what
/// is missing, and pass if they have no elements.
struct Scaffold {
  Operation init_op;
  Feeds init_feeds;
  std::function<void(Session&)> init_function;
  Value ready_for_local_init;
  Operation local_init_op;
  Feeds local_init_feeds;
  Value ready;
  /// Restoring a checkpoint takes the place of `init_op` and `init_function`.
  std::shared_ptr<Saver> saver;
  /// What is written for TensorBoard. By default, all of the collection "summaries".
  Value summary_op;

  /// Fills the empty ops and checks with those for the global, then the local variables, and gives
  /// it a saver for the global ones.
  void complete(const Graph& graph);
};

/// How a worker waits for the chief. It throws DeadlineExceededError as soon as the next look would
/// come after the limit, and CancelledError when stopped.
struct WaitOptions {
  /// Between looks. In a cluster (cluster.h) it is capped at 100 ms.
  std::chrono::milliseconds interval = std::chrono::seconds(30);
  std::chrono::milliseconds limit = std::chrono::hours(2);
  std::stop_token stop;
};

/// Gives a session on the graph. Its user lets go of it, rather than closing it, so it may be
/// shared.
using SessionSource = std::function<std::shared_ptr<Session>()>;

struct MonitorOptions {
  /// They must outlive the monitored session. The chief's own come first.
  std::vector<Hook*> hooks;
  std::vector<Hook*> chief_only_hooks;
  bool is_chief = true;
  Scaffold scaffold;
  WaitOptions wait;
  /// By default, a new session with the default options.
  SessionSource connect;
  /// Whether AbortedError and UnavailableError lead to a new session and another try, without
  /// limit.
  bool recover = true;

  /// The chief restores the latest checkpoint of this folder, and saves into it.
  std::string checkpoint_dir;
  /// A prefix to restore instead, for a session without `checkpoint_dir`.
  std::string checkpoint;
  /// Where the chief writes summaries and its steps per second. By default, `checkpoint_dir`.
  std::string summary_dir;
  /// Given their folder, these add hooks between the chief's own and the others, unless empty.
  Every count_steps{.steps = 100};
  Every save_summaries{.steps = 100};
  Every save_checkpoints{.seconds = 600};
};

/// Several threads may run one at once, if its hooks allow that.
class MonitoredSession {
 public:
  /// Begins the hooks, completes the scaffold, freezes the graph until the session is closed or
  /// destroyed, and prepares a session.
  explicit MonitoredSession(const Graph& graph, const MonitorOptions& options = {});
  /// Lets go of the session without ending the hooks.
  ~MonitoredSession();
  MonitoredSession(const MonitoredSession&) = delete;
  MonitoredSession& operator=(const MonitoredSession&) = delete;

  /// Runs the caller's fetches and the hooks' as one, with recovery. Throws FailedPreconditionError
  /// if it should have stopped.
  std::vector<Tensor> run(const Fetches& fetches, const Feeds& feeds = {},
                          const RunOptions& options = {});

  /// Whether a hook has asked to stop, or the session is closed.
  bool should_stop() const { return stopped_; }

  /// Calls `step` until it should stop or the input ends, with OutOfRangeError; then closes.
  void run_until_stopped(const std::function<void()>& step);
  /// Ends the hooks and lets go of the session, even if a hook throws.
  void close();

 private:
  friend class train::DrivenSession;

  /// For sessions that `source` has prepared itself.
  MonitoredSession(const Graph& graph, SessionSource source, std::vector<Hook*> hooks,
                   bool recover);
  /// The two halves of `run`, for a step of several runs that must be repeated as a whole.
  std::vector<Tensor> attempt(const Fetches& fetches, const Feeds& feeds = {},
                              const RunOptions& options = {});
  void with_recovery(const std::function<void(Session&)>& step);
  /// Lets go of the session without ending the hooks.
  void abandon();
  void start();
  /// The current session, or a new one if that was lost.
  std::shared_ptr<Session> session();

  Graph graph_;
  SessionSource source_;
  std::vector<std::unique_ptr<Hook>> own_hooks_;
  std::vector<Hook*> hooks_;
  bool recover_;
  bool was_frozen_;
  std::atomic<bool> stopped_ = false;
  std::recursive_mutex mutex_;
  std::shared_ptr<Session> session_;
  bool closed_ = false;
};

}  // namespace shardloop
