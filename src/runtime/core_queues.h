#pragma once

#include <cstdint>
#include <deque>
#include <exception>
#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "ir/primitives.h"
#include "runtime/monitor.h"

namespace shardloop::runtime {

/// The infeed and outfeed of each of a session's cores. Items are copied in and out, and their
/// memory used again.
class CoreQueues {
 public:
  using Item = std::vector<Tensor>;
  /// Called, with no lock held, before a wait.
  using BeforeWait = FunctionRef<void()>;

  CoreQueues(Monitor& monitor, int cores, std::int64_t capacity_bytes)
      : monitor_(&monitor), cores_(cores), capacity_bytes_(capacity_bytes) {}

  int cores() const { return cores_; }

  void wait_for_room(ir::Queue which, std::int64_t core, const Patience& patience,
                     BeforeWait before_wait);
  /// Never waits.
  void enqueue(ir::Queue which, std::int64_t core, const Item& item);
  Item dequeue(ir::Queue which, std::int64_t core, const Patience& patience,
               BeforeWait before_wait);
  /// Takes back an item that `dequeue` gave.
  void recycle(ir::Queue which, std::int64_t core, Item item);

  /// Without waiting, shows the items that dequeuing from the infeeds of `cores` in turn would
  /// give, if all are there. `take_seen` then removes them, unless an infeed has lost an item since
  /// the `mark` that this gives; what was seen is then not to be trusted.
  std::optional<std::int64_t> peek(const Dims& cores, std::vector<Item>& items);
  bool take_seen(const Dims& cores, std::int64_t mark);

  /// Makes every use that cannot be served from what the queues hold throw the first such error.
  void close(const std::exception_ptr& error);
  void reset();

 private:
  struct Queue {
    std::deque<Item> items;
    std::int64_t bytes = 0;
    std::vector<Item> spare;
  };

  Queue& queue(ir::Queue which, std::int64_t core);
  void wait(Lock& lock, const Patience& patience, BeforeWait before_wait,
            FunctionRef<bool()> ready);

  Monitor* monitor_;
  int cores_;
  std::int64_t capacity_bytes_;
  // Guarded by the monitor.
  std::map<std::pair<ir::Queue, std::int64_t>, Queue> queues_;
  std::int64_t infeed_removals_ = 0;
  std::exception_ptr error_;
  /// Counts failures, so that a wait ends even if the queues are reset before it wakes.
  std::int64_t failures_ = 0;
  std::exception_ptr last_error_;
};

}  // namespace shardloop::runtime
