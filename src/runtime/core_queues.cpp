#include "runtime/core_queues.h"

#include <algorithm>

#include "core/errors.h"
#include "core/tensors.h"

namespace shardloop::runtime {
namespace {

std::int64_t bytes_of(const CoreQueues::Item& item) {
  // With its bookkeeping, so that a queue of tiny items is bounded too.
  constexpr std::int64_t kOverhead = 256;
  std::int64_t bytes = kOverhead;
  for (const Tensor& tensor : item) {
    bytes += tensor.size() * static_cast<std::int64_t>(size_of(tensor.dtype()));
    if (tensor.dtype() != DType::kString) continue;
    for (const std::string& text : tensor.data<std::string>()) bytes += std::ssize(text);
  }
  return bytes;
}

void copy_item(CoreQueues::Item& to, const CoreQueues::Item& from) {
  to.resize(from.size());
  for (std::size_t i = 0; i < from.size(); ++i) {
    if (!to[i].has_value() || to[i].dtype() != from[i].dtype() ||
        to[i].shape() != from[i].shape()) {
      to[i] = uninitialized_tensor(from[i].dtype(), from[i].shape());
    }
    copy_elements(from[i].dtype(), to[i].bytes(), from[i].bytes(), from[i].size());
  }
}

}  // namespace

CoreQueues::Queue& CoreQueues::queue(ir::Queue which, std::int64_t core) {
  ensure(core < cores_, "lowering has checked the core");
  return queues_[{which, core}];
}

void CoreQueues::wait(Lock& lock, const Patience& patience, BeforeWait before_wait,
                      FunctionRef<bool()> ready) {
  if (error_) std::rethrow_exception(error_);
  const std::int64_t failures = failures_;
  lock.unlock();
  before_wait();
  lock.lock();
  patience.wait(lock, [&] { return ready() || failures_ != failures; });
  if (failures_ != failures && !(error_ && ready())) std::rethrow_exception(last_error_);
}

void CoreQueues::wait_for_room(ir::Queue which, std::int64_t core, const Patience& patience,
                               BeforeWait before_wait) {
  Lock lock = monitor_->lock();
  const Queue& target = queue(which, core);
  const auto has_room = [&] { return target.items.empty() || target.bytes < capacity_bytes_; };
  if (!has_room()) wait(lock, patience, before_wait, has_room);
}

void CoreQueues::enqueue(ir::Queue which, std::int64_t core, const Item& item) {
  Lock lock = monitor_->lock();
  Queue& target = queue(which, core);
  Item copy;
  if (!target.spare.empty()) {
    copy = std::move(target.spare.back());
    target.spare.pop_back();
  }
  lock.unlock();
  copy_item(copy, item);
  const std::int64_t bytes = bytes_of(copy);
  lock.lock();
  if (error_) std::rethrow_exception(error_);
  target.bytes += bytes;
  target.items.push_back(std::move(copy));
  monitor_->notify();
}

CoreQueues::Item CoreQueues::dequeue(ir::Queue which, std::int64_t core, const Patience& patience,
                                     BeforeWait before_wait) {
  Lock lock = monitor_->lock();
  Queue& source = queue(which, core);
  const auto has_item = [&] { return !source.items.empty(); };
  if (!has_item()) wait(lock, patience, before_wait, has_item);
  Item item = std::move(source.items.front());
  source.items.pop_front();
  source.bytes -= bytes_of(item);
  if (which == ir::Queue::kInfeed) ++infeed_removals_;
  monitor_->notify();
  return item;
}

void CoreQueues::recycle(ir::Queue which, std::int64_t core, Item item) {
  const Lock lock = monitor_->lock();
  queue(which, core).spare.push_back(std::move(item));
}

std::optional<std::int64_t> CoreQueues::peek(const Dims& cores, std::vector<Item>& items) {
  const Lock lock = monitor_->lock();
  std::map<std::int64_t, std::size_t> seen;
  for (const std::int64_t core : cores) {
    const std::deque<Item>& waiting = queue(ir::Queue::kInfeed, core).items;
    const std::size_t next = seen[core]++;
    if (next >= waiting.size()) return std::nullopt;
    items.push_back(waiting[next]);
  }
  return infeed_removals_;
}

bool CoreQueues::take_seen(const Dims& cores, std::int64_t mark) {
  const Lock lock = monitor_->lock();
  if (mark != infeed_removals_) return false;
  for (const std::int64_t core : cores) {
    Queue& source = queue(ir::Queue::kInfeed, core);
    source.bytes -= bytes_of(source.items.front());
    source.spare.push_back(std::move(source.items.front()));
    source.items.pop_front();
  }
  ++infeed_removals_;
  monitor_->notify();
  return true;
}

void CoreQueues::close(const std::exception_ptr& error) {
  const Lock lock = monitor_->lock();
  if (error_) return;
  error_ = last_error_ = error;
  ++failures_;
  monitor_->notify();
}

void CoreQueues::reset() {
  const Lock lock = monitor_->lock();
  for (auto& [key, queue] : queues_) queue = {};
  ++infeed_removals_;
  error_ = nullptr;
  monitor_->notify();
}

}  // namespace shardloop::runtime
