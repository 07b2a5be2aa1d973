#include <gtest/gtest.h>

#include "checks.h"
#include "core/temp_folder.h"
#include "shardloop/embedding.h"
#include "shardloop/estimator.h"

namespace shardloop {
namespace {

// Examples with the ids {1}, {}, {1, 2} and {0}.
Input four_bags(const InputContext& context) {
  const Graph& graph = context.graph;
  return Values{constant(graph, Tensor::of({4, 2}, Dims{0, 0, 2, 0, 2, 1, 3, 0})),
                constant(graph, ints({1, 1, 2, 0})), constant(graph, Tensor::of(Dims{4, 2}))};
}

ModelSpec sum_of_activations(const Values& batch, const ModelContext& context) {
  ModelSpec spec{.loss = reduce_sum(batch[0])};
  if (context.mode != Mode::kTrain) return spec;
  Adagrad adagrad(1.0);
  spec.train_op = CrossShardOptimizer(adagrad, {.reduction = Reduction::kSum})
                      .minimize(spec.loss, {.global_step = global_step(context.graph)});
  return spec;
}

TEST(EstimatorTablesTest, TrainOnTwoCoresAndEvaluateOnFour) {
  const TempFolder folder;
  const embeddings::Table table{.name = "t",
                                .rows = 4,
                                .width = 1,
                                .combiner = Combiner::kSum,
                                .initializer = zeros_initializer(),
                                .update = {.learning_rate = 1}};
  EstimatorOptions options{.model_dir = folder.path(),
                           .train_batch_size = 4,
                           .eval_batch_size = 4,
                           .replicas = ReplicaOptions(),
                           .session = {.cores = 2},
                           .log_steps = 0,
                           .embeddings = {{.tables = {table}, .features = {{"f", "t"}}}}};
  Estimator(sum_of_activations, options).train(four_bags, {.steps = 3});
  const CheckpointReader reader(latest_checkpoint(options.model_dir).value());
  EXPECT_EQ(numbers(reader.read("t")), (Numbers{-3, -6, -3, 0}));

  options.session.cores = 4;
  // Replica 0 has just the first example.
  const NamedTensors results =
      Estimator(sum_of_activations, options).evaluate(four_bags, {.steps = 1});
  EXPECT_EQ(numbers(results.at("loss")), Numbers{-6});

  options.replicas.reset();
  EXPECT_TRUE(refuses({"need replicas"}, [&] {
    Estimator(sum_of_activations, options).train(four_bags, {.steps = 1});
  }));
  EventWriter::close_shared();
}

}  // namespace
}  // namespace shardloop
