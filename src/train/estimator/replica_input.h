#pragma once

// The way of an estimator's batches from its input functions to its replicas.

#include <condition_variable>
#include <cstdint>
#include <exception>
#include <mutex>
#include <thread>
#include <vector>

#include "shardloop/queues.h"
#include "train/estimator/stepper.h"

namespace shardloop::train {

class ReplicaInput {
 public:
  /// Checks the pipelines, one for each of this host's calls, and adds the host's end of the
  /// infeed.
  ReplicaInput(Graph graph, const ShardPlan& plan, const std::vector<Pipeline>& pipelines);

  /// Adds the replicas' end.
  std::vector<Value> dequeue() const;

  /// Sends the replicas one step's input. False if there is not enough; in prediction, if there is
  /// none, since the rest is padded.
  bool send(Session& session, const Round& round);
  /// Whether all hosts call `send` together, for batches that the first one draws.
  bool is_shared() const { return plan_.shares_input(); }
  /// How many rows of each batch that `send` last drew were real. There may be fewer than a step's.
  const Dims& rows() const { return rows_; }
  int unused_batches() const { return unused_batches_; }
  /// The bytes that a step puts in one core's queue.
  std::int64_t bytes_per_core() const;

  /// `joined`, a prediction of all replicas for what `send` last sent, without the padding's rows.
  Tensor without_padding(const std::string& name, const Tensor& joined) const;

 private:
  void add_enqueue(const std::vector<TensorSpec>& batch, const Dims& axes);
  std::optional<std::vector<Tensor>> draw(Session& session, const Fetches& source,
                                          const Round& round) const;

  Graph graph_;
  ShardPlan plan_;
  std::vector<Fetches> sources_;
  std::vector<Dims> partitions_;
  std::vector<TensorSpec> shard_specs_;
  /// For each batch of a step, the values that it is fed to.
  std::vector<std::vector<Value>> slots_;
  Operation enqueue_;
  Dims rows_;
  int unused_batches_ = 0;
};

/// Sends a round's input on a thread of its own, a few steps ahead of the loop that takes it.
class InputFeeder {
 public:
  /// `loop` is stopped if the input fails. All must outlive this, which joins the thread.
  InputFeeder(ReplicaInput& input, Session& session, const Round& round, EitherStop& loop);
  ~InputFeeder();
  InputFeeder(const InputFeeder&) = delete;
  InputFeeder& operator=(const InputFeeder&) = delete;

  /// Waits for the next step's input, and says whether it came.
  bool next();
  /// Ends the thread, and throws what the input threw, if anything.
  void finish();

 private:
  void feed();
  void join();

  ReplicaInput& input_;
  Session& session_;
  EitherStop& loop_;
  EitherStop stop_;
  Round round_;
  std::int64_t most_ahead_;

  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::int64_t sent_ = 0;
  std::int64_t taken_ = 0;
  bool ended_ = false;
  bool dismissed_ = false;
  std::exception_ptr error_;
  std::thread thread_;
};

}  // namespace shardloop::train
