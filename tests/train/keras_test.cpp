// keras::Model. The mathematics is held to TensorFlow's by the differential cases.

#include "shardloop/keras.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <string>
#include <vector>

#include "ops/refusal.h"
#include "shardloop/layers.h"
#include "shardloop/ops.h"
#include "train/keras/batches.h"

namespace shardloop::keras {
namespace {

using trial::expect_refusal;

// Rows of three ids, whose class is whether the first is odd.
Data parity_data(std::int64_t rows) {
  std::vector<std::int32_t> ids;
  std::vector<std::int32_t> labels;
  for (std::int32_t row = 0; row < rows; ++row) {
    ids.insert(ids.end(), {row % 10, 10 + row % 3, 10 + row % 7});
    labels.push_back(row % 2);
  }
  return {Tensor::of({rows, 3}, ids), Tensor::of(labels)};
}

Model parity_model(int replicas, OptimizerOptions optimizer = {.learning_rate = 0.05}) {
  const auto network = [](const Value& ids, bool /*training*/) {
    return dense(reduce_mean(embedding(ids, 17, 4), 1), 2);
  };
  return Model(network, {.loss = {Measure::kSparseCategoricalCrossentropy, {.from_logits = true}},
                         .metrics = {Measure::kSparseCategoricalAccuracy},
                         .optimizer = std::move(optimizer),
                         .replicas = replicas,
                         .seed = 1});
}

// Replicas add the same terms in another order.
void expect_nearly_same(const Tensor& a, const Tensor& b) {
  EXPECT_THAT(a.to_vector<float>(),
              testing::Pointwise(testing::FloatNear(1e-5F), b.to_vector<float>()));
}

constexpr Verbosity kQuiet = Verbosity::kSilent;

TEST(KerasModelTest, LearnsWithOneProgramForEachFormOfBatch) {
  Model model = parity_model(1);
  const Data data = parity_data(100);
  const FitOptions options{
      .batch_size = 20, .epochs = 10, .validation_split = 0.2, .verbosity = kQuiet};
  const std::vector<Logs> history = model.fit(data, options);
  ASSERT_EQ(history.size(), 10);
  EXPECT_LT(history.back()["loss"], history.front()["loss"] / 4);
  EXPECT_EQ(history.back()["val_sparse_categorical_accuracy"], 1);
  const std::int64_t compiled = model.session().compilations();
  model.fit(data, options);
  EXPECT_EQ(model.session().compilations(), compiled);
  EXPECT_EQ(model.variables().size(), 3);
}

TEST(KerasModelTest, SeventyRowsOnEightCoresGiveOneCoresResults) {
  const Data data = parity_data(70);
  for (const Rule rule : {Rule::kAdam, Rule::kAdagrad, Rule::kNadam}) {
    const OptimizerOptions optimizer{.rule = rule, .learning_rate = 0.05, .global_clip_norm = 0.1};
    Model one = parity_model(1, optimizer);
    Model eight = parity_model(8, optimizer);
    one.predict(data.x);
    eight.predict(data.x);
    eight.set_weights(one.weights());
    const FitOptions options{
        .batch_size = 64, .epochs = 3, .class_weights = {1, 2}, .verbosity = kQuiet};
    const Logs wanted = one.fit(data, options).back();
    const Logs found = eight.fit(data, options).back();
    for (const auto& entry : wanted.entries)
      EXPECT_NEAR(found[entry.name], wanted[entry.name], 1e-6);
    for (int i = 0; i < 3; ++i) expect_nearly_same(eight.weights()[i], one.weights()[i]);
    expect_nearly_same(eight.predict(data.x, {.batch_size = 64}),
                       one.predict(data.x, {.batch_size = 70}));
  }
}

TEST(KerasModelTest, StepsByItsRateOrSchedule) {
  const auto network = [](const Value& x, bool /*training*/) {
    return dense(x, 1, {.use_bias = false, .kernel_initializer = zeros_initializer()});
  };
  const Data data{Tensor::of<float>({1, 1}, {1}), Tensor::of<float>({1})};
  Model fixed(network, {.optimizer = {.rule = Rule::kSgd, .learning_rate = 0.25}});
  EXPECT_EQ(fixed.train_on_batch(data)["loss"], 1);
  fixed.set_learning_rate(0.125);
  EXPECT_EQ(fixed.train_on_batch(data)["loss"], 0.25);
  EXPECT_EQ(fixed.weights()[0].item<float>(), 0.625F);

  const auto rising = [](const Value& step) { return cast(step, DType::kFloat32) / 4; };
  Model scheduled(network, {.optimizer = {.rule = Rule::kSgd, .schedule = rising}});
  scheduled.fit(data, {.epochs = 2, .verbosity = kQuiet});
  EXPECT_EQ(scheduled.weights()[0].item<float>(), 0.5F);
  EXPECT_THROW(scheduled.set_learning_rate(1), FailedPreconditionError);
}

// Reports a score for each epoch, and notes the weights that had it.
class KerasScorer final : public Callback {
 public:
  explicit KerasScorer(Model& model) : model_(&model) {}
  void on_epoch_end(std::int64_t epoch, Logs& logs) override {
    logs.set("score", Tensor::scalar(std::vector{3.0, 1.0, 2.0, 1.5, 0.0}.at(epoch)));
    kernels.push_back(model_->weights()[1]);
  }

  std::vector<Tensor> kernels;

 private:
  Model* model_;
};

TEST(KerasModelTest, StopsEarlyAndRestoresTheBestWeights) {
  Model model = parity_model(1);
  KerasScorer scorer(model);
  EarlyStopping stopping({.monitor = "score", .patience = 2, .restore_best = &model});
  FitOptions options{.epochs = 5, .verbosity = kQuiet, .callbacks = {&scorer, &stopping}};
  EXPECT_EQ(model.fit(parity_data(8), options).size(), 4);
  EXPECT_EQ(stopping.state().best_epoch, 1);
  EXPECT_EQ(model.weights()[1].to_vector<float>(), scorer.kernels[1].to_vector<float>());
  options.callbacks = {&stopping};
  EXPECT_THROW(model.fit(parity_data(8), options), NotFoundError);
}

TEST(KerasModelTest, RefusesWhatDoesNotFit) {
  Model model = parity_model(8);
  const Data data = parity_data(8);
  const Tensor large = Tensor::of({8, 3}, std::vector<std::int32_t>(24, 17));
  const Tensor twos = Tensor::of(std::vector<std::int32_t>(8, 2));
  expect_refusal("unequal lengths, [8,7]", [&] { model.evaluate({data.x, data.y.rows(0, 7)}); });
  expect_refusal("[0, 17)", [&] { model.train_on_batch({large, data.y}); });
  expect_refusal("labels", [&] { model.train_on_batch({data.x, twos}); });
  expect_refusal("need labels", [&] { model.evaluate({data.x}); });
  expect_refusal("no rows", [&] { model.predict(data.x.rows(0, 0)); });
  expect_refusal("batch size", [&] { model.predict(data.x, {.batch_size = 0}); });
  expect_refusal("validation_split", [&] { model.fit(data, {.validation_split = 1}); });
  expect_refusal("has 3 weights", [&] { model.set_weights({}); });
  expect_refusal("momentum", [] { parity_model(1, {.momentum = 2}); });
  const std::stop_source source;
  std::stop_source(source).request_stop();
  EXPECT_THROW(model.fit(data, {.verbosity = kQuiet, .stop = source.get_token()}), CancelledError);
}

TEST(KerasBatchesTest, EachShuffledPassKeepsRowsTogetherAndHasThemAll) {
  const std::vector<std::int32_t> numbers{0, 1, 2, 3, 4, 5, 6};
  const std::vector<std::string> words{"0", "1", "2", "3", "4", "5", "6"};
  ArrayBatches batches({Tensor::of(numbers), Tensor::of(words)}, 3, 5);
  EXPECT_EQ(batches.count(), 3);
  std::vector<std::vector<std::int32_t>> passes(2);
  for (std::vector<std::int32_t>& seen : passes) {
    batches.rewind();
    while (const std::optional<Batch> batch = batches.next()) {
      for (std::int64_t i = 0; i < (*batch)[0].size(); ++i) {
        seen.push_back((*batch)[0].data<std::int32_t>()[i]);
        EXPECT_EQ((*batch)[1].data<std::string>()[i], std::to_string(seen.back()));
      }
    }
    EXPECT_TRUE(std::ranges::is_permutation(seen, numbers));
  }
  EXPECT_NE(passes[0], passes[1]);
}

}  // namespace
}  // namespace shardloop::keras
