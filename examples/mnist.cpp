// Trains a 784-800-10 network on MNIST the way one would on a TPU: each core runs a replica of a
// loop that takes its share of every batch from an infeed, while the host keeps the infeed full.

#include <shardloop/shardloop.h>

#include <algorithm>
#include <cstdio>
#include <future>
#include <numeric>
#include <random>

#include "flags.h"

namespace sl = shardloop;

namespace {

constexpr const char* kUsage =
    "usage: mnist --data DIR [--epochs N] [--cores N] [--seed N]\n"
    "  --data    a folder with the four IDX files of MNIST or Fashion-MNIST, plain or gzip\n"
    "  --epochs  passes over the training set (10)\n"
    "  --cores   replicas, which must divide the batch of 1024 (8)\n"
    "  --seed    for the initial weights and the order of the images (1)\n";

constexpr std::int64_t kBatch = 1024;

// Gives the logits of uint8 images. Every call shares the same weights.
sl::Value network(const sl::Value& images) {
  const sl::VariableScope scope(images.graph(), "network", {.reuse = sl::Reuse::kIfExisting});
  const std::int64_t pixels = images.shape()[1] * images.shape()[2];
  const sl::Value x = sl::cast(sl::reshape(images, {-1, pixels}), sl::DType::kFloat32) / 255;
  const sl::Value hidden = sl::dense(x, 800, {.activation = sl::relu}, "hidden");
  return sl::dense(hidden, 10, {}, "logits");
}

// What each replica runs: `steps` updates, without a return to the host. Gives their mean loss.
sl::Value train_loop(const sl::Graph& graph, std::int64_t steps, sl::InfeedQueue& infeed) {
  sl::Adam adam(0.001);
  sl::CrossShardOptimizer optimizer(adam);  // Averages the replicas' gradients.
  const auto step = [&](const std::vector<sl::Value>& in) -> sl::Results {
    const sl::Value& total = in[0];
    const sl::Value& images = in[1];
    const sl::Value& labels = in[2];
    const sl::Value loss =
        sl::reduce_mean(sl::sparse_softmax_cross_entropy(labels, network(images)));
    return {{total + loss}, {optimizer.minimize(loss)}};
  };
  const sl::Value total = sl::repeat(graph, steps, step, {0.0}, infeed)[0];
  return sl::cross_replica_sum(total) / (steps * sl::replica_count(graph));
}

void train(const Flags& flags) {
  const sl::MnistData data = sl::read_mnist(flags.data);
  const sl::Shape& shape = data.train.images.shape();
  const std::int64_t steps = shape[0] / kBatch;
  if (steps == 0) throw std::invalid_argument("the training set is smaller than a batch of 1024");

  const sl::Graph graph;
  graph.set_seed(flags.seed);

  // The host picks a batch's rows and divides them among the cores.
  const sl::Value images = sl::placeholder(graph, sl::DType::kUInt8, {-1, shape[1], shape[2]});
  const sl::Value labels = sl::placeholder(graph, sl::DType::kUInt8, {-1});
  const sl::Value rows = sl::placeholder(graph, sl::DType::kInt64, {kBatch});
  sl::InfeedQueue infeed(
      graph, {{sl::DType::kUInt8, {kBatch, shape[1], shape[2]}}, {sl::DType::kUInt8, {kBatch}}},
      {.shards = flags.cores});
  const sl::Operation enqueue =
      infeed.split_and_enqueue({sl::gather(images, rows), sl::gather(labels, rows)});

  // The cores train.
  const sl::Value epoch_loss =
      sl::shard(graph, [&](const auto&) { return train_loop(graph, steps, infeed); }, {},
                {.shards = flags.cores, .from_all_shards = {false}})[0];

  // Testing needs no replicas.
  const sl::Value correct =
      sl::equal(sl::argmax(network(images), 1), sl::cast(labels, sl::DType::kInt64));
  const sl::Value accuracy = sl::reduce_mean(sl::cast(correct, sl::DType::kFloat32));

  sl::Session session(graph, {.cores = flags.cores});
  session.run(sl::variables_initializer(graph));

  std::vector<std::int64_t> order(shape[0]);
  std::iota(order.begin(), order.end(), 0);
  std::mt19937_64 random(flags.seed);
  const auto feed_epoch = [&] {
    std::ranges::shuffle(order, random);
    const sl::Tensor shuffled = sl::Tensor::of(order);
    for (std::int64_t i = 0; i < steps; ++i) {
      session.run(enqueue, {{images, data.train.images},
                            {labels, data.train.labels},
                            {rows, shuffled.rows(i * kBatch, (i + 1) * kBatch)}});
    }
  };

  for (int epoch = 1; epoch <= flags.epochs; ++epoch) {
    // If either side fails, the other ends with the same error.
    std::future<void> feeder = std::async(std::launch::async, feed_epoch);
    const auto loss = session.eval(epoch_loss).item<float>();
    feeder.get();
    std::printf("epoch %d of %d: loss %.4f\n", epoch, flags.epochs, loss);
    std::fflush(stdout);
  }
  const sl::Feeds test{{images, data.test.images}, {labels, data.test.labels}};
  std::printf("test accuracy: %.4f\n", session.eval(accuracy, test).item<float>());
}

}  // namespace

int main(int argc, char** argv) try {
  const Flags flags = parse_flags({argv + 1, argv + argc});
  if (flags.help) return std::fputs(kUsage, stdout) < 0 ? 1 : 0;
  train(flags);
} catch (const std::exception& error) {
  std::fprintf(stderr, "mnist: %s\n", error.what());
  return 1;
}
