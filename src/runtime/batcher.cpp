#include "runtime/batcher.h"

#include <algorithm>
#include <bit>
#include <condition_variable>
#include <exception>
#include <functional>
#include <span>
#include <utility>

#include "core/errors.h"
#include "core/shapes.h"
#include "core/tensors.h"

namespace shardloop::runtime {
namespace {

constexpr std::chrono::milliseconds kBatcherPollPeriod{100};

bool rows_are_alike(const Tensor& a, const Tensor& b) {
  return a.dtype() == b.dtype() && std::ranges::equal(std::span(a.shape().dims()).subspan(1),
                                                      std::span(b.shape().dims()).subspan(1));
}

/// The rows of `parts`, then copies of the first until there are `rows`.
Tensor merge_rows(const std::vector<Tensor>& parts, std::int64_t rows) {
  const Tensor& first = parts.front();
  if (first.shape()[0] == rows) return first;
  Dims dims = first.shape().dims();
  dims[0] = rows;
  Tensor merged = uninitialized_tensor(first.dtype(), dims);
  std::int64_t filled = 0;
  const auto append = [&](const Tensor& part, std::int64_t count) {
    copy_elements(first.dtype(), merged.bytes() + filled * size_of(first.dtype()), part.bytes(),
                  count);
    filled += count;
  };
  for (const Tensor& part : parts) append(part, part.size());
  while (filled < merged.size()) append(first, merged.size() / rows);
  return merged;
}

}  // namespace

struct Batcher::Call {
  std::vector<Tensor> inputs;
  /// Zero if it is to be run just as it is.
  std::int64_t rows = 0;
  /// Its batch failed, and it is to run again with no others.
  bool retry = false;
  /// With neither, once its batch is done, it is to be retried.
  bool answered = false;
  std::exception_ptr error;
  std::vector<Tensor> outputs;
  std::condition_variable woken;

  bool shares() const { return rows > 0 && !retry; }
};

struct Batcher::Batch {
  std::vector<std::shared_ptr<Call>> calls;
  std::int64_t rows = 0;
  /// When it stops waiting for more calls.
  Clock::time_point due;
  bool started = false;
  bool done = false;
};

void check_batcher_options(const BatcherOptions& options) {
  constexpr std::int64_t kLargest = std::int64_t{1} << 30U;
  if (options.max_batch_size < 1 || options.max_batch_size > kLargest) {
    invalid("max_batch_size must be from 1 to {}, not {}", kLargest, options.max_batch_size);
  }
  if (options.timeout.count() < 0 || options.timeout > std::chrono::hours(24)) {
    invalid("a batch's time-out must be from 0 to a day, not {} microseconds",
            options.timeout.count());
  }
  if (options.max_enqueued_batches < 1) {
    invalid("max_enqueued_batches must be positive, not {}", options.max_enqueued_batches);
  }
  if (options.threads < 1) invalid("there must be a batch thread, not {}", options.threads);
  const Dims& sizes = options.allowed_batch_sizes;
  if (!sizes.empty() && (sizes.front() < 1 || sizes.back() != options.max_batch_size ||
                         std::ranges::adjacent_find(sizes, std::greater_equal()) != sizes.end())) {
    invalid("allowed_batch_sizes must be positive and ascend to max_batch_size ({}), but are {}",
            options.max_batch_size, to_string(sizes));
  }
}

Batcher::Batcher(BatcherOptions options) : options_(std::move(options)) {
  check_batcher_options(options_);
}

bool Batcher::have_rows(const std::vector<Tensor>& inputs) {
  return !inputs.empty() && std::ranges::all_of(inputs, [&](const Tensor& input) {
    return input.shape().rank() > 0 && input.shape()[0] == inputs.front().shape()[0];
  });
}

std::vector<Tensor> Batcher::call(const std::vector<Tensor>& inputs, Work work) {
  return call(inputs, work, [] {});
}

std::vector<Tensor> Batcher::call(const std::vector<Tensor>& inputs, Work work,
                                  FunctionRef<void()> poll) {
  if (!have_rows(inputs)) invalid("batching needs inputs whose first axes are of one size");
  const auto mine = std::make_shared<Call>();
  mine->inputs = inputs;
  mine->rows = inputs.front().shape()[0];
  return complete(mine, work, poll);
}

std::vector<Tensor> Batcher::call_alone(const std::vector<Tensor>& inputs, Work work,
                                        FunctionRef<void()> poll) {
  const auto mine = std::make_shared<Call>();
  mine->inputs = inputs;
  return complete(mine, work, poll);
}

std::vector<Tensor> Batcher::complete(const std::shared_ptr<Call>& call, Work work,
                                      FunctionRef<void()> poll) {
  take_part(call, work, poll);
  if (!call->answered && !call->error) {
    call->retry = true;
    take_part(call, work, poll);
  }
  if (call->error) std::rethrow_exception(std::exchange(call->error, nullptr));
  return std::move(call->outputs);
}

std::int64_t Batcher::padded_size(std::int64_t rows) const {
  const std::int64_t most = options_.max_batch_size;
  if (rows > most) return round_up(rows, most);
  const Dims& sizes = options_.allowed_batch_sizes;
  if (!sizes.empty()) return *std::ranges::lower_bound(sizes, rows);
  return std::min<std::int64_t>(most, std::bit_ceil(static_cast<std::uint64_t>(rows)));
}

void Batcher::take_part(const std::shared_ptr<Call>& call, Work work, FunctionRef<void()> poll) {
  std::unique_lock lock(mutex_);
  const std::shared_ptr<Batch> batch = join(call);
  Clock::time_point next_poll = Clock::now() + kBatcherPollPeriod;
  while (!batch->done) {
    // Read before `next_batch` reads it, so that a batch that falls due between is not slept on.
    const Clock::time_point now = Clock::now();
    const bool leads = !batch->started && batch->calls.front() == call;
    if (leads && next_batch() == batch.get()) {
      batch->started = true;
      waiting_.remove(batch);
      ++running_;
      wake_next();
      lock.unlock();
      run(*batch, work);
      lock.lock();
      --running_;
      batch->done = true;
      wake_next();
      lock.unlock();
      for (const auto& other : batch->calls) other->woken.notify_one();
      return;
    }
    if (now < next_poll) {
      const bool filling = leads && now < batch->due;
      call->woken.wait_until(lock, filling ? std::min(batch->due, next_poll) : next_poll);
      continue;
    }
    next_poll = now + kBatcherPollPeriod;
    lock.unlock();
    try {
      poll();
    } catch (...) {
      lock.lock();
      leave(batch, call);
      throw;
    }
    lock.lock();
  }
}

void Batcher::run(Batch& batch, Work work) const {
  Call& first = *batch.calls.front();
  const bool alone = batch.calls.size() == 1;
  try {
    if (batch.rows == 0) {
      first.outputs = work(first.inputs);
      first.answered = true;
      return;
    }
    const std::int64_t rows = padded_size(batch.rows);
    std::vector<Tensor> inputs;
    for (std::size_t i = 0; i < first.inputs.size(); ++i) {
      std::vector<Tensor> parts;
      parts.reserve(batch.calls.size());
      for (const auto& call : batch.calls) parts.push_back(call->inputs[i]);
      inputs.push_back(merge_rows(parts, rows));
    }
    std::vector<Tensor> outputs = work(inputs);
    if (have_rows(outputs) && outputs.front().shape()[0] == rows) {
      std::int64_t begin = 0;
      for (const auto& call : batch.calls) {
        call->outputs.clear();
        for (const Tensor& output : outputs) {
          call->outputs.push_back(output.rows(begin, begin + call->rows));
        }
        call->answered = true;
        begin += call->rows;
      }
    } else if (alone) {
      first.outputs = rows == first.rows ? std::move(outputs) : work(first.inputs);
      first.answered = true;
    }
  } catch (...) {
    if (alone) first.error = std::current_exception();
  }
}

std::shared_ptr<Batcher::Batch> Batcher::join(const std::shared_ptr<Call>& call) {
  const auto found = std::ranges::find_if(waiting_, [&](const std::shared_ptr<Batch>& batch) {
    const Call& first = *batch->calls.front();
    return call->shares() && first.shares() &&
           batch->rows + call->rows <= options_.max_batch_size &&
           std::ranges::equal(first.inputs, call->inputs, rows_are_alike);
  });
  std::shared_ptr<Batch> batch = found == waiting_.end() ? nullptr : *found;
  if (!batch) {
    // A call that is retried was admitted before, so it is not refused and goes first.
    if (!call->retry && std::cmp_greater_equal(waiting_.size(), options_.max_enqueued_batches)) {
      fail(ErrorCode::kUnavailable, "the queue is full: {} batches are waiting", waiting_.size());
    }
    batch = std::make_shared<Batch>();
    batch->due = call->shares() ? Clock::now() + options_.timeout : Clock::now();
    waiting_.insert(call->retry ? waiting_.begin() : waiting_.end(), batch);
  }
  batch->calls.push_back(call);
  batch->rows += call->rows;
  if (batch->rows >= options_.max_batch_size) {
    batch->due = std::min(batch->due, Clock::now());
    wake_next();
  }
  return batch;
}

void Batcher::leave(const std::shared_ptr<Batch>& batch, const std::shared_ptr<Call>& call) {
  if (batch->started) return;
  std::erase(batch->calls, call);
  batch->rows -= call->rows;
  if (batch->calls.empty()) {
    waiting_.remove(batch);
  } else {
    batch->calls.front()->woken.notify_one();
  }
  wake_next();
}

Batcher::Batch* Batcher::next_batch() const {
  if (running_ >= options_.threads) return nullptr;
  const Clock::time_point now = Clock::now();
  for (const auto& batch : waiting_) {
    if (batch->due <= now) return batch.get();
  }
  return nullptr;
}

void Batcher::wake_next() const {
  if (Batch* batch = next_batch()) batch->calls.front()->woken.notify_one();
}

}  // namespace shardloop::runtime
