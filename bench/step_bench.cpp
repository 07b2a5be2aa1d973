// Whole training steps: forward, backward and update in float32, fed from the caller's memory and
// returning the loss. They are the steps of workloads.py, but for `bert`.

#include <benchmark/benchmark.h>

#include <chrono>
#include <random>
#include <vector>

#include "shardloop/recurrent.h"
#include "shardloop/shardloop.h"

namespace shardloop {
namespace {

constexpr std::int64_t kPixels = 784;
constexpr std::int64_t kHidden = 800;
constexpr std::int64_t kClasses = 10;
constexpr std::int64_t kWords = 30000;
constexpr std::int64_t kTokens = 512;

enum class Model : std::uint8_t { kSoftmax, kMlp, kConv, kBiGru };

struct Workload {
  std::int64_t batch;
  Model model;
  int replicas = 0;  // Not replicated if 0.
  std::int64_t length = kPixels;

  bool reads_text() const { return model == Model::kBiGru; }
  std::int64_t classes() const { return reads_text() ? 2 : kClasses; }
};

Value train_step(const Workload& workload, Value x, const Value& labels) {
  DenseOptions options{.kernel_initializer = truncated_normal_initializer(0, 0.02),
                       .bias_initializer = truncated_normal_initializer(0, 0.02)};
  if (workload.model == Model::kMlp) x = relu(dense(x, kHidden, options));
  if (workload.model == Model::kConv) {
    x = reshape(x, {-1, 28, 28, 1});
    for (const std::int64_t filters : {32, 64}) {
      const VariableScope scope(x.graph(), "conv", {.unique = true});
      const auto weights = [&](const char* name, const Shape& shape) {
        return get_variable(x.graph(), name, shape, options.kernel_initializer);
      };
      x = conv2d(x, weights("kernel", {5, 5, x.shape()[3], filters}), {.padding = Padding::kSame});
      x = max_pool(relu(bias_add(x, weights("bias", {filters}))));
    }
    x = relu(dense(reshape(x, {-1, 3136}), 1024, options));
  }
  if (workload.model == Model::kBiGru) {
    x = recurrent(embedding(x, kWords, 128), 256,
                  {.return_sequences = true, .bidirectional = true});
    x = reduce_mean(x, 1);
  }
  const Value loss =
      reduce_mean(sparse_softmax_cross_entropy(labels, dense(x, workload.classes(), options)));

  Adam adam(1e-4);
  GradientDescent sgd(0.01);
  Optimizer& plain = workload.model != Model::kSoftmax ? static_cast<Optimizer&>(adam) : sgd;
  CrossShardOptimizer sharded(plain);
  const ControlDependencies after(x.graph(),
                                  {(workload.replicas > 0 ? sharded : plain).minimize(loss)});
  return identity(loss);
}

Feeds random_batch(const Workload& workload, const Value& x, const Value& labels) {
  std::mt19937 random(0);
  Feeds feeds{{x, Tensor(x.dtype(), x.shape())}, {labels, Tensor(labels.dtype(), labels.shape())}};
  if (workload.reads_text()) {
    for (std::int32_t& word : feeds[0].tensor.data<std::int32_t>()) {
      word = std::uniform_int_distribution<std::int32_t>(0, kWords - 1)(random);
    }
  } else {
    for (float& pixel : feeds[0].tensor.data<float>()) {
      pixel = std::uniform_real_distribution<float>()(random);
    }
  }
  for (std::int32_t& label : feeds[1].tensor.data<std::int32_t>()) {
    label = std::uniform_int_distribution<std::int32_t>(0, workload.classes() - 1)(random);
  }
  return feeds;
}

void step(benchmark::State& state, const Workload& workload) {
  const auto start = std::chrono::steady_clock::now();
  const Graph graph;
  graph.set_seed(0);
  const Value x = placeholder(graph, workload.reads_text() ? DType::kInt32 : DType::kFloat32,
                              {workload.batch, workload.length});
  const Value labels = placeholder(graph, DType::kInt32, {workload.batch});
  const auto replica = [&](const std::vector<Value>& in) {
    return train_step(workload, in[0], in[1]);
  };
  const Value loss =
      workload.replicas == 0
          ? replica({x, labels})
          : reduce_mean(shard(graph, replica, {x, labels}, {.shards = workload.replicas})[0]);

  Session session(graph);
  session.run(variables_initializer(graph));
  const Feeds feeds = random_batch(workload, x, labels);
  const auto first = session.eval(loss, feeds).item<float>();
  const std::chrono::duration<double> setup = std::chrono::steady_clock::now() - start;
  float last = first;
  for ([[maybe_unused]] auto iteration : state) last = session.eval(loss, feeds).item<float>();
  state.counters = {{"first_step_s", setup.count()}, {"first_loss", first}, {"last_loss", last}};
  if (!(last < first)) state.SkipWithError("the loss did not fall");
}

void in_wall_time(benchmark::internal::Benchmark* benchmark) {
  benchmark->UseRealTime()->Unit(benchmark::kMillisecond);
}

BENCHMARK_CAPTURE(step, softmax, {100, Model::kSoftmax})->Apply(in_wall_time);
BENCHMARK_CAPTURE(step, mlp_small, {10, Model::kMlp})->Apply(in_wall_time);
BENCHMARK_CAPTURE(step, mlp, {1024, Model::kMlp})->Apply(in_wall_time);
BENCHMARK_CAPTURE(step, mlp_1_replica, {1024, Model::kMlp, 1})->Apply(in_wall_time);
BENCHMARK_CAPTURE(step, mlp_8_replicas, {1024, Model::kMlp, 8})->Apply(in_wall_time);
BENCHMARK_CAPTURE(step, conv, {128, Model::kConv})->Apply(in_wall_time);
BENCHMARK_CAPTURE(step, bigru, {64, Model::kBiGru, 0, kTokens})->Apply(in_wall_time);
BENCHMARK_CAPTURE(step, bigru_8_replicas, {64, Model::kBiGru, 8, kTokens})->Apply(in_wall_time);

}  // namespace
}  // namespace shardloop

BENCHMARK_MAIN();
