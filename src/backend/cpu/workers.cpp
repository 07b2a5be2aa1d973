#include "backend/cpu/workers.h"

#include <algorithm>
#include <vector>

#include "core/recorder.h"
#include "core/shapes.h"

namespace shardloop::cpu {
namespace {

// Tells a profile when each of the other threads helped.
void run_with_timed_help(ThreadPool& pool, std::int64_t count, ThreadPool::Task task) {
  std::vector<recorder::Stretch> stretches(pool.size());
  pool.run(count, [&](std::int64_t i, int worker) {
    recorder::Stretch& own = stretches[worker];
    if (worker > 0 && own.begin == 0) own = {recorder::now(), 0, recorder::own_track()};
    task(i, worker);
    if (worker > 0) own.end = recorder::now();
  });
  for (const recorder::Stretch& stretch : stretches) {
    if (stretch.end != 0) recorder::Span::add_help(stretch);
  }
}

}  // namespace

Workers::Workers(ThreadPool* pool, std::byte* memory, ScratchSize size)
    : pool_(pool), memory_(memory), size_(size) {}

std::int64_t Workers::bytes_per_worker(ScratchSize size) {
  return round_up(size.shared, kAlignment) + round_up(size.per_task, kAlignment);
}

void Workers::run(std::int64_t count, Task task) const {
  std::byte* first = memory_ + round_up(size_.shared, kAlignment);
  if (pool_ == nullptr || count == 1) {
    for (std::int64_t i = 0; i < count; ++i) task(i, first);
    return;
  }
  const std::int64_t stride = bytes_per_worker(size_);
  const auto on_worker = [&](std::int64_t i, int worker) { task(i, first + worker * stride); };
  if (recorder::current() != 0) {
    run_with_timed_help(*pool_, count, on_worker);
  } else {
    pool_->run(count, on_worker);
  }
}

void Workers::split(std::int64_t count, std::int64_t grain,
                    FunctionRef<void(std::int64_t, std::int64_t, std::byte*)> task) const {
  // A few pieces a thread let the others make up for one that is delayed.
  constexpr std::int64_t kPiecesPerThread = 4;
  const std::int64_t grains = ceil_div(count, grain);
  const std::int64_t pieces = std::min(grains, size() == 1 ? 1 : size() * kPiecesPerThread);
  run(pieces, [&](std::int64_t piece, std::byte* scratch) {
    task(grains * piece / pieces * grain, std::min(count, grains * (piece + 1) / pieces * grain),
         scratch);
  });
}

Workers Workers::only(int worker) const {
  return {nullptr, memory_ + worker * bytes_per_worker(size_), size_};
}

}  // namespace shardloop::cpu
