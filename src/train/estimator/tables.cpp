#include "train/estimator/tables.h"

#include <algorithm>
#include <string>
#include <utility>

#include "core/errors.h"
#include "core/log.h"
#include "graph/build.h"
#include "graph/scopes.h"
#include "ir/table_rows.h"
#include "nn/embedding_parts.h"
#include "ops/custom_gradient.h"
#include "runtime/session_access.h"
#include "runtime/workspace.h"
#include "shardloop/layers.h"
#include "shardloop/ops.h"

namespace shardloop::train {
namespace {

constexpr std::string_view kGradientAnchor = "tpu_embedding_dummy_table_variable";

std::ptrdiff_t id_values_of(const embeddings::Feature& feature) { return feature.weighted ? 4 : 3; }

}  // namespace

Variable Stage::table_variable(const Graph& graph, const embeddings::Table& table,
                               const embeddings::TablePart& part) {
  return embeddings::make_part(graph, table, part);
}

void Stage::withdraw(const std::vector<Variable>& variables) {
  for (const Variable& variable : variables) {
    for (auto& [key, members] : graph::Access::data(variable.graph()).variable_collections) {
      std::erase(members, &graph::Access::data(variable));
    }
  }
}

// The graph owns it, so it keeps an edge: a Value would keep the graph.
class EstimatorTables::GradientCatcher final : public ops::GradientFunction {
 public:
  explicit GradientCatcher(std::string feature) : feature_(std::move(feature)) {}

  ops::Gradients operator()(const std::vector<Value>& incoming) const override {
    if (caught_.node != nullptr) {
      invalid(
          "the activations of feature '{}' are differentiated twice, but its table takes one "
          "gradient; leave the variable {} out of all but one list of variables",
          feature_, kGradientAnchor);
    }
    caught_ = graph::Access::edge(incoming[0]);
    return {zeros(incoming[0].graph(), Dims{1}, DType::kFloat32)};
  }

  Value gradient() const {
    return caught_.node != nullptr ? graph::Access::value(caught_) : Value();
  }

 private:
  std::string feature_;
  mutable graph::Edge caught_;
};

EstimatorTables::EstimatorTables(Graph graph, Stage& stage, const ShardPlan& plan,
                                 embeddings::Options options)
    : graph_(std::move(graph)), stage_(stage), plan_(plan), options_(std::move(options)) {
  embeddings::expect_one_host(plan.hosts);
}

void EstimatorTables::pack(Pipeline& pipeline) const {
  std::vector<Value>& batch = pipeline.batch;
  std::ptrdiff_t count = 0;
  for (const embeddings::Feature& feature : options_.features) count += id_values_of(feature);
  if (std::ssize(batch) < count) {
    invalid("a batch must end with {} values for its embedded features, but has just {}", count,
            batch.size());
  }
  const std::vector<Value> ids(batch.end() - count, batch.end());
  batch.erase(batch.end() - count, batch.end());
  auto next = ids.begin();
  for (const embeddings::Feature& feature : options_.features) {
    const embeddings::Lookup packed =
        embeddings::pack(options_, feature, {next, next + id_values_of(feature)},
                         *plan_.input_batch, plan_.mode == Mode::kPredict);
    next += id_values_of(feature);
    batch.push_back(packed.lengths);
    pipeline.bags.insert(pipeline.bags.end(), packed.bags.begin(), packed.bags.end());
    if (!pipeline.partitions.empty()) pipeline.partitions.emplace_back();
    if (!pipeline.batch_axes.empty()) pipeline.batch_axes.push_back(0);
  }
}

std::vector<Value> EstimatorTables::dequeue_bags() const {
  std::vector<DType> dtypes;
  std::vector<Shape> shapes;
  for (const embeddings::Feature& feature : options_.features) {
    const std::int64_t bags = *plan_.model_batch * std::max<std::int64_t>(feature.max_length, 1);
    dtypes.insert(dtypes.end(), {DType::kInt64, DType::kInt64, DType::kFloat32});
    shapes.insert(shapes.end(), {Shape{bags + 1}, Shape{kUnknown}, Shape{kUnknown}});
  }
  return add_op(graph_, "_InfeedDequeueVarying", {}, {{"dtypes", dtypes}, {"shapes", shapes}})
      .outputs();
}

void EstimatorTables::look_up(std::vector<Value>& batch, std::vector<Operation>& ops) {
  const NameScope scope(graph_, "tpu_embedding");
  const std::vector<Value> bags = dequeue_bags();
  ops.push_back(bags[0].op());
  if (plan_.mode == Mode::kTrain) {
    anchor_ = get_variable(graph_, kGradientAnchor, {1}, zeros_initializer(), {.collections = {}});
  }
  const std::vector<Value> lengths(batch.end() - std::ssize(options_.features), batch.end());
  batch.resize(batch.size() - lengths.size());
  for (std::size_t i = 0; i < lengths.size(); ++i) {
    const embeddings::Feature& feature = options_.features[i];
    const embeddings::Table& table = options_.tables[table_index(options_, feature.table)];
    // It stands in for the table until that has a name.
    Value unnamed;
    {
      const graph::InRegion top(graph::Access::data(graph_), nullptr);
      const Attrs attrs{{"dtype", DType::kFloat32}, {"shape", Shape{table.rows, table.width}}};
      unnamed = add_op(graph_, "VarHandleOp", {}, attrs, "unnamed_table").output(0);
    }
    const auto own = bags.begin() + static_cast<std::ptrdiff_t>(i) * ir::kBagValues;
    embeddings::Lookup& lookup = lookups_.emplace_back(embeddings::Lookup{
        .lengths = lengths[i], .feature = feature.name, .bags = {own, own + ir::kBagValues}});
    sums_.push_back(embeddings::sum_bags(unnamed, lookup.bags));
    lookup.activations = embeddings::as_activations(feature, sums_.back());
    if (anchor_) {
      catchers_.push_back(std::make_shared<GradientCatcher>(feature.name));
      lookup.activations =
          ops::with_custom_gradient({lookup.activations}, {anchor_.read()}, catchers_.back())[0];
    }
    batch.insert(batch.end(), {lookup.activations, lookup.lengths});
  }
}

std::vector<Operation> EstimatorTables::finish(std::vector<Operation>& ops) {
  // First, since a table's name could have the anchor's in it.
  std::vector<Operation> initializers = anchor_ ? hide_anchor() : std::vector<Operation>();
  std::vector<std::vector<Variable>> variables;
  for (const embeddings::Table& table : options_.tables) {
    const graph::InRegion top(graph::Access::data(graph_), nullptr);
    std::vector<Variable>& own = variables.emplace_back();
    for (const embeddings::TablePart& part : embeddings::parts_of(table.update.rule)) {
      if (own.empty() || anchor_) own.push_back(stage_.table_variable(graph_, table, part));
    }
  }
  for (std::size_t i = 0; i < sums_.size(); ++i) {
    const Variable& table = variables[table_index(options_, options_.features[i].table)][0];
    graph::rebind_variable(graph::Access::node(sums_[i]), 0, *graph::Access::data(table).handle);
  }
  if (anchor_) ops.push_back(update_tables(options_, variables, lookups_, caught_gradients()));
  return initializers;
}

std::vector<Value> EstimatorTables::caught_gradients() const {
  std::vector<Value> gradients;
  for (std::size_t i = 0; i < catchers_.size(); ++i) {
    if (gradients.emplace_back(catchers_[i]->gradient())) continue;
    log_warning(
        "Feature '{}' has no gradient, so its table gets zeros. Either the loss does not depend on "
        "it, or the optimiser was not given the trainable variable {}.",
        options_.features[i].name, kGradientAnchor);
  }
  return gradients;
}

// Keeps it and its slots out of checkpoints, which so serve with replicas and without.
std::vector<Operation> EstimatorTables::hide_anchor() {
  std::vector<Variable> hidden = variables(graph_);
  std::erase_if(hidden, [](const Variable& variable) {
    return variable.name().find(kGradientAnchor) == std::string::npos;
  });
  hidden.push_back(anchor_);
  stage_.withdraw(hidden);
  std::vector<Operation> initializers(hidden.size());
  std::ranges::transform(hidden, initializers.begin(), &Variable::initializer);
  return initializers;
}

void send_bags(Session& session, const ShardPlan& plan,
               const std::vector<std::vector<Tensor>>& step) {
  runtime::CoreQueues& queues = runtime::SessionAccess::workspace(session)->queues();
  const int parts = plan.replicas_per_batch();
  for (int replica = 0; replica < plan.replicas; ++replica) {
    const bool idle = replica / parts >= std::ssize(step);
    const std::vector<Tensor>& whole = step[idle ? 0 : replica / parts];
    std::vector<Tensor> item;
    for (std::size_t i = 0; i < whole.size(); i += ir::kBagValues) {
      const std::int64_t bags = (whole[i].size() - 1) / parts;
      const std::int64_t first = replica % parts * bags;
      const Tensor offsets =
          idle ? Tensor(DType::kInt64, {bags + 1}) : whole[i].rows(first, first + bags + 1);
      const auto places = offsets.data<std::int64_t>();
      item.insert(item.end(), {offsets, whole[i + 1].rows(places.front(), places.back()),
                               whole[i + 2].rows(places.front(), places.back())});
    }
    queues.enqueue(ir::Queue::kInfeed, replica, item);
  }
}

}  // namespace shardloop::train
