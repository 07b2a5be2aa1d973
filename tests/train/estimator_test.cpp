#include "shardloop/estimator.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "checks.h"
#include "core/temp_folder.h"
#include "shardloop/events.h"
#include "shardloop/logging.h"
#include "train/estimator/progress.h"
#include "train/estimator/shard_plan.h"

namespace shardloop {
namespace {

using std::chrono::seconds;
using testing::ElementsAre;

// Batches of the numbers from 0 up to `count`.
InputFunction numbers_up_to(std::int64_t count) {
  return [count](const InputContext& context) {
    return Dataset::range(0, count, 1, DType::kFloat32)
        .batch(*context.batch_size, {.drop_remainder = context.mode != Mode::kPredict});
  };
}

// Each step adds all the replicas' rows to "total".
ModelSpec summing_model(const Values& batch, const ModelContext& context) {
  const Variable total = get_variable(context.graph, "total", {}, zeros_initializer());
  const Value sum = reduce_sum(batch[0]);
  const auto mean = [](const Values& rows) {
    return NamedMetrics{{"mean", metrics::mean(rows[0])}};
  };
  return {.loss = sum,
          .train_op = group(context.graph, {total.assign_add(cross_replica_sum(sum)).op(),
                                            global_step(context.graph).assign_add(1).op()}),
          .metrics = {mean, {batch[0] + total}},
          .predictions = {{"shifted", batch[0] + total}}};
}

class EstimatorTest : public testing::Test {
 protected:
  EstimatorTest()
      : sink_(set_log_sink([this](LogLevel, std::string_view line) { log_.emplace_back(line); })) {}
  ~EstimatorTest() override {
    set_log_sink(sink_);
    EventWriter::close_shared();
  }

  EstimatorOptions options(const std::string& name, std::optional<ReplicaOptions> replicas) const {
    return {.model_dir = folder_.path() / name,
            .train_batch_size = 4,
            .eval_batch_size = 4,
            .predict_batch_size = 4,
            .replicas = std::move(replicas),
            .session = {.cores = 2}};
  }

  TempFolder folder_;
  Texts log_;
  LogSink sink_;
};

TEST_F(EstimatorTest, TrainsResumesEvaluatesAndPredicts) {
  const std::vector<std::optional<ReplicaOptions>> kinds{
      std::nullopt, ReplicaOptions{.iterations_per_loop = 3},
      ReplicaOptions{.input = InputMode::kPerHostV2}};
  for (std::size_t i = 0; i < kinds.size(); ++i) {
    const Estimator estimator(summing_model, options(std::to_string(i), kinds[i]));
    const TrainResult first = estimator.train(numbers_up_to(100), {.steps = 4});
    EXPECT_EQ(first.global_step, 4);
    EXPECT_EQ(first.loss, kinds[i] ? 12 + 13 : 12 + 13 + 14 + 15);
    // The input ends after one more.
    EXPECT_EQ(estimator.train(numbers_up_to(7), {.max_steps = 9}).global_step, 5);
    EXPECT_FALSE(estimator.train(nullptr, {.max_steps = 5}).loss);

    const double total = 120 + 6;
    const NamedTensors scores = estimator.evaluate(numbers_up_to(11), {.steps = 2});
    EXPECT_EQ(scores.at("mean").item<float>(), total + 3.5);
    EXPECT_EQ(scores.at("global_step").item<std::int64_t>(), 5);
    EXPECT_THAT(log_, testing::Contains(testing::StartsWith("drop_remainder left 3 rows")));
    log_.clear();

    Predictions predictions = estimator.predict(numbers_up_to(5));
    EXPECT_EQ(predictions.next().value().at("shifted").size(), 4);
    EXPECT_THAT(numbers(predictions.next().value().at("shifted")), ElementsAre(total + 4));
    EXPECT_FALSE(predictions.next());
    EXPECT_FALSE(predictions.next());
  }
}

TEST_F(EstimatorTest, WarmStartsAndEvaluatesEachCheckpoint) {
  const Estimator first(summing_model, options("first", ReplicaOptions()));
  first.train(numbers_up_to(4), {.steps = 1});
  EstimatorOptions later = options("later", ReplicaOptions());
  later.warm_start_from = first.options().model_dir;
  later.save_checkpoints = {.steps = 2};
  train_and_evaluate(Estimator(summing_model, later), numbers_up_to(100), numbers_up_to(4),
                     {{.steps = 3}, {.steps = 1}, seconds(0)});
  Numbers means;
  for (const ScalarEvent& event : read_scalars(later.model_dir + "/eval")) {
    if (event.tag == "mean") means.push_back(event.value);
  }
  EXPECT_THAT(means, ElementsAre(6 + 28 + 1.5, 6 + 66 + 1.5));
}

TEST_F(EstimatorTest, AnErrorInTheInputEndsALoopAsItself) {
  const auto input = [](const InputContext&) {
    return Dataset::generated({{DType::kFloat32, {4}}}, [](const std::vector<Tensor>&) {
      return [count = 0]() mutable {
        if (++count > 3) throw std::domain_error("from the input");
        return std::optional(std::vector{floats({1, 2, 3, 4})});
      };
    });
  };
  const Estimator estimator(summing_model, options("run", {{.iterations_per_loop = 1000}}));
  EXPECT_THROW(estimator.train(input, {.steps = 1000}), std::domain_error);
}

TEST_F(EstimatorTest, AStopEndsALoop) {
  std::stop_source source;
  const LogSink quiet = set_log_sink([&](LogLevel, std::string_view line) {
    if (line.starts_with("train: step 1 ")) source.request_stop();
  });
  const std::int64_t many = std::int64_t{1} << 40;
  const Estimator estimator(summing_model, options("run", {{.iterations_per_loop = many}}));
  EXPECT_TRUE(fails(ErrorCode::kCancelled, {}, [&] {
    estimator.train(numbers_up_to(1 << 20), {.steps = many, .stop = source.get_token()});
  }));
}

TEST(ShardPlan, DividesTheBatchAmongHostsAndReplicas) {
  struct Row {
    ReplicaOptions replicas;
    Mode mode;
    Dims wanted;  // Calls, batches from each, their size, the model's size, the last call's host.
  };
  const std::vector<Row> rows{
      {{.input = InputMode::kPerShard}, Mode::kTrain, {32, 1, 2, 2, 3}},
      {{.input = InputMode::kPerHost}, Mode::kTrain, {4, 1, 16, 2, 3}},
      {{.input = InputMode::kPerHostV2}, Mode::kEvaluate, {4, 8, 2, 2, 3}},
      {{.input = InputMode::kPerHostV2, .cores_per_replica = 16}, Mode::kTrain, {2, 1, 32, 32, 2}},
      {{.input = InputMode::kBroadcast}, Mode::kPredict, {1, 1, 64, 64, 0}},
      {{.slices_outside_training = true}, Mode::kPredict, {1, 1, 64, 2, 0}},
      {{.evaluates = false}, Mode::kEvaluate, {1, 1, 64, 64, 0}},
      {{.count = 1}, Mode::kEvaluate, {1, 1, 64, 64, 0}},
  };
  const auto plan_for = [](const ReplicaOptions& replicas, Mode mode) {
    return train::plan_shards({"run", 64, 64, 64, replicas, {.cores = 32}}, mode, 4);
  };
  for (const Row& row : rows) {
    const train::ShardPlan plan = plan_for(row.replicas, row.mode);
    EXPECT_EQ((Dims{plan.calls, plan.batches_per_call, *plan.input_batch, *plan.model_batch,
                    plan.input_context(Graph(), plan.calls - 1).host}),
              row.wanted);
  }
  EXPECT_TRUE(refuses({"spans hosts"}, [&] { plan_for({.cores_per_replica = 16}, Mode::kTrain); }));
  EXPECT_TRUE(refuses({"three conditions"}, [&] { plan_for({}, Mode::kEvaluate); }));
  EXPECT_TRUE(refuses({"for one replica"},
                      [&] { plan_for({.input = InputMode::kPerHostV2}, Mode::kPredict); }));
}

TEST(LoopLength, FollowsTheLatestTwentyLoops) {
  train::LoopLength length({.time_per_loop = seconds(20)});
  EXPECT_EQ(length.next(), 1);
  length.record(1, seconds(100));
  EXPECT_EQ(length.next(), 1);
  for (int i = 0; i < 19; ++i) length.record(10, seconds(1));
  EXPECT_EQ(length.next(), 4);
  length.record(10, seconds(1));
  EXPECT_EQ(length.next(), 200);
}

TEST(EstimatorProgress, ForgetsTheTimeOfCompilation) {
  Texts lines;
  const train::Progress::Clock::time_point start;
  train::Progress progress({.activity = "train",
                            .first_step = 10,
                            .last_step = 4011,
                            .batch_size = 8,
                            .tell = [&](std::string_view line) { lines.emplace_back(line); },
                            .log_steps = 100},
                           start);
  for (int i = 0; i <= 20; ++i) progress.update(11 + i, 0.5, start + seconds(10 + 2 * i));
  progress.finish();
  EXPECT_THAT(
      lines,
      ElementsAre("train: step 11 of 4011, loss = 0.5, 0.1 steps/s, 0.8 examples/s, 11:06:40 left",
                  "train: step 26 of 4011, loss = 0.5, 0.5 steps/s, 4 examples/s, 2:12:50 left",
                  "train: step 31 of 4011, loss = 0.5, 0.5 steps/s, 4 examples/s, 2:12:40 left"));
}

}  // namespace
}  // namespace shardloop
