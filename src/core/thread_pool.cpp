#include "core/thread_pool.h"

#include <chrono>
#include <system_error>
#include <utility>

#include "core/cpu.h"
#include "core/errors.h"
#include "core/recorder.h"

namespace shardloop {
namespace {

constexpr std::uint32_t kOpen = 1;
constexpr std::uint32_t kOneWorker = 2;
// Long enough to span the gap between two steps, short enough to leave an idle process idle.
constexpr std::chrono::microseconds kSpinTime{200};
constexpr int kSpinsPerYield = 256;

}  // namespace

ThreadPool::ThreadPool(int size) : shares_(size) {
  try {
    for (int worker = 1; worker < size; ++worker) {
      threads_.emplace_back([this, worker] { serve(worker); });
    }
  } catch (const std::system_error& error) {
    stop();
    fail(ErrorCode::kResourceExhausted, "cannot start {} threads: {}", size, error.what());
  }
}

ThreadPool::~ThreadPool() { stop(); }

void ThreadPool::stop() {
  stopping_.store(true);
  job_.fetch_add(1);
  job_.notify_all();
  for (std::thread& thread : threads_) thread.join();
}

std::shared_ptr<ThreadPool> ThreadPool::shared() {
  static const auto pool = std::make_shared<ThreadPool>(available_cpus());
  return pool;
}

void ThreadPool::run(std::int64_t count, Task task) {
  if (count <= 1 || size() == 1 || busy_.exchange(true, std::memory_order_acquire)) {
    for (std::int64_t i = 0; i < count; ++i) task(i, 0);
    return;
  }
  task_ = &task;
  for (int worker = 0; worker < size(); ++worker) {
    shares_[worker].next.store(count * worker / size(), std::memory_order_relaxed);
    shares_[worker].end = count * (worker + 1) / size();
  }
  gate_.store(kOpen, std::memory_order_release);
  job_.fetch_add(1);
  job_.notify_all();
  work(0);
  gate_.fetch_and(~kOpen, std::memory_order_relaxed);
  for (unsigned spins = 1; gate_.load(std::memory_order_acquire) != 0; ++spins) {
    spin_pause();
    if (spins % kSpinsPerYield == 0) std::this_thread::yield();
  }
  const std::exception_ptr error = std::exchange(error_, nullptr);
  busy_.store(false, std::memory_order_release);
  if (error) std::rethrow_exception(error);
}

void ThreadPool::work(int worker) {
  for (int turn = 0; turn < size(); ++turn) {
    Share& share = shares_[(worker + turn) % size()];
    while (share.next.load(std::memory_order_relaxed) < share.end) {
      const std::int64_t task = share.next.fetch_add(1, std::memory_order_relaxed);
      if (task >= share.end) break;
      try {
        (*task_)(task, worker);
      } catch (...) {
        const std::lock_guard lock(error_mutex_);
        if (!error_ || task < error_task_) {
          error_ = std::current_exception();
          error_task_ = task;
        }
      }
    }
  }
}

std::uint32_t ThreadPool::await_job(std::uint32_t seen) {
  const auto deadline = std::chrono::steady_clock::now() + kSpinTime;
  do {
    for (int spins = 0; spins < kSpinsPerYield; ++spins) {
      if (const std::uint32_t job = job_.load(); job != seen) return job;
      spin_pause();
    }
    std::this_thread::yield();
  } while (std::chrono::steady_clock::now() < deadline);
  job_.wait(seen);
  return job_.load();
}

void ThreadPool::serve(int worker) {
  const FlushDenormals flush;
  recorder::become_worker(worker);
  for (std::uint32_t seen = await_job(0); !stopping_.load(); seen = await_job(seen)) {
    std::uint32_t gate = gate_.load(std::memory_order_relaxed);
    while ((gate & kOpen) != 0) {
      if (gate_.compare_exchange_weak(gate, gate + kOneWorker, std::memory_order_acquire)) {
        work(worker);
        gate_.fetch_sub(kOneWorker, std::memory_order_release);
        break;
      }
    }
  }
}

}  // namespace shardloop
