#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>
#include <numeric>

#include "backend/targets.h"
#include "core/tensors.h"
#include "ops/call.h"
#include "ops/cases.h"
#include "ops/refusal.h"
#include "ops/table.h"
#include "shardloop/gradients.h"
#include "shardloop/ops.h"
#include "shardloop/replicas.h"
#include "shardloop/session.h"

namespace shardloop::trial {
namespace {

using testing::ElementsAre;

constexpr std::int64_t kCount = 20001;

std::vector<double> draw(const Value& value) {
  return to_array(Session(value.graph()).eval(value)).values;
}

double normal_mass(double x) { return std::erfc(-x / std::numbers::sqrt2) / 2; }

// Kolmogorov and Smirnov's test, which a true sample fails once in a thousand seeds. `slack` allows
// for rounding the numbers.
void expect_distribution(std::vector<double> sample, double (*mass_below)(double),
                         double slack = 0) {
  std::ranges::sort(sample);
  const auto count = static_cast<double>(sample.size());
  double distance = 0;
  for (std::size_t i = 0; i < sample.size(); ++i) {
    distance = std::max(distance, std::abs(mass_below(sample[i]) - (i + 0.5) / count));
  }
  EXPECT_LT(distance, 1.95 / std::sqrt(count) + slack);
}

// Within four deviations of the count that `chance` predicts.
void expect_frequency(const std::vector<double>& sample, double value, double chance) {
  const auto count = static_cast<double>(sample.size());
  EXPECT_NEAR(std::ranges::count(sample, value), chance * count,
              4 * std::sqrt(count * chance * (1 - chance)))
      << "of " << value;
}

// For independent standard normal numbers, within four deviations of zero.
void expect_uncorrelated(const std::vector<double>& x, const std::vector<double>& y, int lag = 0) {
  const double sum = std::inner_product(x.begin() + lag, x.end(), y.begin(), 0.0);
  EXPECT_LT(std::abs(sum), 4 * std::sqrt(x.size()));
}

// 1,001 numbers from any random op. `amount` is the value that gives that size.
Value sample(std::string_view type, const Value& amount, std::int64_t seed) {
  const Graph graph = amount.graph();
  const bool classes = type.ends_with("Multinomial");
  ops::Operands inputs{expand_dims(amount, 0)};
  if (classes) inputs = {zeros(graph, {1, 50}), amount};
  if (type == "RandomShuffle") inputs = {range(0, amount)};
  Attrs attrs{{"seed", seed}};
  if (type.starts_with("Stateless")) {
    attrs.clear();
    inputs.emplace_back(Dims{seed, 0});
  }
  if (type.ends_with("Int")) inputs.insert(inputs.end(), {0, 1000});
  return ops::call(type, inputs, attrs);
}

TEST(RandomOps, RepeatForASeedHoweverTheyAreRun) {
  for (const std::string_view type : kRandomOps) {
    SCOPED_TRACE(type);
    const Graph graph;
    const Value amount = placeholder(graph, DType::kInt32, {});
    const Feeds feeds{{amount, Tensor::scalar(1001)}};
    const Value x = sample(type, constant(graph, 1001), 7);
    Session session(graph);
    const Tensor first = session.eval(x);
    const Tensor second = session.eval(x);
    EXPECT_EQ(first.size(), 1001);
    EXPECT_EQ(first.shape(), x.shape());
    EXPECT_EQ(identical(first, second), !ops::find_op(type).random);
    EXPECT_FALSE(identical(first, session.eval(sample(type, constant(graph, 1001), 8))));
    const Value sized_by_feed = sample(type, amount, 7);
    for (const SessionOptions& options : {SessionOptions{.threads = 3}, {.optimize = false}}) {
      Session again(graph, options);
      for (const Tensor& expected : {first, second}) {
        for (const Tensor& result : again.run({x, sized_by_feed}, feeds)) {
          EXPECT_TRUE(identical(result, expected));
        }
      }
    }
  }
}

TEST(RandomOps, HaveTheirDistributions) {
  for (const DType dtype : {DType::kFloat32, DType::kFloat64, DType::kBFloat16}) {
    SCOPED_TRACE(to_string(dtype));
    const Graph graph;
    const RandomOptions options{dtype, 1};
    const double slack = dtype == DType::kBFloat16 ? 0x1p-8 : 0;
    const std::vector<double> uniform = draw(random_uniform(graph, {kCount}, options));
    expect_distribution(uniform, [](double x) { return x; }, slack);
    EXPECT_GE(std::ranges::min(uniform), 0);
    EXPECT_LT(std::ranges::max(uniform), 1);
    expect_distribution(draw(random_normal(graph, {kCount}, options)), normal_mass, slack);
    const std::vector<double> truncated = draw(truncated_normal(graph, {kCount}, options));
    expect_distribution(
        truncated,
        [](double x) { return (normal_mass(x) - normal_mass(-2)) / (1 - 2 * normal_mass(-2)); },
        slack);
    EXPECT_GE(std::ranges::min(truncated), -2);
    EXPECT_LE(std::ranges::max(truncated), 2);
  }
}

TEST(RandomOps, UniformBitsAreTheSameOnEveryInstructionSet) {
  const Graph graph;
  const Value x = random_uniform(graph, {1001}, {.seed = 1});
  const std::vector<double> expected = draw(x);
  cpu::for_each_target([&] { EXPECT_EQ(draw(x), expected); });
}

TEST(RandomOps, AreIndependentAcrossPositionsOpsStepsAndReplicas) {
  const Graph graph;
  graph.set_seed(5);
  const Value a = random_normal(graph, {kCount});
  const Value b = random_normal(graph, {kCount});
  const std::vector<Results> replicas = replicate(
      graph, [&](const std::vector<Value>&) { return random_normal(graph, {kCount}); }, {{}, {}});
  Session session(graph);
  std::vector<std::vector<double>> samples;
  for (int step = 0; step < 2; ++step) {
    for (const Tensor& result : session.run({a, b, replicas[0][0], replicas[1][0]})) {
      samples.push_back(to_array(result).values);
    }
  }
  for (std::size_t i = 0; i < samples.size(); ++i) {
    for (std::size_t j = 0; j < i; ++j) expect_uncorrelated(samples[i], samples[j]);
  }
  for (const int lag : {1, 2, 4, 16, 1024}) expect_uncorrelated(samples[0], samples[0], lag);
}

TEST(RandomOps, DifferBetweenSessionsWithoutASeed) {
  const Graph graph;
  const Value x = random_uniform(graph, {8});
  EXPECT_NE(draw(x), draw(x));
}

TEST(RandomOps, AGraphSeedSurvivesUnrelatedEdits) {
  const auto build = [](bool edited) {
    const Graph graph;
    graph.set_seed(0);
    if (edited) constant(graph, 1);
    return draw(random_uniform(graph, {8}));
  };
  EXPECT_EQ(build(false), build(true));
}

TEST(RandomOps, AreDrawnOnceInARun) {
  const Graph graph;
  const Value x = random_normal(graph, {2});
  EXPECT_THAT(draw(x - identity(x)), ElementsAre(0, 0));
}

TEST(RandomOps, TakeEmptyAndScalarShapes) {
  const Graph graph;
  EXPECT_EQ(draw(random_normal(graph, {2, 0})).size(), 0);
  EXPECT_EQ(draw(truncated_normal(graph, Dims())).size(), 1);
  EXPECT_EQ(draw(random_integers(graph, {0}, 1, 1)).size(), 0);
  EXPECT_EQ(draw(random_shuffle(zeros(graph, {0, 2}))).size(), 0);
  EXPECT_THAT(draw(random_shuffle(constant(graph, 3))), ElementsAre(3));
  EXPECT_EQ(draw(multinomial(zeros(graph, {2, 3}), 0)).size(), 0);
}

TEST(RandomOps, StatelessOnesUseAllOfBothSeeds) {
  const Graph graph;
  std::vector<std::vector<double>> samples;
  for (const Dims& seed : {Dims{0, 0}, {0, 1}, {1, 0}, {0, 1 << 16}, {-1, std::int64_t{1} << 40}}) {
    samples.push_back(draw(ops::call("StatelessRandomNormal", {constant(graph, {kCount}), seed})));
    for (std::size_t i = 0; i + 1 < samples.size(); ++i) {
      expect_uncorrelated(samples[i], samples.back());
    }
  }
  expect_distribution(samples.back(), normal_mass);
}

TEST(RandomOps, IntegersFillTheirRangeEvenly) {
  const Graph graph;
  const std::vector<double> small = draw(random_integers(graph, {kCount}, -2, 3, 1));
  for (int value = -3; value <= 3; ++value) {
    expect_frequency(small, value, std::abs(value) <= 2 ? 0.2 : 0);
  }
  using Limits = std::numeric_limits<std::int64_t>;
  expect_distribution(draw(random_integers(graph, {kCount}, Limits::min(), Limits::max(), 1)),
                      [](double x) { return x * 0x1p-64 + 0.5; });
  const Operand low = Tensor::scalar(std::int64_t{-1});
  EXPECT_GE(std::ranges::min(draw(random_integers(graph, {kCount}, low, Limits::max(), 1))), -1);
}

TEST(RandomOps, EveryOrderOfAShuffleIsAsLikely) {
  const Graph graph;
  const Value x = random_shuffle(constant(graph, Tensor::of<int>({3, 2}, {1, 1, 2, 2, 3, 3})), 1);
  const Value digits = reduce_sum(x * Tensor::of<int>({3, 2}, {50, 50, 5, 5, 0, 1}));
  Session session(graph);
  std::vector<double> orders(1200);
  for (double& order : orders) order = session.eval(digits).item<int>();
  for (const int order : {123, 132, 213, 231, 312, 321}) expect_frequency(orders, order, 1.0 / 6);
}

TEST(RandomOps, ClassesFollowTheSoftmax) {
  const Graph graph;
  const Array logits({2, 4}, {1000, 1000 + std::log(3), -kInf, 0, kNan, 0, 0, std::numbers::ln2});
  const Value classes =
      multinomial(constant(graph, to_tensor(logits, DType::kFloat32)), kCount, DType::kInt32, 1);
  const Array chances({2, 4}, {0.25, 0.75, 0, 0, 0, 0.25, 0.25, 0.5});
  for (const int row : {0, 1}) {
    const std::vector<double> drawn = draw(gather(classes, row));
    for (int i = 0; i < 4; ++i) expect_frequency(drawn, i, chances[{row, i}]);
  }
}

TEST(Dropout, KeepsTheMeanAndPassesGradientsWhereItKeeps) {
  for (const DType dtype : {DType::kFloat32, DType::kFloat64, DType::kBFloat16}) {
    const Graph graph;
    const Value x = ones(graph, {kCount}, dtype);
    const Value y = dropout(x, 0.75, {.seed = 1});
    const std::vector<Tensor> results = Session(graph).run({y, gradients({y}, {x})[0].values});
    expect_frequency(to_array(results[0]).values, 4, 0.25);
    expect_frequency(to_array(results[0]).values, 0, 0.75);
    EXPECT_TRUE(identical(results[0], results[1]));
    EXPECT_EQ(dropout(x, 0), x);
  }
}

TEST(Dropout, TakesAFedRateAndANoiseShape) {
  const Graph graph;
  const Value rate = placeholder(graph, DType::kFloat32);
  const Value y = dropout(ones(graph, {2000, 3}), rate, {.noise_shape = Dims{2000, 1}, .seed = 1});
  EXPECT_EQ(y.shape(), Shape({2000, 3}));
  const Tensor sums = Session(graph).eval(reduce_sum(y, 1), {{rate, Tensor::scalar(0.5F)}});
  expect_frequency(to_array(sums).values, 6, 0.5);
  expect_frequency(to_array(sums).values, 2, 0);
}

TEST(RandomOps, RefuseBadArguments) {
  const Graph graph;
  const Value x = ones(graph, {2, 0});
  expect_refusal("negative size", [&] { random_uniform(graph, {-1}); });
  expect_refusal("cannot be int32", [&] { random_normal(graph, {1}, {DType::kInt32}); });
  expect_refusal("less than 'maxval'", [&] { draw(random_integers(graph, {1}, 3, 3)); });
  expect_refusal("no classes", [&] { multinomial(x, 1); });
  expect_refusal("shape [2]", [&] { ops::call("StatelessRandomUniform", {shape(x), 1}); });
  expect_refusal("in [0, 1)", [&] { dropout(x, 1.0); });
  expect_refusal("floating", [&] { dropout(shape(x), 0.5); });
  expect_refusal("broadcast", [&] { dropout(x, 0.5, {.noise_shape = Dims{3, 1}}); });
}

}  // namespace
}  // namespace shardloop::trial
