#pragma once

// How an estimator's batches are divided among calls of its input function, and among replicas.

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <deque>
#include <optional>
#include <string_view>

#include "shardloop/estimator.h"
#include "shardloop/hosts.h"

namespace shardloop::train {

struct ShardPlan {
  Mode mode = Mode::kTrain;
  /// Without it there is one call, and each size is the global one.
  bool replicated = false;
  /// The one in force in this mode.
  InputMode input = InputMode::kPerHost;
  int hosts = 1;
  int host = 0;  ///< This one.
  int replicas = 1;
  int cores_per_replica = 1;
  int calls = 1;
  /// How many batches a step takes from each call.
  int batches_per_call = 1;
  std::optional<std::int64_t> global_batch;
  std::optional<std::int64_t> input_batch;
  std::optional<std::int64_t> model_batch;

  bool broadcasts() const { return replicated && input == InputMode::kBroadcast; }
  int replicas_per_batch() const { return replicas / calls / batches_per_call; }
  /// Whether the first host draws the input for all.
  bool shares_input() const { return hosts > 1 && calls == 1; }
  /// The calls that this host makes.
  int first_own_call() const { return host * calls / hosts; }
  int own_calls() const { return std::max(calls / hosts, 1); }
  bool is_own(int replica) const { return replica * hosts / replicas == host; }
  /// Whose queues a replica uses. It must be one of its host's cores.
  int queue_core(int replica) const { return hosts > 1 ? replica * cores_per_replica : replica; }
  InputContext input_context(const Graph& graph, int call) const;
};

// These throw InvalidArgumentError, with the phrases that TensorFlow's users look for.

/// What can be checked without the machine. `partitioned` says that inputs will be partitioned.
void check_replica_options(const ReplicaOptions& options, bool partitioned);
void check_estimator_options(const EstimatorOptions& options);
/// Sets the length of a loop from a count, or a time such as "90s", "5m" or "1h".
void parse_loop_length(std::string_view text, ReplicaOptions& options);
/// The session's cores are spread evenly over `hosts`.
ShardPlan plan_shards(const EstimatorOptions& options, Mode mode, int hosts = host_count());
void check_steps(const ShardPlan& plan, std::optional<std::int64_t> steps,
                 std::optional<std::int64_t> max_steps);

/// Chooses the steps of each loop.
class LoopLength {
 public:
  explicit LoopLength(const ReplicaOptions& options)
      : count_(options.iterations_per_loop), target_(options.time_per_loop) {}

  std::int64_t next() const;
  void record(std::int64_t steps, std::chrono::duration<double> time);

 private:
  std::int64_t count_;
  std::chrono::duration<double> target_;
  std::deque<double> step_seconds_;  ///< Of the latest loops.
};

}  // namespace shardloop::train
