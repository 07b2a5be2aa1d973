#include "checks.h"

namespace shardloop {
namespace {

// A few float32 roundings of numbers near 1.
constexpr double kTolerance = 1e-6;

class LossesTest : public testing::Test {
 protected:
  Value matrix(const std::vector<float>& values) const {
    return constant(graph, floats(values).reshaped({2, std::ssize(values) / 2}));
  }
  Numbers run(const Values& values, const Feeds& feeds = {}) const {
    return numbers(Session(graph).run(values, feeds));
  }

  Graph graph;
};

TEST_F(LossesTest, EachReductionHasItsDivisor) {
  using enum losses::Reduction;
  const auto reduced = [&](const Operand& weights) {
    Values all;
    for (const auto reduction : {kNone, kSum, kMean, kSumOverBatchSize, kSumByNonzeroWeights}) {
      all.push_back(losses::weighted(matrix({1, 2, 3, 4}), {weights, reduction}));
    }
    return run(all);
  };
  EXPECT_EQ(reduced(2), (Numbers{2, 4, 6, 8, 20, 2.5, 5, 5}));
  EXPECT_EQ(reduced(matrix({0, 4})), (Numbers{0, 0, 12, 16, 28, 3.5, 7, 14}));
  EXPECT_EQ(reduced(0), Numbers(8, 0));
}

TEST_F(LossesTest, WeightsOfZeroGiveAGradientOfZero) {
  const Value x = matrix({1, 2});
  EXPECT_EQ(run({gradients({losses::weighted(x, {.weights = 0})}, {x})[0].values}),
            (Numbers{0, 0}));
}

TEST_F(LossesTest, FollowTheirFormulas) {
  const Value y = cast(matrix({1, 0, 0, 1}), DType::kInt32);
  const Value z = matrix({0.5, -3, 2, 1});
  const Value p = matrix({0.5, 0.25, 0.75, 1});
  const auto softplus = [](double x) { return std::log1p(std::exp(x)); };
  const double rows = (softplus(-3.5) + softplus(1)) / 2;
  const double flipped = (softplus(3.5) + softplus(-1)) / 2;
  const double each = (softplus(-0.5) + softplus(-3) + softplus(2) + softplus(-1)) / 4;
  const double opposite = (softplus(0.5) + softplus(3) + softplus(-2) + softplus(1)) / 4;
  const Values found{
      losses::absolute_difference(y, z),
      losses::mean_squared_error(y, z),
      losses::huber(y, z, 1.5),
      losses::hinge(y, z),
      losses::log_loss(y, p, 0.25),
      losses::cosine_distance(y, p, 1),
      losses::mean_pairwise_squared_error(y, z, {.weights = matrix({1, 2})}),
      losses::sigmoid_cross_entropy(y, z),
      losses::sigmoid_cross_entropy(y, z, 0.2),
      losses::softmax_cross_entropy(y, z),
      losses::softmax_cross_entropy(y, z, 0.2),
      losses::sparse_softmax_cross_entropy({0, 1}, z),
      losses::penalty(z, 2, 0.5),
      losses::penalty(z, 0, 0),
  };
  const Numbers wanted{5.5 / 4,
                       13.25 / 4,
                       (0.125 + 3.375 + 1.875) / 4,
                       3.5 / 4,
                       -std::log(0.75 * 1 * 0.5 * 1.25) / 4,
                       0.25,
                       2.5 * 2.5 + 2 * 2 * 2,
                       each,
                       0.9 * each + 0.1 * opposite,
                       rows,
                       0.9 * rows + 0.1 * flipped,
                       rows,
                       2 * 6.5 + 0.25 * 14.25,
                       0};
  EXPECT_TRUE(near(run(found), wanted, kTolerance));
  EXPECT_EQ(graph.collection(losses::kLosses), Values(found.begin(), found.end() - 2));
}

TEST_F(LossesTest, ExtremeLogitsStayFiniteAndPrecise) {
  const Numbers found =
      run({losses::sigmoid_cross_entropy(matrix({1, 0, 1, 0}), matrix({-1e4, -1e4, 20, 0}), 0,
                                         {.reduction = losses::Reduction::kNone})});
  EXPECT_TRUE(near(found, {1e4, 0, 0, std::log(2)}, kTolerance));
  EXPECT_NEAR(found[2] / std::exp(-20), 1, kTolerance);
}

TEST_F(LossesTest, SpareAxesAreDroppedWhetherOrNotRanksAreKnown) {
  for (const Shape& declared : {Shape{kUnknown, 1}, Shape::unknown()}) {
    const Value labels = placeholder(graph, DType::kInt32, declared);
    const Value weights = placeholder(graph, DType::kFloat32, declared);
    const Value loss =
        losses::sparse_softmax_cross_entropy(labels, matrix({0, 0, 0, 9}), {weights});
    const Feeds feeds{{labels, ints({1, 0}).reshaped({2, 1})},
                      {weights, floats({3, 0}).reshaped({2, 1})}};
    EXPECT_TRUE(near(run({loss}, feeds), {3 * std::log(2)}, kTolerance));
  }
}

TEST_F(LossesTest, WeightsOfAnotherRankAreRefused) {
  const Value x = matrix({1, 2, 3, 4});
  const Value unknown = placeholder(graph, DType::kFloat32);
  const Value late = losses::weighted(x, {unknown});
  EXPECT_TRUE(refuses({"weights", "[2]", "[2,2]"}, [&] { losses::weighted(x, {floats({1, 2})}); }));
  EXPECT_TRUE(refuses({"weights"}, [&] { run({late}, {{unknown, floats({1, 2})}}); }));
  EXPECT_EQ(run({late}, {{unknown, Tensor::scalar(2.0F)}}), Numbers{5});
  EXPECT_TRUE(refuses({"[2,1]", "[2,2]"}, [&] { losses::mean_squared_error(matrix({1, 2}), x); }));
  EXPECT_TRUE(refuses({"1.5"}, [&] { losses::softmax_cross_entropy(x, x, 1.5); }));
}

}  // namespace
}  // namespace shardloop
