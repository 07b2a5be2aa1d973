#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "checks.h"
#include "core/temp_folder.h"
#include "shardloop/events.h"
#include "shardloop/keras.h"
#include "shardloop/logging.h"
#include "thread_hosts.h"

namespace shardloop {
namespace {

constexpr std::int64_t kHostsBatch = 16;

// Each replica gets the rows that it would on one host.
Input rows_for_host_call(const InputContext& context) {
  const std::int64_t run = kHostsBatch / context.calls;
  return Dataset::range(0, 10 * kHostsBatch, 1, DType::kFloat32)
      .batch(run, {.drop_remainder = true})
      .shard(context.calls, context.call)
      .unbatch()
      .batch(*context.batch_size, {.drop_remainder = true});
}

ModelSpec model_for_hosts(const Values& batch, const ModelContext& context) {
  const Value x = reshape(sin(batch[0]), {-1, 1});
  const Value y = dense(dense(x, 5, {.activation = relu}), 1);
  const Value loss = reduce_mean(square(y - x * x));
  GradientDescent descent(0.1);
  CrossShardOptimizer optimizer(descent);
  const auto mean = [](const Values& rows) {
    return NamedMetrics{{"mean", metrics::mean(rows[0])}};
  };
  const Operation counted = global_step(context.graph).assign_add(1).op();
  return {.loss = loss,
          .train_op = group(context.graph, {optimizer.minimize(loss), counted}),
          .metrics = {mean, {y}},
          .predictions = {{"y", y}}};
}

Numbers results_of_estimator_in(const std::string& folder, InputMode input) {
  const bool evaluates_as_it_trains = input != InputMode::kPerHost;
  const Estimator estimator(
      model_for_hosts,
      {.model_dir = folder,
       .train_batch_size = kHostsBatch,
       .eval_batch_size = kHostsBatch,
       .predict_batch_size = kHostsBatch,
       .replicas = ReplicaOptions{.iterations_per_loop = 3,
                                  .input = input,
                                  .slices_outside_training = !evaluates_as_it_trains},
       .session = {.cores = 8, .threads = 1},
       .seed = 1});
  estimator.train(rows_for_host_call, {.steps = 4});
  // It goes on from the checkpoint, until the input ends.
  EXPECT_EQ(estimator.train(rows_for_host_call, {.steps = 20}).global_step, 14);
  const NamedTensors scores = estimator.evaluate(rows_for_host_call, {.steps = 2});
  const CheckpointReader saved(latest_checkpoint(folder).value());
  std::vector<Tensor> results{scores.at("mean"), scores.at("loss"), saved.read("dense/kernel"),
                              saved.read("dense_1/kernel")};
  if (!evaluates_as_it_trains) {
    results.push_back(estimator.predict(rows_for_host_call).next().value().at("y"));
  }
  return numbers(results);
}

TEST(EstimatorOnHosts, GivesTheResultsOfOneHost) {
  const LogSink sink = set_log_sink([](LogLevel, std::string_view) {});
  for (const InputMode input :
       {InputMode::kPerHost, InputMode::kPerHostV2, InputMode::kBroadcast}) {
    const TempFolder folder;
    const Numbers alone = results_of_estimator_in(folder.path() / "one", input);
    ThreadHosts(2).run([&] {
      // Only the order of the sums differs.
      EXPECT_TRUE(near(results_of_estimator_in(folder.path() / "two", input), alone, 1e-5));
    });
    EventWriter::close_shared();
  }
  set_log_sink(sink);
}

TEST(KerasOnHosts, FitsAsOneHostDoesOnTheFirstHostsData) {
  const auto fitted = [] {
    const auto network = [](const Value& x, bool) -> Results { return dense(x, 1); };
    keras::Model model(network, {.replicas = 8, .seed = 1});
    // The last batch does not divide among the replicas.
    const keras::Data data{noise<float>({35, 3}, host_index()), noise<float>({35, 1}, 7)};
    model.fit(data, {.batch_size = 16, .epochs = 2, .verbosity = keras::Verbosity::kSilent});
    return numbers(model.weights());
  };
  const Numbers alone = fitted();
  ThreadHosts(2).run([&] { EXPECT_TRUE(near(fitted(), alone, 1e-5)); });
}

}  // namespace
}  // namespace shardloop
