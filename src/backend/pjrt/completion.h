#pragma once

#include <atomic>
#include <condition_variable>
#include <exception>
#include <mutex>

#include "core/function_ref.h"

namespace shardloop::pjrt {

/// Called now and then during a wait, which it ends by throwing.
using Poll = FunctionRef<void()>;

/// Says when some work on other threads or devices has ended, and how. Thread-safe.
class Completion {
 public:
  explicit Completion(int parts = 1);

  /// Each part calls it once. The first error is kept.
  void finish_part(const std::exception_ptr& error = nullptr);

  bool is_done() const { return left_.load(std::memory_order_acquire) == 0; }
  /// Throws only what `poll` does.
  void wait(Poll poll);
  /// Once it is done: null if all went well.
  const std::exception_ptr& error() const { return error_; }
  /// Waits, and throws the error if there is one.
  void expect_success(Poll poll);

 private:
  std::atomic<int> left_;
  std::mutex mutex_;
  std::condition_variable done_;
  std::exception_ptr error_;
};

/// A plugin's threads crash if its statics are destroyed under them. After a call of this, a
/// process that exits with work unfinished waits a moment, and then ends without destroying any.
void guard_exit();

}  // namespace shardloop::pjrt
