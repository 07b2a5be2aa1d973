// A loop of steps on replicas.
//
// After each step the loop asks the host whether to go on. That is when the host runs the host
// calls and waits for input, so the loop can end cleanly after any step. It runs by itself, before
// the run that serves the hooks: it is compiled once, and hooks see the state that it leaves.

#include <algorithm>
#include <array>
#include <exception>
#include <iterator>
#include <utility>

#include "core/hosts.h"
#include "graph/build.h"
#include "graph/scopes.h"
#include "graph/stand_ins.h"
#include "ops/step_report.h"
#include "runtime/session_access.h"
#include "runtime/workspace.h"
#include "shardloop/ops.h"
#include "shardloop/replicas.h"
#include "train/estimator/replica_input.h"
#include "train/estimator/stepper.h"
#include "train/estimator/tables.h"
#include "train/protocol_error.h"

namespace shardloop::train {
namespace {

constexpr std::array<std::string_view, 8> kGraphSummaryOps{
    "AudioSummary", "AudioSummaryV2", "HistogramSummary", "ImageSummary",
    "MergeSummary", "ScalarSummary",  "TensorSummary",    "TensorSummaryV2"};

// The graph may outlive its estimator, so the op reaches that only while a loop runs.
class LoopGate final : public ops::StepListener {
 public:
  bool go_on(double loss) const override {
    if (!answer) throw ProtocolError("an estimator's loop cannot be run by anything else");
    return answer(loss);
  }

  std::function<bool(double)> answer;
};

std::size_t node_count(const Graph& graph) { return graph::Access::data(graph).nodes.size(); }

template <class Test>
bool adds_op_since(const Graph& graph, std::size_t first, const Test& test) {
  const auto& nodes = graph::Access::data(graph).nodes;
  return std::any_of(nodes.begin() + static_cast<std::ptrdiff_t>(first), nodes.end(),
                     [&](const graph::Node& node) { return test(node.def->name); });
}

// Whether computing `value` in each step would write a global variable that the step does not.
bool changes_model(const Value& value, const ModelSpec& spec) {
  const auto all = [](graph::Edge) { return true; };
  std::vector<graph::Node*> roots;
  if (spec.loss) roots.push_back(&graph::Access::node(spec.loss.op()));
  if (spec.train_op) roots.push_back(&graph::Access::node(spec.train_op));
  const std::vector<graph::Node*> step = graph::dependencies(std::move(roots), all);
  const std::vector<Variable> globals = variables(value.graph());
  for (graph::Node* node : graph::dependencies({&graph::Access::node(value.op())}, all)) {
    if (std::ranges::binary_search(step, node->id, {}, &graph::Node::id)) continue;
    for (const graph::Node* state : node->writes()) {
      const auto is_it = [&](const Variable& v) { return graph::Access::data(v).handle == state; };
      if (std::ranges::any_of(globals, is_it)) return true;
    }
  }
  return false;
}

void check_sent_to_host(const Value& value, std::string_view what, bool joined) {
  if (!value.shape().is_static()) {
    invalid("{}, {}, has dynamic shape {}, which should be static on replicas", what, value.name(),
            value.shape());
  }
  if (!joined || value.shape().rank() > 0) return;
  throw ProtocolError(fmt::format(
      "All tensors outfed from TPU should preserve batch size dimension, but {}, {}, is a scalar; "
      "reshape it to [1]",
      what, value.name()));
}

class ReplicaStepper final : public Stepper {
 public:
  ReplicaStepper(const Graph& graph, Stage& stage, const ShardPlan& plan,
                 const EstimatorOptions& options)
      : graph_(graph),
        plan_(plan),
        host_call_every_(plan.mode == Mode::kTrain ? options.replicas->host_call_every : 1) {
    if (options.embeddings && !options.embeddings->features.empty()) {
      tables_.emplace(graph, stage, plan, *options.embeddings);
    }
    if (plan.replicas < host_count()) {
      fail(ErrorCode::kUnimplemented,
           "each of the {} hosts needs a replica, but num_shards and num_cores_per_replica make {}",
           host_count(), plan.replicas);
    }
    for (int own = 0; own < plan.own_calls(); ++own) {
      const int call = plan.first_own_call() + own;
      const NameScope scope(graph,
                            fmt::format("input_pipeline_task{}/", call * plan.hosts / plan.calls));
      Pipeline& added = pipelines_.emplace_back(stage.input(plan.input_context(graph, call)));
      if (tables_) tables_->pack(added);
      if (added.initializer) initializers_.emplace_back(added.initializer);
    }
    input_.emplace(graph, plan, pipelines_);

    ModelSpec spec;
    const auto step = [&](const std::vector<Value>&) -> Results { return add_step(stage, spec); };
    const auto loop = [&](const std::vector<Value>&) -> Results {
      return while_loop(graph, [](const auto& more) { return more[0]; }, step, {true}).ops[0];
    };
    CoreAssignment cores;
    for (int i = 0; plan.hosts > 1 && i < plan.replicas; ++i) cores.push_back({plan.queue_core(i)});
    loop_ =
        replicate_on(graph, cores, loop, std::vector<std::vector<Value>>(plan.replicas))[0].ops[0];

    for (const auto& [inner, variable] : kept_) {
      identity(variable, graph::stand_in_name(graph::Access::edge(inner)));
      if (inner == spec.loss) model_.loss = variable.read();
    }
    if (!model_.loss) model_.loss = spec.loss;
    add_host_side(spec);
    if (plan.mode == Mode::kTrain && !plan.broadcasts()) add_finiteness_checks();
  }

  void start(Session& session, const RunOptions& options) override {
    // The weights have their values. Input that is made of random ops must differ among hosts.
    if (plan_.hosts > 1) runtime::SessionAccess::workspace(session)->draw_apart_from_other_hosts();
    session.run(initializers_, {}, options);
  }

  std::optional<Feeds> before_run(Session& session, const Round& round) override {
    std::int64_t taken = 0;
    with_all_hosts("ending a loop", [&] { taken = run_loop(session, round); }, round.options.stop);
    return taken > 0 ? std::optional(Feeds()) : std::nullopt;
  }

  const std::vector<Fetch>& fetches() const override { return checks_; }

  NamedTensors after_run(const std::vector<Tensor>& /*results*/, const Round& /*round*/) override {
    return std::exchange(predictions_, {});
  }

  int unused_batches() const override { return input_->unused_batches(); }

 private:
  // Gives the number of steps taken.
  std::int64_t run_loop(Session& session, const Round& round) {
    EitherStop stop(round.options.stop, {});
    InputFeeder feeder(*input_, session, round, stop);
    const RunOptions options{round.options.timeout, stop.token()};
    std::int64_t taken = 0;
    // Thrown outside the loop, which would put its own name in the message.
    std::exception_ptr error;
    const auto has_input = [&] {
      return on_every_host("waiting for input", feeder.next(), round.options.stop);
    };
    const auto answer = [&](double loss) {
      try {
        serve_step(session, taken++, round.feeds, options);
        const bool wanted = round.on_step(loss) && taken < round.steps;
        return on_every_host("ending a step", wanted, round.options.stop) && has_input();
      } catch (...) {
        error = std::current_exception();
        // The run tells the other hosts.
        if (plan_.hosts > 1) throw;
        return false;
      }
    };
    gate_->answer = answer;
    try {
      if (has_input()) session.run(loop_, round.feeds, options);
    } catch (...) {
      if (!error) error = std::current_exception();
    }
    gate_->answer = nullptr;
    // If the input failed, that is what stopped the rest.
    if (!error || stop.token().stop_requested()) feeder.finish();
    if (error) std::rethrow_exception(error);
    return taken;
  }

  // The body of the loop. Gives whether to go on.
  Value add_step(Stage& stage, ModelSpec& spec) {
    // Ops and variables have the names that they would have without replicas.
    const NameScope unscoped(graph_, "");
    const std::size_t first = node_count(graph_);
    std::vector<Value> batch = input_->dequeue();
    std::vector<Operation> ops{graph::Access::operation(graph::Access::data(graph_).nodes[first])};
    if (plan_.mode == Mode::kEvaluate) {
      const Variable counter = eval_step(graph_);
      initializers_.emplace_back(counter.initializer());
      ops.push_back(counter.assign_add(1).op());
    }
    if (tables_) tables_->look_up(batch, ops);
    spec = call_model(graph_, stage, plan_, batch);
    if (tables_) std::ranges::copy(tables_->finish(ops), std::back_inserter(initializers_));
    if (spec.train_op) {
      ops.push_back(spec.train_op);
      const auto sums = [](std::string_view type) { return type == "CrossReplicaSum"; };
      if (plan_.replicas > 1 && stage.needs_cross_replica_sum() &&
          !adds_op_since(graph_, first, sums)) {
        invalid(
            "CrossShardOptimizer must be used for model training on TPUs: nothing is summed across "
            "the {} replicas",
            plan_.replicas);
      }
    }
    std::erase_if(spec.watched, [&](const Value& value) { return changes_model(value, spec); });
    for (const Value& value : spec.watched) keep_last(value, ops);
    add_outfeed(spec, ops);
    const Value loss = spec.loss ? spec.loss : constant(graph_, 0.0);
    const ControlDependencies after(graph_, ops);
    return ops::report_step(loss, gate_);
  }

  // Copies a value of the loop's body to a variable, of which replica 0's copy outlasts the loop.
  void keep_last(const Value& value, std::vector<Operation>& ops) {
    graph::GraphData& data = graph::Access::data(graph_);
    if (graph::Access::node(value.op()).region != data.context.region ||
        !value.shape().is_static() || value.dtype() == DType::kResource ||
        std::ranges::count(kept_, value, &Kept::first) > 0) {
      return;
    }
    Variable variable;
    {
      const graph::InRegion top(data, nullptr);
      const Value zero = constant(graph_, Tensor(value.dtype(), {}));
      variable = make_variable(graph_, broadcast_to(zero, value.shape().dims()),
                               {.trainable = false, .collections = {}}, "tpu_estimator/watched");
    }
    initializers_.emplace_back(variable.initializer());
    ops.push_back(variable.assign(value).op());
    kept_.emplace_back(value, variable);
  }

  // An item holds the arguments of the metrics, those of the host call, and then the predictions.
  void add_outfeed(ModelSpec& spec, std::vector<Operation>& ops) {
    std::vector<Value> item;
    const auto send = [&](const Value& value, std::string_view what, bool joined) {
      check_sent_to_host(value, what, joined);
      item.push_back(value);
      outfeed_specs_.push_back({value.dtype(), value.shape()});
    };
    for (const Value& value : spec.metrics.arguments) {
      send(value, "an argument of eval_metrics", !plan_.broadcasts());
    }
    for (const Value& value : spec.host_call.arguments) {
      send(value, "an argument of host_call", !plan_.broadcasts());
    }
    for (const auto& [name, value] : spec.predictions) {
      send(value, fmt::format("the prediction '{}'", name), true);
    }
    if (!item.empty()) ops.push_back(outfeed_enqueue(item));
  }

  void add_host_side(ModelSpec& spec) {
    std::vector<std::vector<Operand>> parts(outfeed_specs_.size());
    for (int replica = 0; replica < plan_.replicas && !parts.empty(); ++replica) {
      const std::vector<Value> item =
          outfeed_dequeue(graph_, outfeed_specs_, plan_.queue_core(replica));
      drains_.emplace_back(item[0].op());
      if (replica > 0 && plan_.broadcasts()) continue;
      for (std::size_t i = 0; i < item.size(); ++i) parts[i].emplace_back(item[i]);
    }
    auto next = parts.begin();
    const auto take = [&](std::size_t count) {
      std::vector<Value> joined;
      for (; joined.size() < count; ++next) {
        joined.push_back(next->size() == 1 ? identity(next->front()) : concat(*next, 0));
      }
      return joined;
    };
    const std::vector<Value> metric_arguments = take(spec.metrics.arguments.size());
    const std::vector<Value> call_arguments = take(spec.host_call.arguments.size());
    for (const auto& [name, value] : spec.predictions) {
      prediction_names_.push_back(name);
      host_fetches_.emplace_back(take(1)[0]);
    }

    if (const auto call = spec.host_call.function) {
      spec.host_call.function = [&, call](const std::vector<Value>& arguments) {
        const std::size_t first = node_count(graph_);
        Results results = call(arguments);
        const auto summarizes = [](std::string_view type) {
          return std::ranges::count(kGraphSummaryOps, type) > 0;
        };
        if (!adds_op_since(graph_, first, summarizes)) return results;
        invalid(
            "a host_call must use tf.contrib.summary instead of tf.summary, which only returns its "
            "summaries");
      };
    }
    const std::vector<Fetch> more = build_host_side(spec, metric_arguments, call_arguments, model_);
    host_fetches_.insert(host_fetches_.end(), more.begin(), more.end());
    host_fetches_.insert(host_fetches_.end(), drains_.begin(), drains_.end());
  }

  void add_finiteness_checks() {
    const NameScope scope(graph_, "finite");
    std::vector<Operation> checks;
    for (const Variable& variable : variables(graph_, kTrainableVariables)) {
      if (!is_floating(variable.dtype())) continue;
      const std::string message = fmt::format("Gradient for {}:0 is NaN", variable.name());
      checks.push_back(add_op(graph_, "CheckNumerics", {variable.read()}, {{"message", message}}));
    }
    checks_.emplace_back(group(graph_, checks));
  }

  void serve_step(Session& session, std::int64_t index, const Feeds& feeds,
                  const RunOptions& options) {
    const std::vector<Fetch>& fetches = index % host_call_every_ == 0 ? host_fetches_ : drains_;
    if (fetches.empty()) return;
    const std::vector<Tensor> results = session.run(fetches, feeds, options);
    for (std::size_t i = 0; i < prediction_names_.size(); ++i) {
      predictions_[prediction_names_[i]] =
          input_->without_padding(prediction_names_[i], results[i]);
    }
  }

  using Kept = std::pair<Value, Variable>;

  Graph graph_;
  ShardPlan plan_;
  std::int64_t host_call_every_;
  std::optional<EstimatorTables> tables_;
  std::optional<ReplicaInput> input_;
  std::shared_ptr<LoopGate> gate_ = std::make_shared<LoopGate>();
  std::vector<Fetch> initializers_;
  Operation loop_;
  std::vector<Kept> kept_;
  std::vector<TensorSpec> outfeed_specs_;
  /// They take a step's item from each outfeed.
  std::vector<Fetch> drains_;
  /// The predictions, then all else that the host runs for a step.
  std::vector<Fetch> host_fetches_;
  std::vector<std::string> prediction_names_;
  NamedTensors predictions_;
  std::vector<Fetch> checks_;
};

}  // namespace

std::unique_ptr<Stepper> make_replica_stepper(const Graph& graph, Stage& stage,
                                              const ShardPlan& plan,
                                              const EstimatorOptions& options) {
  return std::make_unique<ReplicaStepper>(graph, stage, plan, options);
}

}  // namespace shardloop::train
