// Values that a replica divides among its cores.

#include <functional>
#include <random>

#include "checks.h"
#include "runtime/partition.h"

namespace shardloop {
namespace {

using CutModel = std::function<Value(const Value&)>;

// Parts add in another order, which float64 shows only in its last digits.
constexpr double kReordered = 1e-12;

Value noise_in(const Graph& graph, const Shape& shape) { return constant(graph, noise(shape, 7)); }

// A model's result, and the gradients of its squares for the input and all that it made up.
Values with_gradients(const Value& y, const Values& xs) {
  Values all{y};
  for (const Gradient& gradient : gradients({reduce_sum(square(y))}, xs))
    all.push_back(gradient.values);
  return all;
}

void expect_same_when_cut(const Shape& shape, const Dims& ways, const CutModel& model,
                          const Value& weights) {
  const Value x = placeholder(weights.graph(), DType::kFloat64, shape);
  const Feeds feeds{{x, noise(shape, 1)}};
  Session session(weights.graph(), {.threads = 1});
  const Numbers whole = numbers(session.run(with_gradients(model(x), {x, weights}), feeds));
  const Numbers cut =
      numbers(session.run(with_gradients(model(partition(x, ways)), {x, weights}), feeds));
  EXPECT_TRUE(near(cut, whole, kReordered)) << to_string(shape) << " cut " << to_string(ways);
}

int count_after_partition(const Value& y, const Feeds& feeds, const std::string& word) {
  const std::string text = Session(y.graph()).explain(y, feeds, "partition").text;
  int count = 0;
  for (auto at = text.find(word); at != std::string::npos; at = text.find(word, at + 1)) ++count;
  return count;
}

TEST(Partition, WindowsGiveWhatTheyGiveWhole) {
  std::mt19937 bits(3);
  const auto up_to = [&](std::int64_t most) {
    return 1 + static_cast<std::int64_t>(bits() % most);
  };
  for (int trial = 0; trial < 120; ++trial) {
    SCOPED_TRACE(trial);
    const Graph graph;
    const Shape shape{up_to(3), 6 + up_to(6), 6 + up_to(6), up_to(3)};
    const Value filter = noise_in(graph, {up_to(3), up_to(3), shape[3], up_to(2)});
    const Padding padding = trial % 2 == 0 ? Padding::kSame : Padding::kValid;
    ConvOptions options{.padding = padding};
    (trial % 3 == 0 ? options.dilations : options.strides) = {up_to(3), up_to(2)};
    const PoolOptions pool{{up_to(3), up_to(3)}, {up_to(3), up_to(2)}, Padding::kSame};
    const CutModel model = [&](const Value& x) {
      const Value y =
          tanh(trial % 5 == 0 ? depthwise_conv2d(x, filter, options) : conv2d(x, filter, options));
      return trial % 7 == 0 ? avg_pool(y, pool) : max_pool(y, pool);
    };
    expect_same_when_cut(shape, {up_to(2), up_to(4), up_to(3), up_to(2)}, model, filter);
  }
}

TEST(Partition, ProductsReductionsAndLayoutsGiveWhatTheyGiveWhole) {
  const Graph graph;
  const Value w = noise_in(graph, {6, 6});
  const std::vector<CutModel> models{
      [&](const Value& x) { return softmax(matmul(reshape(x, {20, 6}), w)); },
      [&](const Value& x) { return matmul(matmul(x, w), x, {.transpose_b = true}); },
      [&](const Value& x) { return transpose(x, {2, 0, 1}) * reduce_sum(w); },
      [&](const Value& x) { return (x - reduce_mean(x, {0, 1})) * reduce_max(w, {0}); },
      [&](const Value& x) { return reduce_max(x, {1}) + reduce_min(x) * reduce_sum(w); },
      [&](const Value& x) { return reshape(x, {2, 2, 30}) * reduce_sum(w); },
      [&](const Value& x) { return matmul(concat({x, x}, 1), w); }};
  for (const Dims& ways : {Dims{2, 1, 1}, {1, 4, 1}, {1, 1, 4}, {3, 2, 2}, {8, 1, 1}, {1, 1, 1}}) {
    for (const CutModel& model : models) expect_same_when_cut({4, 5, 6}, ways, model, w);
  }
}

TEST(Partition, EachCoreHasItsOwnKernelsUntilAnOpNeedsTheWhole) {
  const Graph graph;
  const Value x = placeholder(graph, DType::kFloat64, {2, 16, 16, 3});
  const Feeds feeds{{x, noise(x.shape(), 1)}};
  const Value convolved = conv2d(partition(x, {1, 4, 1, 1}), noise_in(graph, {3, 3, 3, 4}),
                                 {.padding = Padding::kSame});
  const Value y = exp(reshape(max_pool(tanh(convolved)), {512}));
  EXPECT_EQ(count_after_partition(y, feeds, "convolve"), 4);
  EXPECT_EQ(count_after_partition(y, feeds, "tanh"), 4);
  EXPECT_EQ(count_after_partition(y, feeds, "max_pool"), 4);
  EXPECT_EQ(count_after_partition(y, feeds, "exp"), 1);
}

TEST(Partition, PartsHaveTheRoundedUpSize) {
  const Graph graph;
  const Values parts = parts_of(range(constant(graph, 0), 5), {4});
  ASSERT_EQ(parts.size(), 4U);
  Session session(graph);
  EXPECT_EQ(numbers(session.eval(parts[1])), (Numbers{2, 3}));
  EXPECT_EQ(numbers(session.eval(parts[2])), Numbers{4});
  EXPECT_EQ(parts[3].shape(), Shape{0});
  EXPECT_TRUE(fails(ErrorCode::kInvalidArgument, {"rank"}, [&] { partition(parts[0], {2, 2}); }));
  EXPECT_TRUE(fails(ErrorCode::kInvalidArgument, {"1 to 128"}, [&] { partition(parts[0], {0}); }));
}

TEST(Partition, ReplicasGetBlocksOfTheMesh) {
  const Topology topology = Topology::of_cores(8);
  EXPECT_EQ(assign_cores(topology, {4, {1, 1, 1, 2}}),
            (CoreAssignment{{0, 1}, {2, 3}, {4, 5}, {6, 7}}));
  EXPECT_EQ(assign_cores(topology, {2, {1, 2, 1, 2}}),
            (CoreAssignment{{0, 1, 4, 5}, {2, 3, 6, 7}}));
  EXPECT_EQ(assign_cores(Topology::of_cores(32), {1, {2, 1, 1, 1}, {2, 1, 1, 1}}),
            (CoreAssignment{{0, 4}}));
  EXPECT_TRUE(fails(ErrorCode::kInvalidArgument, {"5 replicas", "but 4"},
                    [&] { assign_cores(topology, {5, {1, 1, 1, 2}}); }));
}

}  // namespace
}  // namespace shardloop
