// The layers' mathematics. The differential tests hold its other forms against TensorFlow.

#include "checks.h"

namespace shardloop {
namespace {

// A few roundings of a double.
constexpr double kRoundings = 1e-14;

TEST(LinearTest, WorksAlongTheLastAxis) {
  const Graph graph;
  const Value x = constant(graph, Tensor::of({2, 1, 2}, Numbers{1, 2, 3, 4}));
  const Tensor kernel = Tensor::of({2, 3}, Numbers{1, 0, 2, 0, 1, -1});
  const Value y = linear(x, kernel, doubles({10, 20, 30}));
  EXPECT_EQ(y.shape(), Shape({2, 1, 3}));
  EXPECT_EQ(numbers(Session(graph).eval(y)), (Numbers{11, 22, 30, 13, 24, 32}));
  EXPECT_TRUE(refuses({"linear", "matrix"}, [&] { linear(x, x); }));
}

TEST(BatchNormTest, MovesItsAveragesOnlyInTraining) {
  for (const bool fused : {false, true}) {
    SCOPED_TRACE(fused);
    const Graph graph;
    const Value x = constant(graph, Tensor::of({2, 2}, Numbers{1, 10, 3, 30}));
    const Value training = placeholder(graph, DType::kBool, {});
    const Variable mean = make_variable(graph, doubles({1, 2}));
    const Variable variance = make_variable(graph, doubles({4, 16}));
    const Results y = batch_norm(x, mean, variance, training, {doubles({2, 1}), doubles({0, 5})},
                                 {.momentum = 0.75, .epsilon = 0, .fused = fused});
    Session session = started(graph);
    const auto step = [&](bool trains) {
      return numbers(session.run(y, {{training, Tensor::scalar(trains)}})[0]);
    };
    EXPECT_TRUE(near(step(false), {0, 7, 2, 12}, kRoundings));
    EXPECT_EQ(numbers(session.run({mean, variance})), (Numbers{1, 2, 4, 16}));
    EXPECT_TRUE(near(step(true), {-2, 4, 2, 6}, kRoundings));
    // The batch's variances are 1 and 100, or twice that if unbiased.
    const Numbers moved = fused ? Numbers{1.25, 6.5, 3.5, 62} : Numbers{1.25, 6.5, 3.25, 37};
    EXPECT_TRUE(near(numbers(session.run({mean, variance})), moved, kRoundings));
  }
}

TEST(BatchNormTest, RefusesWhatItCannotNormalise) {
  const Graph graph;
  const Value x = placeholder(graph, DType::kFloat32, {kUnknown, 2, 2, 2});
  const Tensor pair = floats({1, 1});
  const auto with = [&](const BatchNormOptions& options) {
    return [&, options] { batch_norm(x, pair, pair, false, {}, options); };
  };
  EXPECT_TRUE(batch_norm(x, pair, pair, false).ops.empty());
  EXPECT_TRUE(refuses({"must be variables"}, [&] { batch_norm(x, pair, pair, true); }));
  EXPECT_TRUE(refuses({"no axis 0 of known size"}, with({.axes = {0}})));
  EXPECT_TRUE(refuses({"no axis 4"}, with({.axes = {4}})));
  EXPECT_TRUE(refuses({"repeat"}, with({.axes = {3, -1}})));
  EXPECT_TRUE(refuses({"fused form"}, with({.axes = {2}, .fused = true})));
}

TEST(LayerNormTest, NormalisesEachRow) {
  const Graph graph;
  const Value x = constant(graph, Tensor::of({2, 2}, Numbers{1, 3, 50, 10}));
  const Value y = layer_norm(x, {doubles({2, 3}), 1}, {.epsilon = 0});
  EXPECT_TRUE(near(numbers(Session(graph).eval(y)), {-1, 4, 3, -2}, kRoundings));
}

}  // namespace
}  // namespace shardloop
