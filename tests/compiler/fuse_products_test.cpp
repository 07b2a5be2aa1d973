// Which products a fused kernel computes for itself, and that their bits stay the same.

#include <gtest/gtest.h>

#include <string>

#include "checks.h"

namespace shardloop {
namespace {

class FuseProducts : public testing::Test {
 protected:
  template <class T = float>
  Value input(const Shape& shape) {
    const Tensor tensor = noise<T>(shape, feeds.size() + 1);
    feeds.push_back({placeholder(graph, tensor.dtype(), shape), tensor});
    return feeds.back().value;
  }

  // How many products were fused, having checked that this changes no result.
  int fused(const Fetches& fetches) {
    const Numbers plain = numbers(started(graph, {.optimize = false}).run(fetches, feeds));
    for (const int threads : {1, 3, 13}) {
      EXPECT_TRUE(numbers(started(graph, {.threads = threads}).run(fetches, feeds)) == plain);
    }
    const std::string text = started(graph).explain(fetches, feeds).text;
    int found = 0;
    for (std::size_t at = 0; (at = text.find("{matmul", at + 1)) != std::string::npos;) ++found;
    return found;
  }

  Graph graph;
  Feeds feeds;
};

TEST_F(FuseProducts, AnyShapeKeepsItsBits) {
  for (const Dims& sizes : {Dims{257, 259, 1},
                            {301, 303, 70},
                            {15, 5125, 3},
                            {9001, 9, 4},
                            {53, 2561, 10},
                            {1100, 300, 100}}) {
    const std::int64_t m = sizes[0];
    const std::int64_t n = sizes[1];
    const std::int64_t k = sizes[2];
    feeds.clear();
    const Value b = input({k, n});
    EXPECT_EQ(fused(matmul(input({m, k}), b) * input({m, 1}) + input({n})), 1) << m;
    EXPECT_EQ(fused(input({m, n}) - matmul(input({k, m}), b, {.transpose_a = true})), 1) << m;
  }
}

TEST_F(FuseProducts, ResultsMayHaveOtherTypesAndShapes) {
  const Value product = matmul(input<double>({201, 5}), input<double>({5, 203}));
  EXPECT_EQ(fused(reshape(product, {-1, 3}) < input<double>({3})), 1);
}

TEST_F(FuseProducts, OthersStayApart) {
  const Value a = input({300, 4});
  const Value b = input({4, 300});
  const Value product = matmul(a, b);
  EXPECT_EQ(fused({product, product + 1}), 0);
  EXPECT_EQ(fused(transpose(product, {1, 0}) + 1), 0);
  EXPECT_EQ(fused(reduce_max(product + 1, 1)), 0);
  EXPECT_EQ(fused(product + matmul(a + 1, b)), 1);
  EXPECT_EQ(fused(matmul(input({300, 100}), input({100, 300})) + 1), 0);
  EXPECT_EQ(fused(matmul(input({30, 4}), b) + 1), 0);
}

TEST_F(FuseProducts, ADeepOneIsCutIntoBandsWhateverTheThreads) {
  for (const Dims& sizes : {Dims{5, 200, 261}, {101, 611, 129}, {7, 5001, 7}}) {
    feeds.clear();
    EXPECT_EQ(fused(matmul(input({sizes[0], sizes[1]}), input({sizes[1], sizes[2]})) + 1), 0);
  }
}

TEST_F(FuseProducts, AnOperandIsReadBeforeItIsUpdated) {
  const Variable b = get_variable(graph, "b", {4, 300}, constant_initializer(0.5));
  const Value product = matmul(input({300, 4}), b);
  const Value updated = [&] {
    const ControlDependencies after(graph, {product.op()});
    return b.assign(input({4, 300}));
  }();
  EXPECT_EQ(fused(product + reduce_max(updated)), 1);
}

TEST_F(FuseProducts, ASmallBatchStoresNoGradientOfALargeWeight) {
  const auto train = [](const Values& in) {
    Adam adam;
    const Value loss = reduce_mean(square(dense(dense(in[0], 400, {.activation = relu}), 3)));
    return CrossShardOptimizer(adam).minimize(loss);
  };
  const Results step = shard(graph, train, {input({16, 500})}, {.shards = 4});
  EXPECT_LT(started(graph).explain(step, feeds).arena_bytes, 500 * 400 * sizeof(float) / 4);
}

}  // namespace
}  // namespace shardloop
