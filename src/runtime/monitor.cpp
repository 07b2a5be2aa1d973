#include "runtime/monitor.h"

#include <algorithm>

#include "core/errors.h"

namespace shardloop::runtime {

void Monitor::close() {
  const Lock held = lock();
  closed_.store(true);
  notify();
}

Patience::Patience(Monitor& monitor, const RunOptions& options)
    : monitor_(&monitor), options_(&options) {
  // Longer than this would overflow the clock.
  constexpr std::chrono::milliseconds kCentury = std::chrono::years(100);
  if (options.timeout.count() > 0) deadline_ = Clock::now() + std::min(options.timeout, kCentury);
}

bool Patience::is_over() const {
  return monitor_->closed_.load() || options_->stop.stop_requested() ||
         (options_->timeout.count() > 0 && Clock::now() >= deadline_);
}

void Patience::check() const {
  if (monitor_->closed_.load()) fail(ErrorCode::kCancelled, "the session is closed");
  if (options_->stop.stop_requested()) fail(ErrorCode::kCancelled, "the run was stopped");
  if (options_->timeout.count() > 0 && Clock::now() >= deadline_) {
    fail(ErrorCode::kDeadlineExceeded, "the run took longer than its time-out of {} ms",
         options_->timeout.count());
  }
}

void Patience::wait(Lock& lock, FunctionRef<bool()> ready) const {
  while (!ready()) {
    check();
    monitor_->changed_.wait_until(lock, options_->stop, deadline_,
                                  [&] { return ready() || monitor_->closed_.load(); });
  }
}

}  // namespace shardloop::runtime
