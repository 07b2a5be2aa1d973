// What moves into a convolution or ahead of unpooling, and what must stay where it is.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <random>
#include <string>

#include "checks.h"
#include "shardloop/shardloop.h"

namespace shardloop {
namespace {

class FuseWindows : public testing::Test {
 protected:
  // Small whole numbers give many ties and zeros, and sums that are exact in any order.
  Value input(const Shape& shape) {
    Tensor tensor(DType::kFloat32, shape);
    for (float& x : tensor.data<float>()) x = static_cast<float>(random_() % 5) - 2;
    feeds_.push_back({placeholder(graph, DType::kFloat32, shape), tensor});
    return feeds_.back().value;
  }

  Value sums(std::int64_t channels) {
    return conv2d(input({2, 6, 6, 3}), input({3, 3, 3, channels}), {.padding = Padding::kSame});
  }

  // Having checked that the passes change no result.
  Explanation explain(const Fetches& fetches, std::string_view pass = {}) {
    Session session(graph);
    EXPECT_EQ(numbers(session.run(fetches, feeds_)),
              numbers(Session(graph, {.optimize = false}).run(fetches, feeds_)));
    return session.explain(fetches, feeds_, pass);
  }

  Graph graph;

 private:
  Feeds feeds_;
  std::minstd_rand random_{7};
};

TEST_F(FuseWindows, ALayerIsOneKernel) {
  for (const std::int64_t channels : {1, 3, 21}) {
    EXPECT_EQ(explain(relu(bias_add(sums(channels), input({channels})))).kernels, 1);
    EXPECT_EQ(explain(input({1, 1, 1, channels}) + sums(channels)).kernels, 1);
    EXPECT_EQ(explain(relu(sums(channels))).kernels, 1);
  }
  EXPECT_EQ(explain(relu(depthwise_conv2d(input({1, 4, 4, 5}), input({2, 2, 5, 1})) + input({5})))
                .kernels,
            1);
}

TEST_F(FuseWindows, OtherWorkStaysApart) {
  EXPECT_EQ(explain(sums(6) + input({6, 1})).kernels, 2);
  EXPECT_EQ(explain(relu(sums(6)) + input({6})).kernels, 2);
  EXPECT_EQ(explain(sums(6) + input({6}) + input({6})).kernels, 2);
  EXPECT_EQ(explain(maximum(sums(6), 1)).kernels, 2);
  const Value shared = sums(6) + input({6});
  EXPECT_EQ(explain({shared, relu(shared)}).kernels, 2);
}

TEST_F(FuseWindows, AConvolutionIsNotDrawnIntoALoop) {
  const Value outside = sums(5);
  const auto body = [&](const auto& in) {
    return Results({reduce_sum(outside + in[0], {0, 1, 2})});
  };
  const std::string text = explain(repeat(graph, 2, body, {input({5})}), "fuse_windows").text;
  EXPECT_LT(text.find("convolve"), text.find("while")) << text;
}

TEST_F(FuseWindows, OnlyWindowsTouchTheUnpooledGradient) {
  for (const PoolOptions& pool : {PoolOptions{}, {{3, 3}, {2, 2}, Padding::kSame}}) {
    const Value filter = input({3, 3, 3, 7});
    const Value bias = input({7});
    const Value y = max_pool(
        relu(conv2d(input({2, 6, 6, 3}), filter, {.padding = Padding::kSame}) + bias), pool);
    const auto found = gradients({y}, {filter, bias}, {.seeds = {input(y.shape())}});
    // The convolution, the pool, the mask, its sum, unpooling and the filter's gradient.
    const Explanation step = explain({y, found[0].values, found[1].values});
    EXPECT_EQ(step.kernels, 6) << step.text;
    EXPECT_THAT(explain({y, found[1].values}).text, testing::Not(testing::HasSubstr("max_unpool")));
    EXPECT_THAT(explain({y, found[0].values}, "fuse_windows").text,
                testing::Not(testing::HasSubstr("bool[2,6,6,7]")));
  }
}

}  // namespace
}  // namespace shardloop
