#include "ops/tensor_queue.h"

#include <chrono>
#include <iterator>
#include <utility>

#include "core/errors.h"

namespace shardloop::ops {
namespace {

template <class Action>
class AtScopeEnd {
 public:
  explicit AtScopeEnd(Action action) : action_(std::move(action)) {}
  ~AtScopeEnd() { action_(); }
  AtScopeEnd(const AtScopeEnd&) = delete;
  AtScopeEnd& operator=(const AtScopeEnd&) = delete;

 private:
  Action action_;
};

}  // namespace

std::shared_ptr<TensorQueue> TensorQueue::of(graph::RunState& run, const Tensor& handle) {
  const auto name = handle.item<std::string>();
  auto queue = run.resources().get<TensorQueue>(name);
  const Lock lock(queue->mutex_);
  if (queue->name_.empty()) fail(ErrorCode::kNotFound, "there is no queue '{}'", name);
  return queue;
}

void TensorQueue::configure(const std::string& name, const Layout& layout, std::uint64_t seed) {
  const Lock lock(mutex_);
  if (name_.empty()) {
    name_ = name;
    layout_ = layout;
    if (layout.reserve) random_.emplace(seed);
  } else if (layout != layout_) {
    invalid("queue '{}' is shared, but already has another kind, capacity, type or shape", name);
  }
}

void TensorQueue::wait(Lock& lock, graph::RunState& run, FunctionRef<bool()> ready) {
  if (ready()) return;
  // What this call has done so far may be what another is waiting for.
  changed_.notify_all();
  while (!changed_.wait_for(lock, std::chrono::milliseconds(20), ready)) run.poll();
}

void TensorQueue::enqueue(std::vector<Element> elements, graph::RunState& run) {
  Lock lock(mutex_);
  const auto refuse_if = [&](bool refused) {
    if (refused) fail(ErrorCode::kCancelled, "queue '{}' is closed", name_);
  };
  refuse_if(closed_);
  ++enqueuers_;
  bool has_turn = false;
  const AtScopeEnd leave([&] {
    --enqueuers_;
    if (has_turn) filling_ = false;
    changed_.notify_all();
  });
  wait(lock, run, [&] { return cancelled_ || !filling_; });
  refuse_if(cancelled_);
  has_turn = filling_ = true;
  for (Element& element : elements) {
    wait(lock, run, [&] { return cancelled_ || std::ssize(elements_) < layout_.capacity; });
    refuse_if(cancelled_);
    elements_.push_back(std::move(element));
  }
}

void TensorQueue::take(Lock& lock, std::int64_t most, graph::RunState& run,
                       std::vector<Element>& taken) {
  // One at a time, since `most` may exceed the capacity.
  while (std::ssize(taken) < most) {
    wait(lock, run,
         [&] { return has_ended() || std::ssize(elements_) > layout_.reserve.value_or(0); });
    if (elements_.empty()) return;
    if (random_) std::swap(elements_.front(), elements_[(*random_)() % elements_.size()]);
    taken.push_back(std::move(elements_.front()));
    elements_.pop_front();
  }
}

std::vector<TensorQueue::Element> TensorQueue::dequeue(std::int64_t least, std::int64_t most,
                                                       graph::RunState& run) {
  Lock lock(mutex_);
  wait(lock, run, [&] { return !draining_; });
  draining_ = true;
  std::vector<Element> taken;
  // A call that fails gives back what it took.
  const AtScopeEnd leave([&] {
    elements_.insert(elements_.begin(), std::make_move_iterator(taken.begin()),
                     std::make_move_iterator(taken.end()));
    draining_ = false;
    changed_.notify_all();
  });
  take(lock, most, run, taken);
  if (std::ssize(taken) < least) {
    fail(ErrorCode::kOutOfRange,
         "queue '{}' is closed and has insufficient elements (requested {}, current size {})",
         name_, most, taken.size());
  }
  return std::exchange(taken, {});
}

void TensorQueue::close(bool cancels) {
  const Lock lock(mutex_);
  closed_ = true;
  cancelled_ = cancelled_ || cancels;
  changed_.notify_all();
}

std::int64_t TensorQueue::size() {
  const Lock lock(mutex_);
  return std::ssize(elements_);
}

bool TensorQueue::is_closed() {
  const Lock lock(mutex_);
  return closed_;
}

}  // namespace shardloop::ops
