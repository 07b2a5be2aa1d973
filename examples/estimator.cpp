// Tells three spirals apart with an Estimator on eight replicas. Run it again on the same folder,
// and it resumes.
//
//     estimator MODEL_DIR

#include <shardloop/estimator.h>
#include <shardloop/shardloop.h>

#include <cmath>
#include <cstdio>
#include <numbers>
#include <random>

namespace sl = shardloop;

namespace {

// Points in the plane, and the arm that each lies on.
sl::Dataset spirals(std::int64_t count, unsigned seed) {
  std::mt19937 random(seed);
  std::vector<float> points;
  std::vector<std::int64_t> arms;
  for (std::int64_t i = 0; i < count; ++i) {
    const float radius = std::uniform_real_distribution<float>(0.2F, 1)(random);
    const float angle = 2 * std::numbers::pi_v<float> * static_cast<float>(i % 3) / 3 + 4 * radius +
                        std::normal_distribution<float>(0, 0.2F)(random);
    points.insert(points.end(), {radius * std::cos(angle), radius * std::sin(angle)});
    arms.push_back(i % 3);
  }
  return sl::Dataset::slices({sl::Tensor::of({count, 2}, points), sl::Tensor::of(arms)});
}

sl::Input input(const sl::InputContext& context) {
  const std::int64_t size = *context.batch_size;
  if (context.mode == sl::Mode::kPredict) return spirals(5, 2).batch(size);
  const bool trains = context.mode == sl::Mode::kTrain;
  const sl::Dataset rows = trains ? spirals(4096, 1).repeat() : spirals(1024, 3);
  return rows.batch(size, {.drop_remainder = true});
}

// This runs on the host, with all the replicas' rows.
sl::NamedMetrics scores(const std::vector<sl::Value>& arms) {
  return {{"accuracy", sl::metrics::accuracy(arms[0], arms[1])}};
}

// What one replica does with its share of a batch.
sl::ModelSpec model(const std::vector<sl::Value>& batch, const sl::ModelContext& context) {
  const sl::Value logits = sl::dense(sl::dense(batch[0], 64, {.activation = sl::relu}), 3);
  const sl::Value arm = sl::argmax(logits, 1);
  if (context.mode == sl::Mode::kPredict) return {.predictions = {{"arm", arm}}};

  const sl::Value loss = sl::losses::sparse_softmax_cross_entropy(batch[1], logits);
  if (context.mode == sl::Mode::kEvaluate)
    return {.loss = loss, .metrics = {scores, {batch[1], arm}}};

  sl::Adam adam(0.02);
  const sl::Variable step = sl::global_step(context.graph);
  return {loss, sl::CrossShardOptimizer(adam).minimize(loss, {.global_step = step})};
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 2 || argv[1][0] == '-') throw std::invalid_argument("usage: estimator MODEL_DIR");
  const sl::Estimator estimator(model, {.model_dir = argv[1],
                                        .train_batch_size = 64,
                                        .eval_batch_size = 64,
                                        .predict_batch_size = 64,
                                        .replicas = {{.iterations_per_loop = 100}},
                                        .seed = 1,
                                        .log_steps = 250});
  estimator.train(input, {.steps = 1000});

  std::printf("arms:");
  for (sl::Predictions predictions = estimator.predict(input); auto batch = predictions.next();) {
    for (const std::int64_t arm : batch->at("arm").data<std::int64_t>()) {
      std::printf(" %d", static_cast<int>(arm));
    }
  }
  const sl::NamedTensors results = estimator.evaluate(input, {.steps = 16});
  std::printf("\nstep %d, accuracy: %.4f\n",
              static_cast<int>(results.at("global_step").item<std::int64_t>()),
              results.at("accuracy").item<float>());
} catch (const std::exception& error) {
  std::fprintf(stderr, "estimator: %s\n", error.what());
  return 1;
}
