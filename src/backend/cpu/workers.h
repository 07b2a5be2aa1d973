#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "core/function_ref.h"
#include "core/thread_pool.h"

namespace shardloop::cpu {

/// The temporary memory that a kernel needs while it runs. Both parts are aligned to
/// `kAlignment`, and neither keeps its contents between runs.
struct ScratchSize {
  std::int64_t shared = 0;    ///< Bytes that all of the kernel's tasks see.
  std::int64_t per_task = 0;  ///< Bytes that a task has to itself.

  /// Grows to serve `other` too.
  void cover(ScratchSize other) {
    shared = std::max(shared, other.shared);
    per_task = std::max(per_task, other.per_task);
  }
};

/// The threads and scratch memory lent to one run of a kernel.
class Workers {
 public:
  using Task = FunctionRef<void(std::int64_t task, std::byte* scratch)>;

  /// `memory` holds `bytes_per_worker(size)` for each of the pool's threads. With no pool, all
  /// tasks run on the caller.
  Workers(ThreadPool* pool, std::byte* memory, ScratchSize size);

  static std::int64_t bytes_per_worker(ScratchSize size);

  int size() const { return pool_ != nullptr ? pool_->size() : 1; }
  std::byte* shared_scratch() const { return memory_; }

  /// Runs tasks 0 to `count - 1` and waits for them. A single task stays on the caller. Tasks
  /// must not wait for each other, since one thread may run them all.
  void run(std::int64_t count, Task task) const;

  /// Runs `task(begin, end, scratch)` over pieces of [0, count) that start at multiples of
  /// `grain`, the least that is worth handing to another thread.
  void split(std::int64_t count, std::int64_t grain,
             FunctionRef<void(std::int64_t, std::int64_t, std::byte*)> task) const;

  /// One thread's part, for a task that runs whole kernels by itself.
  Workers only(int worker) const;

 private:
  ThreadPool* pool_;
  std::byte* memory_;
  ScratchSize size_;
};

}  // namespace shardloop::cpu
