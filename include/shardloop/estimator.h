#pragma once

// Training, evaluation and prediction from one description of a model.
//
//     Estimator estimator(model, {.model_dir = "run", .train_batch_size = 64, .replicas = {{}}});
//     estimator.train(input, {.max_steps = 1000});
//
// Each call builds a new graph, restores the folder's latest checkpoint and runs the hooks. An
// exception from the input, a hook, a host call or a replica reaches the caller as itself, once the
// call's threads have ended.

#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>
#include <variant>
#include <vector>

#include "shardloop/dataset.h"
#include "shardloop/embedding.h"
#include "shardloop/metrics.h"
#include "shardloop/monitored_session.h"
#include "shardloop/training_hooks.h"

namespace shardloop {

enum class Mode : std::uint8_t { kTrain, kEvaluate, kPredict };

/// How a global batch reaches the replicas. Numbered as in TensorFlow.
enum class InputMode : std::uint8_t {
  kPerShard = 1,   ///< Each replica has an input of its own. Outside training it is `kPerHost`.
  kPerHost = 2,    ///< Each batch is split among the replicas.
  kPerHostV2 = 3,  ///< Consecutive batches of a Dataset go to consecutive replicas.
  kBroadcast = 4,  ///< All replicas get the whole batch.
  kSliced = 5,     ///< As `kPerHost`, from a single input however many hosts there are.
};

/// The session's cores are divided into replicas, each of which runs the model.
struct ReplicaOptions {
  /// The steps of one run, between which no hook is called.
  std::int64_t iterations_per_loop = 2;
  /// If positive, a run takes as many steps as are expected to fit in this time instead.
  std::chrono::seconds time_per_loop{0};
  InputMode input = InputMode::kPerHost;
  /// Whether evaluation and prediction use `kSliced` in place of `input`.
  bool slices_outside_training = false;
  /// Without it, evaluation runs as if there were no replicas.
  bool evaluates = true;
  /// Asserts the number of replicas; but 1, without `cores_per_replica`, uses a single core.
  std::optional<int> count;
  /// A power of two, up to 128.
  std::optional<int> cores_per_replica;
  /// For each value of a batch, the ways that a replica's cores divide it along each axis. An
  /// empty list leaves it whole. It needs `kPerHostV2` and `cores_per_replica`.
  std::vector<Dims> input_partitions;
  /// For each value of a batch, the axis that `kPerHost` splits; 0 if empty.
  Dims batch_axes;
  /// In training, the host call follows every so many steps, from the first of each run.
  std::int64_t host_call_every = 1;
};

struct EstimatorOptions {
  /// For checkpoints and event files. It is made if need be.
  std::string model_dir;
  /// Global sizes. With replicas, a mode needs its own.
  std::optional<std::int64_t> train_batch_size;
  std::optional<std::int64_t> eval_batch_size;
  std::optional<std::int64_t> predict_batch_size;
  /// Without them, each run is one step on the whole batch, whose shape may vary.
  std::optional<ReplicaOptions> replicas;
  SessionOptions session;
  std::optional<std::int64_t> seed;
  Every save_checkpoints{.seconds = 600};
  SaverOptions saver{.relative_paths = true};
  /// The steps between entries in the event file, and between log lines; 0 for none.
  std::int64_t summary_steps = 100;
  std::int64_t log_steps = 100;
  /// A checkpoint that trainable variables start from, for as long as `model_dir` has none.
  std::string warm_start_from;
  /// Tables for the replicas to share. A batch then ends with the indices, values and dense shape
  /// of each feature's ids, and the weights' values if it has any. In their place the model gets
  /// each feature's activations and lengths. Training updates the tables with the gradients that
  /// the model's optimiser finds. They need replicas, one host, and `kPerHost` or `kPerHostV2`.
  std::optional<embeddings::Options> embeddings;
};

struct InputContext {
  Graph graph;
  Mode mode = Mode::kTrain;
  /// The size of the batches that this call is to give.
  std::optional<std::int64_t> batch_size;
  /// Which of the calls for this graph it is, and how many replicas each feeds.
  int call = 0;
  int calls = 1;
  int replicas_fed = 1;
  int host = 0;
};

/// Batches: a Dataset, or values that give the next one each time they are run. With replicas their
/// shapes must be static, except for the first size in prediction.
using Input = std::variant<Dataset, std::vector<Value>>;
using InputFunction = std::function<Input(const InputContext&)>;

struct ModelContext {
  Graph graph;
  Mode mode = Mode::kTrain;
  /// The size of the batch that the model sees: one replica's.
  std::optional<std::int64_t> batch_size;
  bool replicated = false;
};

/// Ops that follow each step, outside the replicas. `function` is called once to add them, with the
/// replicas' `arguments` joined along the first axis; under `kBroadcast`, with replica 0's.
template <class Result>
struct HostCall {
  std::function<Result(const std::vector<Value>&)> function;
  std::vector<Value> arguments;
};

using NamedMetrics = std::map<std::string, metrics::Metric>;
using NamedTensors = std::map<std::string, Tensor>;

struct ModelSpec {
  /// A scalar, for training and evaluation. Replica 0's is the one reported.
  Value loss;
  /// For training. It must advance the global step.
  Operation train_op;
  HostCall<NamedMetrics> metrics;
  std::map<std::string, Value> predictions;
  HostCall<Results> host_call;
  /// Called once, outside the replicas.
  std::function<Scaffold()> scaffold;
  std::vector<std::shared_ptr<Hook>> hooks;
  /// The values, besides the loss, that hooks may fetch from inside the replicas. They get replica
  /// 0's, from the last step of a run. Those without a static shape are left out, and so are
  /// those that would write a global variable.
  std::vector<Value> watched;
};

/// Called once for each graph, however many replicas there are.
using ModelFunction = std::function<ModelSpec(const std::vector<Value>&, const ModelContext&)>;

// Hooks and listeners must outlive the call that they are given to. When `stop` is stopped, the
// call throws CancelledError.

struct TrainOptions {
  /// More steps to take, or the global step to reach. With replicas, one of them is needed.
  std::optional<std::int64_t> steps;
  std::optional<std::int64_t> max_steps;
  std::vector<Hook*> hooks;
  std::vector<CheckpointListener*> listeners;
  /// Makes SIGINT and SIGTERM wait for the end of a step and a checkpoint before they take effect,
  /// unless the program handles or ignores them. A second signal takes effect at once.
  bool saves_on_signal = true;
  std::stop_token stop;
};

struct EvaluateOptions {
  /// Needed with replicas. Otherwise, the default is all of the input.
  std::optional<std::int64_t> steps;
  std::vector<Hook*> hooks;
  /// By default the latest, and failing that the variables' initial values.
  std::string checkpoint;
  /// Results are written to the events of `model_dir`/eval, or of eval_`name`.
  std::string name;
  std::stop_token stop;
};

struct PredictOptions {
  std::vector<Hook*> hooks;
  std::string checkpoint;
  std::stop_token stop;
};

/// Computes predictions a global batch at a time, in the order of the input. With replicas, a short
/// batch is padded with zeros, and the rows that those give are removed.
class Predictions {
 public:
  ~Predictions();
  Predictions(Predictions&& other) noexcept;
  Predictions& operator=(Predictions&& other) noexcept;

  /// Nothing once the input has ended.
  std::optional<NamedTensors> next();

 private:
  friend class Estimator;
  struct State;
  explicit Predictions(std::unique_ptr<State> state);
  std::unique_ptr<State> state_;
};

struct TrainResult {
  std::int64_t global_step = 0;
  /// Of the last step, if any was taken.
  std::optional<double> loss;
};

/// It keeps nothing between calls but its folder. Bad options throw InvalidArgumentError.
class Estimator {
 public:
  Estimator(ModelFunction model, EstimatorOptions options);

  /// Also ends with the input, or when a hook asks. A NaN loss throws NanLossError, and trainable
  /// variables that are not finite after a run on replicas throw InvalidArgumentError.
  TrainResult train(const InputFunction& input, const TrainOptions& options = {}) const;
  /// The model's metrics, with "global_step" and the steps' mean "loss".
  NamedTensors evaluate(const InputFunction& input, const EvaluateOptions& options = {}) const;
  Predictions predict(const InputFunction& input, const PredictOptions& options = {}) const;

  const ModelFunction& model() const { return model_; }
  const EstimatorOptions& options() const { return options_; }

 private:
  ModelFunction model_;
  EstimatorOptions options_;
};

struct TrainAndEvaluateOptions {
  TrainOptions train;
  /// Its `checkpoint` must be empty.
  EvaluateOptions evaluate;
  /// Checkpoints that come sooner than this after an evaluation began are skipped, but the last.
  std::chrono::duration<double> throttle = std::chrono::minutes(10);
};

/// Trains, and evaluates each new checkpoint. Gives the last results, if there was any training.
std::optional<NamedTensors> train_and_evaluate(const Estimator& estimator,
                                               const InputFunction& train_input,
                                               const InputFunction& eval_input,
                                               const TrainAndEvaluateOptions& options);

}  // namespace shardloop
