#include <numbers>

#include "checks.h"

namespace shardloop {
namespace {

double wave(double fraction) { return (1 + std::cos(std::numbers::pi * fraction)) / 2; }

// Walks through the waves one by one.
double restarting(double step, double length, double growth, double decay) {
  double height = 1;
  while (step >= length) {
    step -= length;
    length *= growth;
    height *= decay;
  }
  return height * wave(step / length);
}

TEST(SchedulesTest, FollowTheirFormulas) {
  const Graph graph;
  const Value n = placeholder(graph, DType::kInt64, {});
  const auto expected = [](double s) -> Numbers {
    return {2 * std::pow(0.5, s / 4),
            2 * std::pow(0.5, std::floor(s / 4)),
            2 * std::exp(-0.3 * s / 4),
            2 / (1 + 0.3 * std::floor(s / 4)),
            1.5 * std::pow(1 - std::min(s, 10.0) / 10, 2) + 0.5,
            2 * (1 - s / (10 * std::max(1.0, std::ceil(s / 10)))),
            s <= 3    ? 1.0
            : s <= 20 ? 0.5
                      : 0.25,
            2 * (0.9 * wave(std::min(s / 10, 1.0)) + 0.1),
            2 * restarting(s, 5, 2, 1),
            2 * (0.9 * restarting(s, 5, 1, 0.5) + 0.1),
            2 * restarting(s, 1, 3, 0.5)};
  };
  const Values rates{
      exponential_decay(2, n, 4, 0.5),
      exponential_decay(2, n, 4, 0.5, {.staircase = true}),
      natural_exp_decay(2, n, 4, 0.3),
      inverse_time_decay(2, n, 4, 0.3, {.staircase = true}),
      polynomial_decay(2, n, 10, {.end_rate = 0.5, .power = 2}),
      polynomial_decay(2, n, 10, {.end_rate = 0, .cycle = true}),
      piecewise_constant(n, {3, 20}, {1.0, 0.5, 0.25}),
      cosine_decay(2, n, 10, 0.1),
      cosine_decay_restarts(2, n, 5),
      cosine_decay_restarts(2, n, 5, {.length_factor = 1, .height_factor = 0.5, .alpha = 0.1}),
      cosine_decay_restarts(2, n, 1, {.length_factor = 3, .height_factor = 0.5}),
  };
  Session session(graph);
  for (std::int64_t step = 0; step <= 125; ++step) {
    const Numbers found = numbers(session.run(rates, {{n, Tensor::scalar(step)}}));
    // A few float32 roundings of numbers up to 2.
    EXPECT_TRUE(near(found, expected(static_cast<double>(step)), 1e-6)) << "step " << step;
  }
}

TEST(SchedulesTest, TakeTheRatesTypeAndRefuseAMissingRate) {
  const Graph graph;
  const Variable step = global_step(graph);
  const Value rate = cosine_decay(Tensor::scalar(0.1), step, 10);
  EXPECT_EQ(rate.name(), "CosineDecay:0");
  EXPECT_EQ(started(graph).eval(rate).item<double>(), 0.1);
  EXPECT_TRUE(refuses({"3 rates"}, [&] { piecewise_constant(step, {1, 2}, {0.1, 0.2}); }));
}

}  // namespace
}  // namespace shardloop
