#include <algorithm>
#include <map>
#include <random>
#include <utility>

#include "core/errors.h"
#include "core/hosts.h"
#include "graph/scopes.h"
#include "nn/keras_objectives.h"
#include "nn/keras_updates.h"
#include "nn/operands.h"
#include "shardloop/keras.h"
#include "shardloop/layers.h"
#include "shardloop/ops.h"
#include "shardloop/optimizers.h"
#include "shardloop/replicas.h"
#include "train/keras/fit_loop.h"
#include "train/keras/step_cache.h"

namespace shardloop::keras {
namespace {

constexpr std::string_view kNetworkScope = "model";

Batch arrays_of(const Data& data) {
  if (!data.y.has_value()) invalid("training and evaluation need labels");
  Batch arrays{data.x, data.y};
  if (data.weights.has_value()) arrays.push_back(data.weights);
  return arrays;
}

Batch rows_of_all(Batch arrays, std::int64_t begin, std::int64_t end) {
  for (Tensor& array : arrays) array = array.rows(begin, end);
  return arrays;
}

Graph seeded_graph(std::optional<std::int64_t> seed) {
  const Graph graph;
  if (seed) graph.set_seed(*seed);
  return graph;
}

}  // namespace

class Model::State {
 public:
  State(Network network, ModelOptions options)
      : network_(std::move(network)),
        options_(std::move(options)),
        graph_(seeded_graph(options_.seed)),
        session_(graph_, {.cores = options_.replicas}),
        random_(options_.seed ? *options_.seed : common_entropy()),
        rule_{options_.optimizer},
        rate_(own_variable("learning_rate", options_.optimizer.learning_rate)),
        product_(own_variable("momentum_product", 1.0)),
        iterations_(global_step(graph_)) {
    if (!network_) invalid("a model needs a network");
    check_settings(options_.optimizer);
    names_.emplace_back("loss");
    for (const Objective& metric : options_.metrics) {
      if (std::ranges::count(names_, metric.name) > 0) {
        invalid("two metrics are named '{}'", metric.name);
      }
      names_.push_back(metric.name);
    }
    const Tensor none(DType::kFloat64, {2, std::ssize(names_)});
    sums_ = own_variable("metric_sums", none);
    initialize_new_variables();
  }

  Pass pass(Phase phase, Batches* batches, const std::stop_token& stop,
            const std::vector<double>& class_weights = {}) {
    const auto build = [this, phase, class_weights](const StepForm& form) {
      return build_step(phase, form, class_weights);
    };
    StepCache& steps =
        steps_.try_emplace({phase, class_weights}, options_.replicas, build).first->second;
    const auto step = [this, &steps, stop](const Batch& batch) {
      stop_ = stop;
      return steps(batch);
    };
    return {step, [this] { session_.run(sums_.initializer()); }, batches, {}};
  }

  // Feeding the initialisers adds no ops.
  void load(const std::vector<Variable>& variables, const std::vector<Tensor>& values) {
    std::vector<Fetch> writes;
    Feeds feeds;
    for (std::size_t i = 0; i < variables.size(); ++i) {
      const Variable& variable = variables[i];
      if (values[i].dtype() != variable.dtype() || values[i].shape() != variable.shape()) {
        invalid("weight {} is {}{}, not {}{}", variable.name(), variable.dtype(), variable.shape(),
                values[i].dtype(), values[i].shape());
      }
      writes.emplace_back(variable.initializer());
      feeds.push_back({variable.initializer().inputs()[1], values[i]});
    }
    session_.run(writes, feeds);
  }

  void set_rate(double rate) {
    if (options_.optimizer.schedule) {
      fail(ErrorCode::kFailedPrecondition, "the learning rate follows a schedule");
    }
    load({rate_}, {Tensor::scalar(static_cast<float>(rate))});
  }

  std::uint64_t next_seed() { return random_(); }
  Session& session() { return session_; }
  const std::vector<Variable>& weights() const { return weights_; }

 private:
  Variable own_variable(std::string_view name, const Operand& initial) const {
    return make_variable(graph_, initial, {.trainable = false}, name);
  }

  void initialize_new_variables() {
    const std::vector<Variable> all = shardloop::variables(graph_);
    std::vector<Fetch> fresh;
    for (std::size_t i = initialized_; i < all.size(); ++i)
      fresh.emplace_back(all[i].initializer());
    if (!fresh.empty()) session_.run(fresh);
    initialized_ = all.size();
  }

  Results call_network(const Value& x, bool training) {
    const std::size_t known = shardloop::variables(graph_).size();
    const VariableScope scope(graph_, kNetworkScope, {.reuse = Reuse::kIfExisting});
    // A network that fails half way has still made weights, which the next call finds.
    const auto note_weights = [&] {
      const std::vector<Variable> all = shardloop::variables(graph_);
      weights_.insert(weights_.end(), all.begin() + static_cast<std::ptrdiff_t>(known), all.end());
    };
    Results results;
    try {
      results = network_(x, training);
    } catch (...) {
      note_weights();
      throw;
    }
    note_weights();
    if (results.values.size() != 1)
      invalid("a network gives one value, not {}", results.values.size());
    return results;
  }

  std::vector<Value> slots_of(const Variable& variable) {
    const graph::InRegion top(graph::Access::data(graph_), nullptr);
    std::vector<Value> handles;
    for (const auto& [name, initial] : slot_kinds(rule_)) {
      handles.push_back(slots_.make(variable, name, name, constant_initializer(initial)).handle());
    }
    return handles;
  }

  std::vector<Operation> minimize(const Value& loss) {
    const std::vector<Variable> trained = shardloop::variables(graph_, kTrainableVariables);
    std::vector<Gradient> found = gradients(loss / replica_count(graph_), trained);
    if (std::ranges::none_of(found, &Gradient::operator bool)) {
      invalid("the loss depends on no trainable variable");
    }
    std::ranges::transform(found, found.begin(), summed_over_replicas);
    found = clipped(rule_.options, std::move(found));

    const Value count = iterations_.read();
    const auto& schedule = rule_.options.schedule;
    UpdateStep step{schedule ? schedule(count) : rate_.read(), count, {}};
    if (rule_.options.rule == Rule::kNadam) {
      step.product = product_.assign(next_product(rule_, product_.read(), count));
    }
    std::vector<Operation> updates;
    for (std::size_t i = 0; i < trained.size(); ++i) {
      if (!found[i]) continue;
      updates.push_back(
          update_variable(rule_, step, found[i], trained[i].handle(), slots_of(trained[i])));
    }
    updates.push_back(iterations_.assign_add(1).op());
    return updates;
  }

  // What each replica runs. Its value is the predictions, or the metrics so far.
  Results replica_step(Phase phase, const std::vector<Value>& batch,
                       const std::vector<double>& class_weights) {
    const Results network = call_network(batch[0], phase == Phase::kTrain);
    const Value& predictions = network[0];
    if (phase == Phase::kPredict) return predictions;

    const Value labels = nn::match_rank(batch[1], predictions);
    Value weights = batch.size() > 2 ? batch[2] : Value();
    if (!class_weights.empty()) weights = class_weighted(batch[1], class_weights, weights);
    const Value loss =
        weighted_loss(options_.loss.function(labels, predictions), weights, {}, Reduce::kMean);

    const auto wide = [](const Value& x) { return cast(x, DType::kFloat64); };
    const Value rows = wide(gather(shape(labels), 0));
    std::vector<Operand> totals{wide(loss) * rows};
    std::vector<Operand> counts{rows};
    for (const Objective& metric : options_.metrics) {
      const WeightedSum sum =
          weighted_sum(wide(metric.function(labels, predictions)), {}, Reduce::kMean);
      totals.emplace_back(sum.total);
      counts.emplace_back(sum.weight);
    }
    const std::vector<Value> sums =
        unstack(sums_.assign_add(cross_replica_sum(stack({stack(totals), stack(counts)}))));
    Results results(nn::divide_or_zero(sums[0], sums[1]));
    if (phase == Phase::kTrain) {
      results.ops = minimize(loss);
      results.ops.insert(results.ops.end(), network.ops.begin(), network.ops.end());
    }
    return results;
  }

  StepCache::Step build_step(Phase phase, const StepForm& form,
                             const std::vector<double>& class_weights) {
    std::vector<Value> inputs;
    inputs.reserve(form.dtypes.size());
    for (std::size_t i = 0; i < form.dtypes.size(); ++i) {
      inputs.push_back(placeholder(graph_, form.dtypes[i], form.shapes[i]));
    }
    const bool predicts = phase == Phase::kPredict;
    const auto body = [&](const std::vector<Value>& batch) {
      return replica_step(phase, batch, class_weights);
    };
    const Fetches fetches =
        form.replicas == 1
            ? body(inputs)
            : shard(graph_, body, inputs, {.shards = form.replicas, .from_all_shards = {predicts}});
    initialize_new_variables();

    return [this, inputs, fetches, predicts](const Batch& batch) {
      Feeds feeds;
      for (std::size_t i = 0; i < inputs.size(); ++i) feeds.push_back({inputs[i], batch[i]});
      const Tensor result = session_.run(fetches, feeds, {.stop = stop_})[0];
      if (predicts) return Logs{{{"", result}}};
      Logs logs;
      for (std::size_t i = 0; i < names_.size(); ++i) {
        logs.entries.push_back({names_[i], Tensor::scalar(result.data<double>()[i])});
      }
      return logs;
    };
  }

  Network network_;
  ModelOptions options_;
  Graph graph_;
  Session session_;
  std::mt19937_64 random_;
  UpdateRule rule_;
  Variable rate_;
  Variable product_;
  Variable iterations_;
  Variable sums_;  ///< The total of each of `names_`, and then its weight.
  Slots slots_;
  std::vector<std::string> names_;
  std::vector<Variable> weights_;
  std::size_t initialized_ = 0;
  std::map<std::pair<Phase, std::vector<double>>, StepCache> steps_;
  std::stop_token stop_;
};

Model::Model(Network network, ModelOptions options)
    : state_(std::make_unique<State>(std::move(network), std::move(options))) {}
Model::~Model() = default;
Model::Model(Model&& other) noexcept = default;
Model& Model::operator=(Model&& other) noexcept = default;

std::vector<Logs> Model::fit(const Data& data, const FitOptions& options) {
  Batch arrays = arrays_of(data);
  std::optional<ArrayBatches> held_out;
  if (options.validation_data) {
    held_out.emplace(arrays_of(*options.validation_data), options.batch_size, std::nullopt);
  } else if (options.validation_split != 0) {
    const std::int64_t rows = common_rows(arrays);
    const std::int64_t kept = training_rows(rows, options.validation_split);
    held_out.emplace(rows_of_all(arrays, kept, rows), options.batch_size, std::nullopt);
    arrays = rows_of_all(arrays, 0, kept);
  }
  ArrayBatches batches(arrays, options.batch_size,
                       options.shuffle ? std::optional(state_->next_seed()) : std::nullopt);
  Epochs epochs{.end = options.epochs};
  if (held_out) epochs.validation = state_->pass(Phase::kTest, &*held_out, options.stop);
  return fit_loop(state_->pass(Phase::kTrain, &batches, options.stop, options.class_weights),
                  epochs, {options.callbacks, {options.verbosity}});
}

Logs Model::train_on_batch(const Data& batch) {
  const Batch arrays = arrays_of(batch);
  common_rows(arrays);
  const Pass pass = state_->pass(Phase::kTrain, nullptr, {});
  pass.reset_metrics();
  return pass.step(arrays);
}

Logs Model::evaluate(const Data& data, const EvaluateOptions& options) {
  ArrayBatches batches(arrays_of(data), options.batch_size, std::nullopt);
  return evaluate_loop(state_->pass(Phase::kTest, &batches, options.stop),
                       {options.callbacks, {options.verbosity}});
}

Tensor Model::predict(const Tensor& x, const EvaluateOptions& options) {
  ArrayBatches batches({x}, options.batch_size, std::nullopt);
  return predict_loop(state_->pass(Phase::kPredict, &batches, options.stop),
                      {options.callbacks, {options.verbosity}})[0];
}

const std::vector<Variable>& Model::variables() const { return state_->weights(); }

std::vector<Tensor> Model::weights() { return session().run(variables()); }

void Model::set_weights(const std::vector<Tensor>& weights) {
  if (weights.size() != variables().size()) {
    invalid("the model has {} weights, but {} were given", variables().size(), weights.size());
  }
  state_->load(variables(), weights);
}

void Model::set_learning_rate(double rate) { state_->set_rate(rate); }

Session& Model::session() { return state_->session(); }

}  // namespace shardloop::keras
