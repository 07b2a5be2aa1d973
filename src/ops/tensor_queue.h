#pragma once

#include <condition_variable>
#include <cstdint>
#include <deque>
#include <mutex>
#include <optional>
#include <random>
#include <string>
#include <vector>

#include "core/function_ref.h"
#include "graph/resources.h"
#include "shardloop/tensor.h"

namespace shardloop::ops {

/// A bounded queue of tuples between the runs of a session, in order or shuffled. Thread-safe.
class TensorQueue final : public graph::Resource {
 public:
  using Element = std::vector<Tensor>;

  struct Layout {
    std::vector<DType> types;
    std::vector<Shape> shapes;  ///< One for each type.
    std::int64_t capacity = 0;
    /// For one that shuffles: how many elements it holds back until it is closed.
    std::optional<std::int64_t> reserve;

    bool operator==(const Layout& other) const = default;
  };

  /// The queue that `handle` names. Throws if no op has made it.
  static std::shared_ptr<TensorQueue> of(graph::RunState& run, const Tensor& handle);

  /// The first call settles the layout, and later ones must agree.
  void configure(const std::string& name, const Layout& layout, std::uint64_t seed);
  const Layout& layout() const { return layout_; }

  /// Waits for room for each in turn. Throws CancelledError if the queue is closed.
  void enqueue(std::vector<Element> elements, graph::RunState& run);
  /// Waits for `most` elements, or for the end. With fewer than `least` it takes none, and throws
  /// OutOfRangeError.
  std::vector<Element> dequeue(std::int64_t least, std::int64_t most, graph::RunState& run);
  /// Enqueues that are waiting go on, unless it `cancels` them.
  void close(bool cancels);

  std::int64_t size();
  bool is_closed();

 private:
  using Lock = std::unique_lock<std::mutex>;

  void wait(Lock& lock, graph::RunState& run, FunctionRef<bool()> ready);
  bool has_ended() const { return cancelled_ || (closed_ && enqueuers_ == 0); }
  void take(Lock& lock, std::int64_t most, graph::RunState& run, std::vector<Element>& taken);

  std::mutex mutex_;
  std::condition_variable changed_;
  std::string name_;
  Layout layout_;
  std::optional<std::mt19937_64> random_;
  std::deque<Element> elements_;
  int enqueuers_ = 0;
  // One call at each end has the turn, which keeps its elements together.
  bool filling_ = false;
  bool draining_ = false;
  bool closed_ = false;
  bool cancelled_ = false;
};

}  // namespace shardloop::ops
