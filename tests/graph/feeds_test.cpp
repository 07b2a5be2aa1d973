// Feeding and fetching.

#include "checks.h"

namespace shardloop {
namespace {

class FeedsTest : public testing::Test {
 protected:
  Graph graph;
  Value x = placeholder(graph, DType::kFloat32, {kUnknown}, "x");
  Session session{graph};
};

TEST_F(FeedsTest, AnyValueCanBeFetched) {
  const Value doubled = x * 2;
  const Value total = reduce_sum(doubled + 1);
  const auto found = session.run({total, total.op(), doubled, x, doubled}, {{x, floats({1, 2})}});
  ASSERT_EQ(found.size(), 5);
  EXPECT_FALSE(found[1].has_value());
  EXPECT_EQ(numbers(found), (Numbers{8, 2, 4, 1, 2, 2, 4}));
  EXPECT_TRUE(session.run(Values()).empty());
}

TEST_F(FeedsTest, AFedValueCutsOffWhatComputesIt) {
  const Variable v = make_variable(graph, 0.0);
  const Value middle = x * v.assign_add(1);
  session.run(v.initializer());
  EXPECT_EQ(numbers(session.run({middle + 1, middle}, {{middle, floats({5})}})), (Numbers{6, 5}));
  EXPECT_EQ(session.eval(v).item<float>(), 0);
}

TEST_F(FeedsTest, ConstantsReadsAndDefaultsCanBeFed) {
  const Value fixed = constant(graph, 2.0);
  const Value read = make_variable(graph, 3.0).read();
  const Value fallback = placeholder_with_default(fixed * 2, {});
  const Value y = fixed * 100 + read * 10 + fallback;
  const Tensor one = Tensor::scalar(1.0F);
  EXPECT_EQ(session.eval(y, {{read, one}}).item<float>(), 214);
  EXPECT_EQ(session.eval(y, {{read, one}, {fixed, one}}).item<float>(), 112);
  EXPECT_EQ(session.eval(y, {{fallback, one}, {read, one}}).item<float>(), 211);
}

TEST_F(FeedsTest, OneOutputOfAnOpCanBeFed) {
  const Values halves = split(x, 2);
  const Feeds feeds{{x, floats({1, 2})}, {halves[1], floats({7})}};
  EXPECT_EQ(numbers(session.run(halves, feeds)), (Numbers{1, 7}));
}

TEST_F(FeedsTest, AFedValueReachesInsideLoops) {
  const Value factor = constant(graph, 2.0);
  const Value y = repeat(graph, 3, [&](const Values& v) { return v[0] * factor; }, {1.0})[0];
  EXPECT_EQ(session.eval(y).item<float>(), 8);
  EXPECT_EQ(session.eval(y, {{factor, Tensor::scalar(3.0F)}}).item<float>(), 27);
}

TEST_F(FeedsTest, ShapesAndAxesCanBeFed) {
  const Value sizes = placeholder(graph, DType::kInt32, {2});
  const Value axis = placeholder(graph, DType::kInt32, {});
  const Value sums = reduce_sum(reshape(x, sizes), axis);
  const auto run = [&](const Tensor& shape, int along) {
    const Tensor data = floats({1, 2, 3, 4, 5, 6});
    return numbers(session.eval(sums, {{x, data}, {sizes, shape}, {axis, Tensor::scalar(along)}}));
  };
  EXPECT_EQ(run(ints({2, 3}), 0), (Numbers{5, 7, 9}));
  EXPECT_EQ(run(ints({2, 3}), 1), (Numbers{6, 15}));
  EXPECT_EQ(run(ints({3, 2}), 0), (Numbers{9, 12}));
  EXPECT_TRUE(refuses({"Reshape"}, [&] { run(ints({4, 2}), 0); }));
}

TEST_F(FeedsTest, ShapesMayDependOnTheData) {
  const Value kept = gather(x, squeeze(where(x > 0), {1}));
  const Fetches fetches{kept * 2, size(kept), reduce_sum(kept)};
  EXPECT_EQ(numbers(session.run(fetches, {{x, floats({1, -2, 3})}})), (Numbers{2, 6, 2, 4}));
  EXPECT_EQ(numbers(session.run(fetches, {{x, floats({-1, -2, -3})}})), (Numbers{0, 0}));
  EXPECT_EQ(numbers(session.run(fetches, {{x, floats({})}})), (Numbers{0, 0}));
}

TEST_F(FeedsTest, EveryTypePassesThrough) {
  for (const Tensor& tensor :
       {floats({1.5}), doubles({1e300}), ints({-1}), Tensor::scalar(std::int64_t{1} << 60),
        Tensor::scalar<std::uint8_t>(200), Tensor::scalar(true), Tensor::scalar(BFloat16(3)),
        Tensor::of<std::string>({"", std::string(100, 'x')}), Tensor(DType::kInt32, {2, 0})}) {
    const Value input = placeholder(graph, tensor.dtype());
    EXPECT_TRUE(identical(session.eval(identity(input), {{input, tensor}}), tensor))
        << to_string(tensor);
  }
}

TEST_F(FeedsTest, AFeedThatIsNotNeededIsAllowed) {
  EXPECT_EQ(session.eval(constant(graph, 1.0), {{x, floats({1})}}).item<float>(), 1);
}

TEST_F(FeedsTest, UnfitFeedsAreRefused) {
  const Value foreign = placeholder(Graph(), DType::kFloat32, {1}, "foreign");
  const Tensor one = floats({1});
  EXPECT_TRUE(refuses({"x", "int32"}, [&] { session.run(x, {{x, ints({1})}}); }));
  EXPECT_TRUE(refuses({"x", "[1,1]"}, [&] { session.run(x, {{x, one.reshaped({1, 1})}}); }));
  EXPECT_TRUE(refuses({"x"}, [&] { session.run(x, {{x, Tensor()}}); }));
  EXPECT_TRUE(refuses({"x"}, [&] { session.run(x, {{x, one}, {x, one}}); }));
  EXPECT_TRUE(refuses({"foreign"}, [&] { session.run(x, {{x, one}, {foreign, one}}); }));
  EXPECT_TRUE(refuses({"foreign"}, [&] { session.run(foreign); }));
  EXPECT_TRUE(refuses({"empty"}, [&] { session.run(Value()); }));
}

TEST_F(FeedsTest, InnerValuesAndHandlesAreOutOfReach) {
  Value inner;
  const Results loop = repeat(graph, 1, [&](const Values&) { return inner = relu(x, "in"); }, {x});
  const Value handle = make_variable(graph, 1.0, {}, "weight").handle();
  const Tensor one = floats({1});
  EXPECT_TRUE(refuses({"while/in"}, [&] { session.run(inner, {{x, one}}); }));
  EXPECT_TRUE(refuses({"while/in"}, [&] { session.run(inner.op(), {{x, one}}); }));
  EXPECT_TRUE(refuses({"while/in"}, [&] { session.run(loop, {{x, one}, {inner, one}}); }));
  EXPECT_TRUE(refuses({"weight"}, [&] { session.run(x, {{x, one}, {handle, one}}); }));
}

}  // namespace
}  // namespace shardloop
