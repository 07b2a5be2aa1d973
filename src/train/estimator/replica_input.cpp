#include "train/estimator/replica_input.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "core/pause.h"
#include "core/shapes.h"
#include "core/tensors.h"
#include "graph/type_error.h"
#include "runtime/host_tensors.h"
#include "runtime/infeed.h"
#include "shardloop/ops.h"
#include "shardloop/partition.h"
#include "train/estimator/tables.h"

namespace shardloop::train {
namespace {

// What may wait in a core's queue: steps enough that the feeder seldom needs waking.
constexpr std::int64_t kMostStepsAhead = 32;
constexpr std::int64_t kMostBytesAhead = std::int64_t{4} << 20;

void check_pipeline_kind(const ShardPlan& plan, const Pipeline& pipeline) {
  const bool dataset = static_cast<bool>(pipeline.initializer);
  if (pipeline.batch.empty()) invalid("the input of replicas needs at least one tensor");
  if (plan.input == InputMode::kPerShard && dataset) {
    graph::mistyped("with PER_SHARD_V1 input, `input_fn` must return tensors, not a `Dataset`");
  }
  if (plan.input == InputMode::kPerHostV2 && !dataset) {
    graph::mistyped("`input_fn` must return a `Dataset` for PER_HOST_V2 input");
  }
  if (plan.mode != Mode::kPredict) return;
  if (!dataset) graph::mistyped("For mode PREDICT, `input_fn` must return `Dataset` on replicas");
  if (plan.input == InputMode::kPerHost && !pipeline.batch_axes.empty()) {
    graph::mistyped("For mode PREDICT, batch_axis is not supported");
  }
}

// The types and shapes of a batch, once it is padded.
std::vector<TensorSpec> specs_of_batch(const ShardPlan& plan, const Pipeline& pipeline) {
  std::vector<TensorSpec> specs;
  for (const Value& value : pipeline.batch) {
    Shape shape = value.shape();
    if (plan.mode == Mode::kPredict && shape.has_rank()) {
      if (shape.rank() == 0) invalid("prediction needs batches, but {} is a scalar", value.name());
      shape = with_size(shape, 0, *plan.input_batch);
    }
    if (!shape.is_static()) {
      invalid(
          "The {} that replicas get from input_fn must have static shape, but {} has shape {}; "
          "batch with drop_remainder=True, or use set_shape",
          specs.size() < pipeline.first_label ? "features" : "labels", value.name(), value.shape());
    }
    specs.push_back({value.dtype(), shape});
  }
  return specs;
}

void check_input_partition(const Dims& ways, const Shape& shape, int cores) {
  if (std::ranges::any_of(ways, [](std::int64_t count) { return count < 1; })) {
    invalid("All input partition dims must be >= 1. They are {}", to_string(ways));
  }
  // In doubles, which cannot overflow.
  if (std::accumulate(ways.begin(), ways.end(), 1.0, std::multiplies<>()) != cores) {
    invalid(
        "The product of each input partition dim should equal to num_cores_per_replica, {}, but "
        "they are {}",
        cores, to_string(ways));
  }
  if (std::ssize(ways) == shape.rank()) return;
  invalid("Input partition dims must have the same rank as their input, but {} are for shape {}",
          to_string(ways), shape);
}

Tensor padded_like(const Tensor& batch, const Value& slot) {
  if (batch.shape() == slot.shape()) return batch;
  Tensor padded(slot.dtype(), slot.shape());
  copy_elements(batch.dtype(), padded.bytes(), batch.bytes(), batch.size());
  return padded;
}

// The number of rows in a batch that is to be padded to fit `slots`.
std::int64_t rows_to_pad(const std::vector<Tensor>& batch, const std::vector<Value>& slots) {
  const std::int64_t rows = batch[0].shape()[0];
  if (rows > slots[0].shape()[0]) {
    invalid("input_fn was asked for batches of {} rows, but gave one of {}", slots[0].shape()[0],
            rows);
  }
  for (std::size_t i = 0; i < batch.size(); ++i) {
    const Shape wanted = with_size(slots[i].shape(), 0, rows);
    if (batch[i].shape() == wanted) continue;
    invalid("tensor {} of a batch has shape {}, rather than {}", i, batch[i].shape(), wanted);
  }
  return rows;
}

}  // namespace

ReplicaInput::ReplicaInput(Graph graph, const ShardPlan& plan,
                           const std::vector<Pipeline>& pipelines)
    : graph_(std::move(graph)), plan_(plan), partitions_(pipelines[0].partitions) {
  check_pipeline_kind(plan, pipelines[0]);
  const std::vector<TensorSpec> batch = specs_of_batch(plan, pipelines[0]);
  const auto alike = [](const TensorSpec& a, const TensorSpec& b) {
    return a.dtype == b.dtype && a.shape == b.shape;
  };
  for (const Pipeline& pipeline : pipelines) {
    check_pipeline_kind(plan, pipeline);
    if (!std::ranges::equal(specs_of_batch(plan, pipeline), batch, alike)) {
      invalid("calls 0 and {} of input_fn give different types or shapes", sources_.size());
    }
    std::vector<Value> drawn = pipeline.batch;
    drawn.insert(drawn.end(), pipeline.bags.begin(), pipeline.bags.end());
    sources_.emplace_back(drawn);
  }
  add_enqueue(batch, plan.input == InputMode::kPerHost ? pipelines[0].batch_axes : Dims());

  if (partitions_.empty()) partitions_.resize(batch.size());
  if (partitions_.size() != batch.size()) {
    invalid("a batch has {} tensors, but there are partitions for {}", batch.size(),
            partitions_.size());
  }
  for (std::size_t i = 0; i < batch.size(); ++i) {
    Dims& ways = partitions_[i];
    if (std::ranges::count(ways, 1) == std::ssize(ways)) ways.clear();
    if (!ways.empty()) check_input_partition(ways, shard_specs_[i].shape, plan.cores_per_replica);
  }
}

void ReplicaInput::add_enqueue(const std::vector<TensorSpec>& batch, const Dims& axes) {
  const NameScope scope(graph_, "infeed");
  const int parts = plan_.broadcasts() ? 1 : plan_.replicas_per_batch();
  shard_specs_ = InfeedQueue(graph_, batch, {parts, axes}).shard_specs();
  std::vector<Operation> enqueues;
  const int per_call = plan_.replicas / plan_.calls;
  const int end = (plan_.first_own_call() + plan_.own_calls()) * per_call;
  for (int replica = plan_.first_own_call() * per_call; replica < end;) {
    std::vector<Value>& slots = slots_.emplace_back();
    std::vector<std::vector<Value>> shards(parts);
    for (std::size_t i = 0; i < batch.size(); ++i) {
      const Value& slot = slots.emplace_back(placeholder(graph_, batch[i].dtype, batch[i].shape));
      const std::vector<Value> pieces =
          parts == 1 ? std::vector{slot} : split(slot, parts, axes.empty() ? 0 : axes[i]);
      for (int part = 0; part < parts; ++part) shards[part].push_back(pieces[part]);
    }
    for (int i = 0; i < plan_.replicas_per_batch(); ++i, ++replica) {
      if (!plan_.is_own(replica)) continue;
      Attrs attrs = tuple_attrs(shard_specs_);
      attrs["device_ordinal"] = std::int64_t{plan_.queue_core(replica)};
      enqueues.push_back(add_op(graph_, "InfeedEnqueueTuple", shards[i % parts], attrs));
    }
  }
  enqueue_ = group(graph_, enqueues);
}

std::vector<Value> ReplicaInput::dequeue() const {
  std::vector<Value> values =
      add_op(graph_, "InfeedDequeueTuple", {}, tuple_attrs(shard_specs_)).outputs();
  for (std::size_t i = 0; i < values.size(); ++i) {
    if (!partitions_[i].empty()) values[i] = partition(values[i], partitions_[i]);
  }
  return values;
}

std::optional<std::vector<Tensor>> ReplicaInput::draw(Session& session, const Fetches& source,
                                                      const Round& round) const {
  if (!plan_.shares_input()) return draw_batch(session, source, round);
  // Whatever chance there is in the input, it is then one stream.
  std::optional batch = std::vector<Tensor>(source.list.size());
  if (plan_.host == 0) batch = draw_batch(session, source, round);
  const std::stop_token& stop = round.options.stop;
  if (on_any_host("sharing a batch", !batch, stop)) return std::nullopt;
  for (Tensor& tensor : *batch) {
    tensor = runtime::first_hosts_tensor(*Hosts::current(), tensor,
                                         [&] { check_stop(stop, "the input"); });
  }
  return batch;
}

// Drawing and enqueueing are separate runs, since the end of the input would close the queues.
bool ReplicaInput::send(Session& session, const Round& round) {
  const bool pads = plan_.mode == Mode::kPredict;
  Feeds feeds;
  std::vector<std::vector<Tensor>> bags;
  rows_.clear();
  std::size_t drawn = 0;
  for (; drawn < slots_.size(); ++drawn) {
    auto batch = draw(session, sources_[drawn / plan_.batches_per_call], round);
    if (!batch) break;
    const std::vector<Value>& slots = slots_[drawn];
    if (batch->size() > slots.size()) {
      bags.emplace_back(batch->begin() + std::ssize(slots), batch->end());
      batch->resize(slots.size());
    }
    if (pads) rows_.push_back(rows_to_pad(*batch, slots));
    for (std::size_t i = 0; i < slots.size(); ++i) {
      feeds.push_back({slots[i], pads ? padded_like((*batch)[i], slots[i]) : (*batch)[i]});
    }
  }
  if (drawn < (pads ? 1 : slots_.size())) {
    unused_batches_ += static_cast<int>(drawn);
    return false;
  }
  for (; drawn < slots_.size(); ++drawn) {
    for (const Value& slot : slots_[drawn]) {
      feeds.push_back({slot, Tensor(slot.dtype(), slot.shape())});
    }
  }
  session.run(enqueue_, feeds, round.options);
  if (!bags.empty()) send_bags(session, plan_, bags);
  return true;
}

std::int64_t ReplicaInput::bytes_per_core() const {
  std::int64_t bytes = 0;
  for (const TensorSpec& spec : shard_specs_) {
    bytes += spec.shape.elements() * static_cast<std::int64_t>(size_of(spec.dtype));
  }
  return bytes;
}

Tensor ReplicaInput::without_padding(const std::string& name, const Tensor& joined) const {
  const std::int64_t real = std::accumulate(rows_.begin(), rows_.end(), std::int64_t{0});
  if (real == *plan_.global_batch) return joined;
  if (joined.shape()[0] != *plan_.global_batch) {
    invalid(
        "the prediction '{}' has {} rows for a batch of {}, so those that come from the padding of "
        "a short batch cannot be told apart",
        name, joined.shape()[0], *plan_.global_batch);
  }
  Tensor kept = uninitialized_tensor(joined.dtype(), with_size(joined.shape(), 0, real));
  std::int64_t to = 0;
  std::int64_t from = 0;
  for (const std::int64_t rows : rows_) {
    const Tensor part = joined.rows(from, from + rows);
    copy_elements(kept.dtype(), kept.rows(to, to + rows).bytes(), part.bytes(), part.size());
    to += rows;
    from += *plan_.input_batch;
  }
  return kept;
}

InputFeeder::InputFeeder(ReplicaInput& input, Session& session, const Round& round,
                         EitherStop& loop)
    : input_(input),
      session_(session),
      loop_(loop),
      stop_(round.options.stop, {}),
      round_(round),
      most_ahead_(std::clamp<std::int64_t>(kMostBytesAhead / (input.bytes_per_core() + 1), 2,
                                           kMostStepsAhead)) {
  round_.options.stop = stop_.token();
  // Only the loop's thread may talk to other hosts.
  if (input.is_shared()) return;
  // A single step has nothing to overlap with.
  if (round_.steps == 1) {
    feed();
  } else {
    thread_ = std::thread([this] { feed(); });
  }
}

InputFeeder::~InputFeeder() { join(); }

void InputFeeder::feed() {
  std::unique_lock lock(mutex_);
  try {
    while (sent_ < round_.steps && !round_.options.stop.stop_requested()) {
      if (sent_ - taken_ >= most_ahead_) {
        changed_.wait(lock, round_.options.stop, [&] { return sent_ - taken_ <= most_ahead_ / 2; });
        continue;
      }
      lock.unlock();
      const bool sent = input_.send(session_, round_);
      lock.lock();
      if (!sent) break;
      ++sent_;
      changed_.notify_all();
    }
  } catch (...) {
    if (!lock.owns_lock()) lock.lock();
    if (!dismissed_) {
      error_ = std::current_exception();
      loop_.request_stop();
    }
  }
  ended_ = true;
  changed_.notify_all();
}

bool InputFeeder::next() {
  if (input_.is_shared()) return input_.send(session_, round_);
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return sent_ > taken_ || ended_; });
  if (sent_ == taken_ || error_) return false;
  if (sent_ - ++taken_ == most_ahead_ / 2) changed_.notify_all();
  return true;
}

void InputFeeder::join() {
  if (const std::scoped_lock lock(mutex_); std::exchange(dismissed_, true)) return;
  stop_.request_stop();
  if (thread_.joinable()) thread_.join();
}

void InputFeeder::finish() {
  join();
  if (error_) std::rethrow_exception(error_);
}

}  // namespace shardloop::train
