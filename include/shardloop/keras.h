#pragma once

// A model that is trained by `fit`, with Keras's losses, metrics, update rules and callbacks.

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "shardloop/graph.h"
#include "shardloop/session.h"
#include "shardloop/tensor.h"
#include "shardloop/variable.h"

namespace shardloop::keras {

// Losses and metrics.

/// Keras's functions of these names. Each takes away the predictions' last axis.
enum class Measure : std::uint8_t {
  kMeanSquaredError,
  kMeanAbsoluteError,
  kMeanAbsolutePercentageError,
  kMeanSquaredLogarithmicError,
  kHuber,
  kLogCosh,
  kHinge,
  kSquaredHinge,
  kCategoricalHinge,
  kKlDivergence,
  kPoisson,
  kCosineSimilarity,  ///< As a loss has it: negated.
  kBinaryCrossentropy,
  kCategoricalCrossentropy,
  kSparseCategoricalCrossentropy,  ///< A label out of range fails the run.
  kBinaryAccuracy,
  kCategoricalAccuracy,
  kSparseCategoricalAccuracy,
  kTopKCategoricalAccuracy,
  kSparseTopKCategoricalAccuracy,
};

struct MeasureOptions {
  bool from_logits = false;    ///< For the cross-entropies.
  double label_smoothing = 0;  ///< For those that are not sparse.
  std::int64_t axis = -1;      ///< For the cross-entropies and the cosine.
  double delta = 1;            ///< Where Huber's loss turns linear.
  double threshold = 0.5;      ///< For binary accuracy.
  std::int64_t k = 5;          ///< For the top k.
};

/// A loss or metric: the mean of what `function` gives for each example.
struct Objective {
  using Function = std::function<Value(const Value& labels, const Value& predictions)>;
  /// Its name is Keras's, such as "mean_squared_error".
  Objective(Measure measure, const MeasureOptions& options = {});
  Objective(std::string name, Function function)
      : name(std::move(name)), function(std::move(function)) {}

  std::string name;
  Function function;
};

// Optimisers.

/// Keras's update rules. AdamW is Adam with `weight_decay`.
enum class Rule : std::uint8_t { kSgd, kAdam, kRmsProp, kAdagrad, kAdadelta, kAdamax, kNadam };

/// A rule reads only its own settings.
struct OptimizerOptions {
  Rule rule = Rule::kAdam;
  double learning_rate = 0.001;
  /// If given, the rate for a count of steps taken, as the functions of schedules.h give it.
  std::function<Value(const Value& step)> schedule;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-7;
  double rho = 0.9;
  double momentum = 0;
  double initial_accumulator = 0.1;
  bool nesterov = false;
  bool amsgrad = false;
  bool centered = false;
  /// Each step first takes this share, times the rate, off every weight.
  double weight_decay = 0;
  /// Limits on the summed gradients: on each element, each one's norm, and their joint norm.
  double clip_value = 0;
  double clip_norm = 0;
  double global_clip_norm = 0;
};

// Callbacks.

/// Named results, in the order reported.
struct Logs {
  struct Entry {
    std::string name;
    Tensor value;
  };

  /// The value of this name, if there is one and it is a single number.
  std::optional<double> find(std::string_view name) const;
  /// The same, but it throws NotFoundError.
  double operator[](std::string_view name) const;
  void set(std::string_view name, Tensor value);

  std::vector<Entry> entries;
};

enum class Phase : std::uint8_t { kTrain, kTest, kPredict };

/// Watches a loop. Validation is a kTest phase at the end of an epoch, before `on_epoch_end`.
/// Callbacks are called in the order given, on the loop's thread, and may use the model.
class Callback {
 public:
  Callback() = default;
  virtual ~Callback() = default;
  Callback(const Callback&) = delete;
  Callback& operator=(const Callback&) = delete;

  virtual void on_begin(Phase /*phase*/) {}
  virtual void on_end(Phase /*phase*/, const Logs& /*logs*/) {}
  virtual void on_epoch_begin(std::int64_t /*epoch*/) {}
  /// What it adds to `logs` reaches later callbacks and the history.
  virtual void on_epoch_end(std::int64_t /*epoch*/, Logs& /*logs*/) {}
  virtual void on_batch_begin(Phase /*phase*/, std::int64_t /*step*/) {}
  /// `logs` cover the epoch so far.
  virtual void on_batch_end(Phase /*phase*/, std::int64_t /*step*/, const Logs& /*logs*/) {}
  /// Asked after each training batch and epoch. The epoch under way is still validated.
  virtual bool stop_requested() const { return false; }
};

class Model;

struct EarlyStoppingOptions {
  std::string monitor = "val_loss";
  double min_delta = 0;       ///< A smaller gain is none.
  std::int64_t patience = 0;  ///< Epochs without a gain that end training.
  /// By default, whether the name ends in "acc", "accuracy" or "auc".
  std::optional<bool> maximize;
  std::optional<double> baseline;  ///< Patience is renewed only by a value better than this.
  std::int64_t start_from_epoch = 0;
  Model* restore_best = nullptr;  ///< Gets its best weights back if training is stopped.
};

/// Stops training when a result no longer improves. Throws NotFoundError if it is not reported.
class EarlyStopping final : public Callback {
 public:
  struct State {
    double best = 0;
    std::int64_t best_epoch = 0;
    std::int64_t wait = 0;
    std::int64_t stopped_epoch = 0;  ///< 0 unless it stopped training.
  };

  explicit EarlyStopping(EarlyStoppingOptions options = {});
  void on_begin(Phase phase) override;
  void on_epoch_end(std::int64_t epoch, Logs& logs) override;
  bool stop_requested() const override { return state_.stopped_epoch > 0; }
  const State& state() const { return state_; }

 private:
  EarlyStoppingOptions options_;
  State state_;
  std::vector<Tensor> best_weights_;
};

// The model.

/// Examples, one a row. `weights` is optional, and weighs the loss but not the metrics.
struct Data {
  Tensor x;
  Tensor y;
  Tensor weights;
};

struct ModelOptions {
  Objective loss = Measure::kMeanSquaredError;
  std::vector<Objective> metrics;
  OptimizerOptions optimizer;
  /// A batch is divided among this many. One that does not divide runs whole on a single core.
  int replicas = 1;
  /// Makes initial weights, dropout and shuffling repeatable.
  std::optional<std::int64_t> seed;
};

enum class Verbosity : std::uint8_t { kSilent, kBar, kLines };

struct EvaluateOptions {
  std::int64_t batch_size = 32;
  Verbosity verbosity = Verbosity::kSilent;
  std::vector<Callback*> callbacks;
  std::stop_token stop;  ///< When stopped, the call ends with CancelledError.
};

struct FitOptions {
  std::int64_t batch_size = 32;
  std::int64_t epochs = 1;
  /// The share of the rows, taken from the end, to validate on instead of training.
  double validation_split = 0;
  std::optional<Data> validation_data;
  bool shuffle = true;
  std::vector<double> class_weights;  ///< If given, one for each class.
  Verbosity verbosity = Verbosity::kBar;
  std::vector<Callback*> callbacks;
  std::stop_token stop;
};

/// Owns a graph and the session that holds its weights. One thread at a time may use it.
/// Data that does not fit, such as arrays of unequal length, throws InvalidArgumentError.
class Model {
 public:
  /// Gives the predictions for a batch, and any ops that a training step must also run. It is
  /// called for each kind of step, and `get_variable` gives it the same variables every time.
  using Network = std::function<Results(const Value& x, bool training)>;

  Model(Network network, ModelOptions options);
  ~Model();
  Model(Model&& other) noexcept;
  Model& operator=(Model&& other) noexcept;

  /// Gives each epoch's logs: "loss", the metrics, and the same with "val_" in front.
  std::vector<Logs> fit(const Data& data, const FitOptions& options = {});
  Logs train_on_batch(const Data& batch);
  Logs evaluate(const Data& data, const EvaluateOptions& options = {});
  Tensor predict(const Tensor& x, const EvaluateOptions& options = {});

  /// The network's, in order of creation. There are none until the model has seen data.
  const std::vector<Variable>& variables() const;
  std::vector<Tensor> weights();
  /// Changes none unless all have the right type and shape.
  void set_weights(const std::vector<Tensor>& weights);
  /// Throws FailedPreconditionError if the rate follows a schedule.
  void set_learning_rate(double rate);
  Session& session();

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace shardloop::keras
