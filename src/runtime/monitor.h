#pragma once

// A session's runs wait for its queues on one monitor, so that whatever ends a run reaches them.

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <mutex>

#include "core/function_ref.h"
#include "shardloop/session.h"

namespace shardloop::runtime {

using Lock = std::unique_lock<std::mutex>;

class Monitor {
 public:
  Lock lock() { return Lock(mutex_); }
  /// For after any change that a wait may be for.
  void notify() { changed_.notify_all(); }
  void close();

 private:
  friend class Patience;
  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::atomic<bool> closed_{false};
};

/// How long one run may go on.
class Patience {
 public:
  Patience(Monitor& monitor, const RunOptions& options);
  /// The same time-out and stop, for a run in another session.
  Patience(Monitor& monitor, const Patience& other)
      : monitor_(&monitor), options_(other.options_), deadline_(other.deadline_) {}

  /// Whether `check` would throw.
  bool is_over() const;
  /// Throws CancelledError or DeadlineExceededError if the run should end.
  void check() const;
  /// Waits until `ready`, or throws as `check` does.
  void wait(Lock& lock, FunctionRef<bool()> ready) const;

 private:
  using Clock = std::chrono::steady_clock;

  Monitor* monitor_;
  const RunOptions* options_;
  Clock::time_point deadline_ = Clock::time_point::max();
};

}  // namespace shardloop::runtime
