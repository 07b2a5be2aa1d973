#pragma once

#include <chrono>
#include <cstdint>
#include <list>
#include <memory>
#include <mutex>
#include <vector>

#include "core/function_ref.h"
#include "shardloop/tensor.h"

namespace shardloop::runtime {

struct BatcherOptions {
  /// The most rows that calls are merged into. A larger call runs alone, padded to a multiple.
  std::int64_t max_batch_size = 64;
  /// How long a batch waits for more calls. It goes on filling while it waits for its turn.
  std::chrono::microseconds timeout{1000};
  /// A batch is padded to the next of these, with copies of its first row, so that few shapes are
  /// compiled. They ascend to `max_batch_size`. By default they are the powers of two.
  Dims allowed_batch_sizes;
  /// The most batches that may wait.
  std::int64_t max_enqueued_batches = 100;
  /// The most batches that run at once.
  int threads = 1;
};

/// Throws InvalidArgumentError, naming the option, unless a Batcher could use them.
void check_batcher_options(const BatcherOptions& options);

/// Merges concurrent calls of one function that treats each row of its inputs separately.
///
/// Thread-safe. It has no threads of its own: a batch runs on the thread of its first caller, with
/// that caller's `work`. The destructor needs all calls to have returned.
class Batcher {
 public:
  using Work = FunctionRef<std::vector<Tensor>(const std::vector<Tensor>& inputs)>;

  explicit Batcher(BatcherOptions options);

  /// Whether there are inputs, and all have a first axis of one size.
  static bool have_rows(const std::vector<Tensor>& inputs);

  /// What `work(inputs)` gives, perhaps as read-only rows of a larger result. Calls are merged only
  /// if their inputs agree in type and in all sizes but the first. If a batch fails, or its outputs
  /// lack a row for each row of input, each of its calls is run again by itself, so a caller sees
  /// no error but its own. `poll` is called now and then while waiting, and may throw to give up.
  ///
  /// Throws InvalidArgumentError unless `have_rows(inputs)`, and UnavailableError at once if the
  /// queue is full.
  std::vector<Tensor> call(const std::vector<Tensor>& inputs, Work work, FunctionRef<void()> poll);
  std::vector<Tensor> call(const std::vector<Tensor>& inputs, Work work);
  /// Takes its turn in the same queue, but is neither merged nor padded, so any inputs will do.
  std::vector<Tensor> call_alone(const std::vector<Tensor>& inputs, Work work,
                                 FunctionRef<void()> poll);

 private:
  struct Call;
  struct Batch;
  using Clock = std::chrono::steady_clock;

  std::int64_t padded_size(std::int64_t rows) const;
  std::vector<Tensor> complete(const std::shared_ptr<Call>& call, Work work,
                               FunctionRef<void()> poll);
  void take_part(const std::shared_ptr<Call>& call, Work work, FunctionRef<void()> poll);
  void run(Batch& batch, Work work) const;
  // These four need the lock.
  std::shared_ptr<Batch> join(const std::shared_ptr<Call>& call);
  void leave(const std::shared_ptr<Batch>& batch, const std::shared_ptr<Call>& call);
  Batch* next_batch() const;
  void wake_next() const;

  BatcherOptions options_;
  std::mutex mutex_;
  std::list<std::shared_ptr<Batch>> waiting_;
  int running_ = 0;
};

}  // namespace shardloop::runtime
