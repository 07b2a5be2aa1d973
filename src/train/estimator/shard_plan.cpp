#include "train/estimator/shard_plan.h"

#include <algorithm>
#include <bit>
#include <charconv>
#include <cmath>
#include <numeric>

#include "core/errors.h"
#include "nn/embedding_parts.h"

namespace shardloop::train {
namespace {

constexpr int kMostCoresPerReplica = 128;
constexpr std::size_t kTimedLoopsKept = 20;

void expect_positive_count(std::optional<std::int64_t> count, std::string_view name) {
  if (count && *count <= 0) invalid("{} must be positive, got {}", name, *count);
}

struct ModeBatch {
  std::string_view name;
  std::string_view method;
  std::optional<std::int64_t> size;
};

ModeBatch batch_of_mode(const EstimatorOptions& options, Mode mode) {
  if (mode == Mode::kTrain) return {"train", "train", options.train_batch_size};
  if (mode == Mode::kEvaluate) return {"eval", "evaluate", options.eval_batch_size};
  return {"predict", "predict", options.predict_batch_size};
}

InputMode input_of_mode(const ReplicaOptions& options, Mode mode) {
  if (mode == Mode::kTrain) return options.input;
  if (options.slices_outside_training) return InputMode::kSliced;
  return options.input == InputMode::kPerShard ? InputMode::kPerHost : options.input;
}

void divide_cores(ShardPlan& plan, const ReplicaOptions& options, int cores) {
  plan.cores_per_replica = options.cores_per_replica.value_or(1);
  if (plan.hosts < 1 || cores < 1 || cores % plan.hosts != 0) {
    invalid("{} cores cannot be spread over {} hosts", cores, plan.hosts);
  }
  if (cores % plan.cores_per_replica != 0) {
    invalid("num_cores_per_replica is {}, which does not divide the system's {} cores",
            plan.cores_per_replica, cores);
  }
  plan.replicas = cores / plan.cores_per_replica;
  if (options.count && *options.count != plan.replicas) {
    invalid(
        "num_shards is not set correctly: it is {}, but the system's {} cores make {} replicas; "
        "leave it unset, or run with --cores {}",
        *options.count, cores, plan.replicas,
        std::int64_t{*options.count} * plan.cores_per_replica);
  }
  if (plan.replicas < plan.hosts && plan.input != InputMode::kPerHostV2) {
    invalid("a replica of {} cores spans hosts of {}, which needs PER_HOST_V2 input",
            plan.cores_per_replica, cores / plan.hosts);
  }
  if (std::max(plan.replicas, plan.hosts) % std::min(plan.replicas, plan.hosts) != 0) {
    invalid("{} replicas cannot be spread over {} hosts", plan.replicas, plan.hosts);
  }
}

void divide_batch(ShardPlan& plan, const ModeBatch& batch) {
  if (!batch.size) {
    invalid("{}_batch_size in TPUEstimator constructor cannot be `None` if {} runs on replicas",
            batch.name, batch.method);
  }
  if (!plan.broadcasts() && *batch.size % plan.replicas != 0) {
    invalid("{} batch size {} must be divisible by number of replicas {}", batch.name, *batch.size,
            plan.replicas);
  }
  const bool single = plan.input == InputMode::kBroadcast || plan.input == InputMode::kSliced;
  const bool consecutive = plan.input == InputMode::kPerHostV2;
  const bool in_order = consecutive && (plan.mode == Mode::kEvaluate || plan.replicas == 1);
  if (plan.hosts > 1 && plan.mode != Mode::kTrain && !single && !in_order) {
    invalid(
        "TPUEstimator.{} is only supported under three conditions: one host, BROADCAST or SLICED "
        "input, or PER_HOST_V2 input{}",
        batch.method, plan.mode == Mode::kPredict ? " for one replica" : "");
  }
  if (!single) {
    plan.calls =
        plan.input == InputMode::kPerShard ? plan.replicas : std::min(plan.hosts, plan.replicas);
  }
  if (consecutive) plan.batches_per_call = plan.replicas / plan.calls;
  plan.input_batch = *batch.size / plan.calls / plan.batches_per_call;
  if (!plan.broadcasts()) plan.model_batch = *batch.size / plan.replicas;
}

}  // namespace

InputContext ShardPlan::input_context(const Graph& graph, int call) const {
  return {graph, mode, input_batch, call, calls, replicas / calls, call * hosts / calls};
}

void check_replica_options(const ReplicaOptions& options, bool partitioned) {
  expect_positive_count(options.iterations_per_loop, "iterations_per_loop");
  expect_positive_count(options.count, "num_shards");
  expect_positive_count(options.host_call_every, "experimental_host_call_every_n_steps");
  if (options.input < InputMode::kPerShard || options.input > InputMode::kSliced) {
    invalid("there is no input mode {}", static_cast<int>(options.input));
  }
  if (partitioned && options.input != InputMode::kPerHostV2) {
    invalid("input_partition_dims is only supported in PER_HOST_V2 mode.");
  }
  if (partitioned && !options.cores_per_replica) {
    invalid("input_partition_dims requires setting num_cores_per_replica.");
  }
  const int cores = options.cores_per_replica.value_or(1);
  if (cores > kMostCoresPerReplica || !std::has_single_bit(static_cast<unsigned>(cores)) ||
      cores < 1) {
    invalid("num_cores_per_replica must be 1, 2, 4, 8, 16, 32, 64, 128; got {}", cores);
  }
}

void check_estimator_options(const EstimatorOptions& options) {
  if (options.model_dir.empty()) invalid("an estimator needs a model_dir");
  if (options.summary_steps < 0 || options.log_steps < 0) {
    invalid("the steps between summaries, and between log lines, cannot be negative");
  }
  if (!options.replicas) return;
  const ReplicaOptions& replicas = *options.replicas;
  check_replica_options(replicas, !replicas.input_partitions.empty());
  expect_positive_count(options.train_batch_size, "train_batch_size");
  expect_positive_count(options.eval_batch_size, "eval_batch_size");
  expect_positive_count(options.predict_batch_size, "predict_batch_size");
  if (replicas.input == InputMode::kPerShard && replicas.cores_per_replica) {
    invalid("Model parallelism only supports input per host, and not PER_SHARD_V1");
  }
  if (!options.embeddings) return;
  if (replicas.input != InputMode::kPerHost && replicas.input != InputMode::kPerHostV2) {
    invalid("embedding tables need PER_HOST_V1 or PER_HOST_V2 input");
  }
  if (replicas.count == 1 && !replicas.cores_per_replica) {
    invalid("num_shards==1 is unsupported with embedding tables; leave it unset");
  }
  embeddings::check_options(*options.embeddings);
}

void parse_loop_length(std::string_view text, ReplicaOptions& options) {
  std::int32_t number = 0;
  const char* const first = text.data();
  const char* const last = first + text.size();
  const auto [end, error] = std::from_chars(first, last, number);
  const std::string_view unit(end, last);
  const std::int64_t seconds = unit == "s" ? 1 : unit == "m" ? 60 : unit == "h" ? 3600 : 0;
  if (error != std::errc() || number <= 0 || text[0] == '0' || (seconds == 0 && !unit.empty())) {
    invalid(
        "iterations_per_loop must be positive: a 32-bit count of steps, or a time such as 90s, 5m "
        "or 1h; got {}",
        text);
  }
  options.iterations_per_loop = seconds == 0 ? number : 1;
  options.time_per_loop = std::chrono::seconds(number * seconds);
}

ShardPlan plan_shards(const EstimatorOptions& options, Mode mode, int hosts) {
  const ModeBatch batch = batch_of_mode(options, mode);
  ShardPlan plan{.mode = mode,
                 .global_batch = batch.size,
                 .input_batch = batch.size,
                 .model_batch = batch.size};
  if (!options.replicas) return plan;
  const ReplicaOptions& replicas = *options.replicas;
  const bool one_core = replicas.count == 1 && !replicas.cores_per_replica;
  if (mode == Mode::kEvaluate && !replicas.evaluates && !one_core) return plan;
  plan.replicated = true;
  plan.input = input_of_mode(replicas, mode);
  plan.hosts = one_core ? 1 : hosts;
  plan.host = host_index();
  divide_cores(plan, replicas, one_core ? 1 : options.session.cores);
  divide_batch(plan, batch);
  return plan;
}

void check_steps(const ShardPlan& plan, std::optional<std::int64_t> steps,
                 std::optional<std::int64_t> max_steps) {
  if (steps && max_steps) invalid("Can not provide both steps and max_steps.");
  if (const auto count = steps ? steps : max_steps) {
    if (*count > 0) return;
    invalid("Must specify {0} > 0: {0} must be positive, got {1}", steps ? "steps" : "max_steps",
            *count);
  }
  if (!plan.replicated) return;
  invalid("{} must be set on replicas",
          plan.mode == Mode::kTrain ? "one of `steps` or `max_steps`" : "Evaluate `steps`");
}

std::int64_t LoopLength::next() const {
  if (target_.count() <= 0) return count_;
  if (step_seconds_.empty()) return 1;
  const double total = std::accumulate(step_seconds_.begin(), step_seconds_.end(), 0.0);
  const double steps = target_.count() * static_cast<double>(step_seconds_.size()) / total;
  return std::llround(std::clamp(steps, 1.0, 1e15));
}

void LoopLength::record(std::int64_t steps, std::chrono::duration<double> time) {
  if (steps <= 0 || time.count() <= 0) return;
  step_seconds_.push_back(time.count() / static_cast<double>(steps));
  if (step_seconds_.size() > kTimedLoopsKept) step_seconds_.pop_front();
}

}  // namespace shardloop::train
