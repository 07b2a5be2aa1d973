#pragma once

// Streams that work ahead of their reader, on threads of their own. Those are not the pool's, since
// they block, and may run the user's code.

#include <chrono>
#include <cstdint>
#include <memory>
#include <vector>

#include "data/stage.h"

namespace shardloop::data {

inline constexpr std::int64_t kMaxThreads = 256;
/// How often a thread that waits looks whether it should give up.
inline constexpr std::chrono::milliseconds kPollInterval{10};

/// The CPUs that the process had when this was first asked.
std::int64_t cpu_count();

/// One element in the making.
struct Task {
  std::vector<Item> inputs;
  std::int64_t index = 0;  ///< Of the first input.
  /// What has been made of the first inputs, for work that is tried again.
  std::vector<Item> done;
  Item item;
  /// Set if the stream ends here instead.
  bool ends = false;
};

/// Makes elements in two steps, of which the second may overlap. Each can be tried again after
/// `patience` has ended it.
class Supply {
 public:
  Supply() = default;
  virtual ~Supply() = default;
  Supply(const Supply&) = delete;
  Supply& operator=(const Supply&) = delete;

  /// Like `Stream::next`: for one thread at a time.
  virtual bool take(Task& task, const Patience& patience) = 0;
  /// No two calls at once have the same `thread`, which is below the number planned.
  virtual void work(Task& /*task*/, std::int64_t /*thread*/, const Patience& /*patience*/) {}
};

struct Plan {
  /// With none, the reader does the work.
  std::int64_t threads = 1;
  /// The most elements begun and not yet read. With 0, one is begun only when it is asked for.
  /// With `kAutotune`, it follows from their size.
  std::int64_t capacity = 0;
  bool ordered = true;
  /// Whether the reader does the work until that proves slow enough to be worth handing over.
  bool if_slow = false;
};

StreamPtr supplied(std::unique_ptr<Supply> supply, const Plan& plan, const Scope& scope);
/// Reads `input` on one thread, up to `capacity` elements ahead.
StreamPtr read_ahead(StreamPtr input, std::int64_t capacity, const Scope& scope);

/// Notices when work takes much longer than handing it to another thread would.
class Pace {
 public:
  using Clock = std::chrono::steady_clock;
  /// Notes one piece of work, which ends now.
  void note(Clock::time_point start);
  bool is_slow() const;

 private:
  Clock::duration spent_{};
  int count_ = 0;
  int slow_spells_ = 0;
};

/// Stops the threads of every iterator, and waits briefly for them: for a process that is exiting.
void stop_all_threads();

}  // namespace shardloop::data
