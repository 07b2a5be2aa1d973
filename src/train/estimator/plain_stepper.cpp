// One step in each run, without replicas.
//
// The batch is drawn first, and then fed. So the step is compiled for its shapes, even where the
// graph leaves them open; the end of the input cannot leave a step half done; and a wait for input
// can be given up safely.

#include <algorithm>
#include <set>
#include <utility>

#include "core/key.h"
#include "core/tensors.h"
#include "graph/build.h"
#include "shardloop/ops.h"
#include "train/estimator/stepper.h"

namespace shardloop::train {
namespace {

// With more shapes of batch than this, compiling for each would cost more than it saves.
constexpr std::size_t kMostBatchShapes = 16;

// The outputs of the iterators that `fetches` take from, if feeding them changes nothing else.
std::vector<Value> drawn_values(const std::vector<Fetch>& fetches) {
  std::vector<graph::Node*> roots;
  roots.reserve(fetches.size());
  for (const Fetch& fetch : fetches) {
    roots.push_back(&graph::Access::node(fetch.value ? fetch.value.op() : fetch.op));
  }
  const auto draws = [](const graph::Node* node) { return node->def->name == "IteratorGetNext"; };
  std::vector<Value> values;
  for (graph::Node* node : graph::dependencies(roots)) {
    if (std::ranges::any_of(node->control_inputs, draws)) return {};
    if (!draws(node)) continue;
    if (!node->control_inputs.empty()) return {};
    for (const Value& output : graph::Access::operation(*node).outputs()) values.push_back(output);
  }
  return values;
}

class PlainStepper final : public Stepper {
 public:
  PlainStepper(const Graph& graph, Stage& stage, const ShardPlan& plan) {
    if (plan.mode == Mode::kEvaluate) counter_ = eval_step(graph);
    pipelines_.push_back(stage.input(plan.input_context(graph, 0)));
    ModelSpec spec = call_model(graph, stage, plan, pipelines_[0].batch);
    const std::vector<Fetch> host =
        build_host_side(spec, spec.metrics.arguments, spec.host_call.arguments, model_);
    model_.loss = spec.loss;
    if (spec.loss) fetches_.emplace_back(spec.loss);
    for (const auto& [name, value] : spec.predictions) {
      prediction_names_.push_back(name);
      fetches_.emplace_back(value);
    }
    if (spec.train_op) fetches_.emplace_back(spec.train_op);
    fetches_.insert(fetches_.end(), host.begin(), host.end());
    if (counter_) fetches_.emplace_back(counter_.assign_add(1).op());
    drawn_ = drawn_values(fetches_);
  }

  void start(Session& session, const RunOptions& options) override {
    if (counter_) session.run(counter_.initializer(), {}, options);
    if (const Operation& op = pipelines_[0].initializer) session.run(op, {}, options);
  }

  std::optional<Feeds> before_run(Session& session, const Round& round) override {
    // What a hook feeds may replace the input.
    if (drawn_.empty() || !round.feeds.empty() || shapes_.size() >= kMostBatchShapes)
      return Feeds();
    std::optional<std::vector<Tensor>> batch = draw_batch(session, drawn_, round);
    if (!batch) return std::nullopt;
    Feeds feeds;
    Key shapes;
    for (std::size_t i = 0; i < drawn_.size(); ++i) {
      shapes.add((*batch)[i].shape());
      feeds.push_back({drawn_[i], std::move((*batch)[i])});
    }
    shapes_.emplace(shapes.bytes());
    return feeds;
  }

  const std::vector<Fetch>& fetches() const override { return fetches_; }

  NamedTensors after_run(const std::vector<Tensor>& results, const Round& round) override {
    round.on_step(model_.loss ? element_as_double(results[0], 0) : 0);
    NamedTensors predictions;
    for (std::size_t i = 0; i < prediction_names_.size(); ++i) {
      predictions[prediction_names_[i]] = results[i];
    }
    return predictions;
  }

 private:
  Variable counter_;
  /// The loss or the predictions come first.
  std::vector<Fetch> fetches_;
  std::vector<std::string> prediction_names_;
  std::vector<Value> drawn_;
  std::set<std::string> shapes_;
};

}  // namespace

std::unique_ptr<Stepper> make_plain_stepper(const Graph& graph, Stage& stage,
                                            const ShardPlan& plan) {
  return std::make_unique<PlainStepper>(graph, stage, plan);
}

}  // namespace shardloop::train
