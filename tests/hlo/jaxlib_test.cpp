// Whole models train from their text on jaxlib, whose XLA is newer than the CPU plugin's.

#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <functional>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "core/errors.h"
#include "hlo/comparison.h"
#include "shardloop/layer_math.h"
#include "shardloop/layers.h"
#include "shardloop/ops.h"
#include "shardloop/optimizers.h"
#include "shardloop/partition.h"
#include "shardloop/recurrent.h"
#include "shardloop/replicas.h"
#include "shardloop/spatial.h"

namespace shardloop::hlo {
namespace {

// Three steps, each of sums of hundreds of terms in another order. A wrong rule moves the weights
// by thousands of times as much.
constexpr double kModelUnits = 64;
constexpr int kModelClasses = 5;

struct Model {
  std::string name;
  Workload workload;
  int devices = 1;
};

Model trained(const std::string& name, int replicas, int devices,
              const std::function<Value(Workload&)>& input,
              const std::function<Value(const Value&)>& logits) {
  Workload w{.steps = 3};
  w.graph.set_seed(7);
  const Value x = input(w);
  Momentum momentum(0.1);
  CrossShardOptimizer optimizer(momentum);
  const auto step = [&](const std::vector<Value>& in) {
    const Value loss = reduce_mean(sparse_softmax_cross_entropy(in[1], logits(in[0])));
    return Results({expand_dims(loss, 0)}, {optimizer.minimize(loss)});
  };
  w.fetch(
      shard(w.graph, step, {x, w.integers({x.shape()[0]}, kModelClasses)}, {.shards = replicas}));
  return {name, w, devices};
}

Value perceptron(const Value& x) { return dense(dropout(relu(dense(x, 32)), 0.25), kModelClasses); }

Value convolutional(const Value& x) {
  const auto filter = [&](const char* name, const Shape& shape) {
    return get_variable(x.graph(), name, shape, glorot_uniform_initializer());
  };
  Value y = max_pool(relu(conv2d(x, filter("a", {3, 3, 2, 4}), {.padding = Padding::kSame})));
  y = depthwise_conv2d(y, filter("b", {2, 2, 4, 1}), {.dilations = {2, 1}});
  y = conv2d(y, filter("c", {2, 3, 4, 6}), {.strides = {2, 2}, .padding = Padding::kSame});
  return dense(reduce_mean(y, {1, 2}), kModelClasses);
}

Value gru(const Value& ids) {
  return dense(recurrent(embedding(ids, 30, 6), 8, {.bidirectional = true, .mask = ids > 4}),
               kModelClasses);
}

Value small_bert(const Value& ids) {
  const Shape& shape = ids.shape();
  Value x = layer_norm(embedding(ids, 30, 16) +
                       embedding(range(constant(ids.graph(), 0), shape[1]), shape[1], 16));
  const Value hidden = reshape(cast(ids < 4, DType::kFloat32) * -10000, {shape[0], 1, 1, shape[1]});
  const auto heads = [&] {
    return transpose(reshape(dense(x, 16), {shape[0], shape[1], 2, 8}), {0, 2, 1, 3});
  };
  const Value queries = heads();
  const Value scores = matmul(queries, heads(), {false, true}) * 0.35 + hidden;
  const Value context = matmul(dropout(softmax(scores), 0.1), heads());
  x = layer_norm(x + dense(reshape(transpose(context, {0, 2, 1, 3}), x.shape().dims()), 16));
  x = layer_norm(x + dense(gelu(dense(x, 32)), 16));
  return dense(tanh(dense(gather(x, 0, 1), 16)), kModelClasses);
}

std::vector<Model> models() {
  const auto numbers = [](const Shape& shape) {
    return [shape](Workload& w) { return w.numbers(shape); };
  };
  const auto ids = [](Workload& w) { return w.integers({8, 6}, 30); };
  const auto in_parts = [](const Value& x) { return convolutional(partition(x, {1, 2, 1, 1})); };
  return {trained("perceptron", 2, 2, numbers({16, 12}), perceptron),
          trained("convolutional", 2, 1, numbers({4, 10, 10, 2}), convolutional),
          trained("gru", 1, 1, ids, gru), trained("bert", 4, 2, ids, small_bert),
          trained("partitioned", 2, 4, numbers({4, 10, 10, 2}), in_parts)};
}

// Leaves in `folder` what run_on_jaxlib.py reads.
class JaxlibJob {
 public:
  JaxlibJob(const Model& model, std::filesystem::path folder)
      : model_(model), folder_(std::move(folder)), program_(prepared(model.workload)) {
    const Module module = whole_module(program_, model.devices);
    checks_ = module.checks;
    std::filesystem::create_directories(folder_);
    std::ofstream(folder_ / "module.mlir") << module.text;
    const Spread spread = spread_over(program_, model.devices);
    EXPECT_EQ(spread.devices * spread.partitions, model.devices);
    std::ofstream plan(folder_ / "plan.txt");
    plan << spread.devices << ' ' << spread.partitions << ' ' << model.workload.steps << '\n';

    Session session(model.workload.graph, {.backend = "cpu"});
    session.run(variables_initializer(model.workload.graph));
    int number = 0;
    const auto add = [&](const Tensor& tensor, int next_from) {
      std::ofstream(folder_ / fmt::format("argument{}", number++), std::ios::binary)
          .write(reinterpret_cast<const char*>(tensor.bytes()), byte_count(tensor));
      plan << fmt::format("{} {} {}\n", tensor.dtype(), tensor.shape(), next_from);
    };
    for (const Feed& feed : model.workload.feeds) add(feed.tensor, -1);
    int result = program_.fetch_count();
    for (const ir::StateSlot& slot : program_.state) {
      const Variable variable = variable_named(slot.name);
      if (variable && slot.written) results_[slot.name] = result;
      // Other slots count a random op's steps.
      add(variable ? session.eval(variable) : Tensor::scalar(std::int64_t{0}),
          slot.written ? result++ : -1);
    }
    for (const Tensor& constant : module.constants) add(constant, -1);
  }

  // As `outcome` gives them.
  std::vector<Tensor> results() const {
    const auto result = [&](int i) {
      const ir::Type& type = program_.type(program_.main.results[i]);
      return read(i, Tensor(type.dtype, type.shape));
    };
    const auto count = static_cast<int>(program_.main.results.size());
    if (!checks_.empty())
      throw_if_failed(checks_, read(count, Tensor(DType::kInt32, {kStatusSize})));
    std::vector<Tensor> all;
    all.reserve(count);
    for (int i = 0; i < program_.fetch_count(); ++i) all.push_back(result(i));
    for (const Variable& variable : variables(model_.workload.graph)) {
      all.push_back(result(results_.at(variable.name())));
    }
    return all;
  }

 private:
  static std::streamsize byte_count(const Tensor& tensor) {
    return tensor.size() * static_cast<std::streamsize>(size_of(tensor.dtype()));
  }

  Variable variable_named(const std::string& name) const {
    for (const Variable& variable : variables(model_.workload.graph)) {
      if (variable.name() == name) return variable;
    }
    return {};
  }

  Tensor read(int result, Tensor into) const {
    std::ifstream file(folder_ / fmt::format("result{}", result), std::ios::binary);
    EXPECT_TRUE(file.read(reinterpret_cast<char*>(into.bytes()), byte_count(into)));
    return into;
  }

  const Model& model_;
  std::filesystem::path folder_;
  ir::Program program_;
  std::vector<Check> checks_;
  std::map<std::string, int> results_;
};

TEST(Jaxlib, TrainsTheModelsFromTheirText) {
  char* python = std::getenv("SHARDLOOP_JAX_PYTHON");
  if (python == nullptr || *python == 0)
    GTEST_SKIP() << "SHARDLOOP_JAX_PYTHON names no Python that has JAX";
  std::string folder = testing::TempDir() + fmt::format("shardloop-jaxlib-{}", getpid());
  const std::vector<Model> all = models();
  std::vector<JaxlibJob> jobs;
  jobs.reserve(all.size());
  for (const Model& model : all) jobs.emplace_back(model, folder + '/' + model.name);

  std::string script = "tests/hlo/run_on_jaxlib.py";
  const std::array<char*, 4> arguments{python, script.data(), folder.data(), nullptr};
  pid_t child = 0;
  int status = 0;
  ASSERT_EQ(posix_spawn(&child, python, nullptr, nullptr, arguments.data(), environ), 0);
  ASSERT_EQ(waitpid(child, &status, 0), child);
  if (WIFEXITED(status) && WEXITSTATUS(status) == 77) {
    std::filesystem::remove_all(folder);
    GTEST_SKIP() << python << " has no JAX";
  }
  ASSERT_EQ(status, 0) << "the modules are in " << folder;
  for (std::size_t i = 0; i < all.size(); ++i) {
    SCOPED_TRACE(all[i].name);
    expect_agreement(jobs[i].results(), outcome(all[i].workload, "cpu"), kModelUnits);
  }
  std::filesystem::remove_all(folder);
}

}  // namespace
}  // namespace shardloop::hlo
