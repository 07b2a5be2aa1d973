#pragma once

#include <atomic>
#include <cstdint>
#include <exception>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "core/function_ref.h"
#include "core/memory.h"

namespace shardloop {

/// Runs numbered tasks on the calling thread and `size() - 1` workers, which spin briefly between
/// jobs and then sleep. Workers flush denormals.
class ThreadPool {
 public:
  using Task = FunctionRef<void(std::int64_t task, int worker)>;

  explicit ThreadPool(int size);
  ~ThreadPool();
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;

  /// The process's pool, with a thread for each available CPU.
  static std::shared_ptr<ThreadPool> shared();

  int size() const { return static_cast<int>(shares_.size()); }

  /// Runs tasks 0 to `count - 1` and waits for them, without allocating. The caller is worker 0.
  /// Each worker starts on the same run of tasks every time, so that their data stays in its
  /// cache, and then helps the others. If tasks throw, the lowest one's exception is rethrown.
  ///
  /// Thread-safe: a caller that finds the pool busy runs all of its tasks itself.
  void run(std::int64_t count, Task task);

 private:
  struct alignas(kAlignment) Share {
    std::atomic<std::int64_t> next{0};
    std::int64_t end = 0;
  };

  void serve(int worker);
  std::uint32_t await_job(std::uint32_t seen);
  void work(int worker);
  void stop();

  std::vector<Share> shares_;
  std::vector<std::thread> threads_;
  const Task* task_ = nullptr;
  std::mutex error_mutex_;
  std::exception_ptr error_;
  std::int64_t error_task_ = 0;
  std::atomic<bool> busy_{false};
  std::atomic<bool> stopping_{false};
  std::atomic<std::uint32_t> job_{0};
  // Bit 0 says that workers may join the job; the rest counts those inside it. The caller waits
  // only for those, and never for one that is still waking.
  std::atomic<std::uint32_t> gate_{0};
};

}  // namespace shardloop
