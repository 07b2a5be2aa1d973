#include "backend/pjrt/completion.h"

#include <unistd.h>

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <thread>

namespace shardloop::pjrt {
namespace {

using WaitClock = std::chrono::steady_clock;

// Waking from a sleep takes about as long as a small step.
constexpr std::chrono::microseconds kSpinBeforeSleep(200);
constexpr std::chrono::milliseconds kTimeBetweenPolls(10);
constexpr std::chrono::milliseconds kWaitAtExit(500);

std::atomic<int>& unfinished_parts() {
  static std::atomic<int> count{0};
  return count;
}

void leave_if_busy(int status, void* /*context*/) {
  const auto deadline = WaitClock::now() + kWaitAtExit;
  while (unfinished_parts().load() > 0) {
    if (WaitClock::now() > deadline) {
      std::fflush(nullptr);
      _exit(status);
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
}

}  // namespace

Completion::Completion(int parts) : left_(parts) { unfinished_parts() += parts; }

void Completion::finish_part(const std::exception_ptr& error) {
  const std::lock_guard lock(mutex_);
  if (!error_) error_ = error;
  if (left_.fetch_sub(1, std::memory_order_acq_rel) == 1) done_.notify_all();
  --unfinished_parts();
}

void Completion::wait(Poll poll) {
  if (is_done()) return;
  for (const auto until = WaitClock::now() + kSpinBeforeSleep; WaitClock::now() < until;) {
    if (is_done()) return;
    std::this_thread::yield();
  }
  while (!is_done()) {
    poll();
    std::unique_lock lock(mutex_);
    done_.wait_for(lock, kTimeBetweenPolls, [&] { return is_done(); });
  }
}

void Completion::expect_success(Poll poll) {
  wait(poll);
  if (error_) std::rethrow_exception(error_);
}

void guard_exit() { on_exit(leave_if_busy, nullptr); }

}  // namespace shardloop::pjrt
