// What a reference in doubles cannot say: TensorFlow's choices where there is no derivative, large
// integers, strings, sparse gradients, and how much is known of shapes.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <limits>
#include <string>

#include "ops/call.h"
#include "ops/cases.h"
#include "ops/refusal.h"
#include "shardloop/clipping.h"
#include "shardloop/ops.h"
#include "shardloop/session.h"

namespace shardloop::trial {
namespace {

using ops::call;
using testing::ElementsAre;
using Strings = std::vector<std::string>;
using Vector = std::vector<double>;

Tensor run(const Value& value) { return Session(value.graph()).eval(value); }

TEST(Gradients, FollowTensorFlowWhereThereIsNoDerivative) {
  using V = const Value&;
  struct Kink {
    Value (*function)(V);
    Vector at;
    Vector slope;
  };
  const std::vector<Kink> kinks{
      {[](V x) { return relu(x); }, {0}, {0}},
      {[](V x) { return abs(x); }, {0}, {0}},
      {[](V x) { return call("Relu6", {x}); }, {0, 6}, {0, 0}},
      {[](V x) { return leaky_relu(x, 0.5); }, {0}, {0.5}},
      {[](V x) { return maximum(x, 1); }, {1}, {1}},
      {[](V x) { return minimum(1, x); }, {1}, {0}},
      {[](V x) { return clip_by_value(x, 0, 1); }, {0, 1, 2}, {1, 1, 0}},
      {[](V x) { return reduce_max(x); }, {3, 1, 3}, {0.5, 0, 0.5}},
      {[](V x) { return call("SegmentMin", {x, {0, 0, 1}}); }, {1, 1, 1}, {0.5, 0.5, 1}},
      {[](V x) { return pow(x, 2); }, {0, -3}, {0, -6}},
      {[](V x) { return pow(0, x); }, {2}, {0}},
      {[](V x) { return call("DivNoNan", {1, x}); }, {0}, {0}},
      {[](V x) { return call("Xlogy", {0, x}); }, {0}, {0}},
      {[](V x) { return call("Cumprod", {x, 0}); }, {2, 0, 3}, {1, 0, 0}},
  };
  for (const Kink& kink : kinks) {
    const Value x = constant(Graph(), Tensor::of(kink.at));
    const Value y = kink.function(x);
    EXPECT_EQ(run(gradients({y}, {x})[0].dense()).to_vector<double>(), kink.slope) << y.name();
  }
}

TEST(Integers, KeepAllSixtyFourBits) {
  constexpr std::int64_t kBig = (std::int64_t{1} << 60) + 1;
  constexpr std::int64_t kLowest = std::numeric_limits<std::int64_t>::min();
  const Graph graph;
  const Value x = constant(graph, {kBig, kBig + 2});
  const Value lowest = constant(graph, {kLowest});
  const std::vector<std::pair<Value, Dims>> cases{
      {x - 1, {kBig - 1, kBig + 1}},
      {x * 16, {16, 48}},
      {floor_div(-x, 2), {-kBig / 2 - 1, -kBig / 2 - 2}},
      {call("TruncateDiv", {-x, 2}), {-kBig / 2, -kBig / 2 - 1}},
      {call("Mod", {-x, 4}), {-1, -3}},
      {floor_div(lowest, -1), {kLowest}},
      {call("TruncateDiv", {lowest, -1}), {kLowest}},
      {reduce_mean(x), {kBig + 1}},
      {argmax(x, 0), {1}},
      {cumsum(x, 0), {kBig, 2 * kBig + 2}},
      {sort(x, {.descending = true}), {kBig + 2, kBig}},
      {call("Unique", {x}), {kBig, kBig + 2}},
      {call("BitwiseXor", {x, kBig}), {0, 2}},
      {range(gather(x, 0), kBig + 2), {kBig, kBig + 1}},
      {call("StridedSlice", {x, {1}, {kLowest}, {kLowest}}), {kBig + 2}},
  };
  for (const auto& [value, expected] : cases) {
    EXPECT_EQ(run(value).to_vector<std::int64_t>(), expected) << value.name();
  }
}

TEST(Shapes, StayKnownThroughShapeArithmetic) {
  const Graph graph;
  const Value x = placeholder(graph, DType::kFloat32, {kUnknown, 4, 6});
  const Value anything = placeholder(graph, DType::kFloat32);
  const Value amount = placeholder(graph, DType::kInt32, {});
  const auto size = [&](std::int64_t i) {
    return call("StridedSlice", {shape(x), {i}, {i + 1}, {1}}, {{"shrink_axis_mask", 1}});
  };
  const Value reversed =
      call("StridedSlice", {shape(x), {0}, {0}, {-1}}, {{"begin_mask", 1}, {"end_mask", 1}});
  const Value row = expand_dims(amount, 0);
  const std::vector<std::pair<Value, Shape>> cases{
      {reshape(anything, stack({size(0), size(-1), 4})), {kUnknown, 6, 4}},
      {zeros(graph, reversed), {6, 4, kUnknown}},
      {zeros(graph, concat({slice(shape(x), {1}, {-1}), row}, 0)), {4, 6, kUnknown}},
      {tile(x, stack({2, amount, 2})), {kUnknown, kUnknown, 12}},
      {call("StridedSlice", {x, row, row, {1}}, {{"shrink_axis_mask", 1}}), {4, 6}},
      {gather_nd(x, placeholder(graph, DType::kInt32, {5, 2})), {5, 6}},
      {range(0, cast(size(-1), DType::kFloat32), 0.5), {12}},
      {top_k(x, 2).indices, {kUnknown, 4, 2}},
      {sort(x, {.axis = 1}), {kUnknown, 4, 6}},
      {tensordot(x, zeros(graph, {4, 7}), {1}, {0}), {kUnknown, 6, 7}},
      {boolean_mask(x, placeholder(graph, DType::kBool, {kUnknown, 4})), {kUnknown, 6}},
      {sequence_mask(row, 9), {1, 9}},
      {dropout(x, 0.5), {kUnknown, 4, 6}},
      {moments(x, {0, 1}).variance, {6}},
      {gradients({reduce_prod(x, 1)}, {x})[0].values, {kUnknown, 4, 6}},
      {call("DynamicStitch", {{2, 0}, zeros(graph, {2, 5})}), {3, 5}},
  };
  for (const auto& [value, expected] : cases) {
    EXPECT_EQ(to_string(value.shape()), to_string(expected)) << value.name();
  }
}

TEST(Clipping, CountsRepeatedRowsOfASparseGradientSeparately) {
  const Graph graph;
  const Value table = zeros(graph, {3, 2});
  const Value unused = zeros(graph, {1});
  const ClippedGradients clipped =
      clip_by_global_norm(gradients({gather(table, {1, 1})}, {table, unused}), 1);
  EXPECT_EQ(run(clipped.norm).item<float>(), 2);
  EXPECT_TRUE(clipped.gradients[0].is_sparse());
  EXPECT_FALSE(clipped.gradients[1]);
  EXPECT_THAT(run(clipped.gradients[0].dense()).to_vector<float>(), ElementsAre(0, 0, 1, 1, 0, 0));
  const Value halved = clip_by_global_norm({table + 1}, 1, 2).gradients[0].values;
  EXPECT_THAT(run(halved).to_vector<float>(), testing::Each(0.5));
  EXPECT_THAT(run(clip_by_norm(constant(graph, Tensor::of<float>({3, 4})), 2.5)).to_vector<float>(),
              ElementsAre(1.5, 2));
  expect_refusal("at least one gradient", [] { global_norm({Gradient()}); });
}

TEST(Scatter, ChangesNoRowWhenAnIndexIsOutOfRange) {
  const Graph graph;
  const Variable v = make_variable(graph, Tensor::of<float>({1, 2}));
  const Value indices = placeholder(graph, DType::kInt32, {2});
  const Operation update = ops::call_in(graph, "ResourceScatterUpdate", {v, indices, 7}, {}, {});
  Session session(graph);
  session.run(v.initializer());
  expect_refusal("indices[1] = 2",
                 [&] { session.run(update, {{indices, Tensor::of<int>({0, 2})}}); });
  EXPECT_THAT(session.eval(v).to_vector<float>(), ElementsAre(1, 2));
}

TEST(Strings, NumbersAreSpeltAsTensorFlowDoes) {
  const Graph graph;
  const auto spelt = [&](const Operand& x, const Attrs& attrs = {}) {
    return run(call("AsString", {constant(graph, x)}, attrs)).to_vector<std::string>();
  };
  const Tensor reals = Tensor::of<float>({3.12345F, -1e7F});
  EXPECT_EQ(spelt(reals), Strings({"3.123450", "-10000000.000000"}));
  EXPECT_EQ(spelt(reals, {{"precision", 1}, {"width", 5}}), Strings({"  3.1", "-10000000.0"}));
  EXPECT_EQ(spelt(reals, {{"scientific", true}}), Strings({"3.123450e+00", "-1.000000e+07"}));
  EXPECT_EQ(spelt(reals, {{"shortest", true}}), Strings({"3.12345", "-1e+07"}));
  EXPECT_EQ(spelt(Tensor::of<double>({kNan, -kInf})), Strings({"nan", "-inf"}));
  EXPECT_EQ(spelt({7, -7}, {{"width", 3}, {"fill", "0"}}), Strings({"007", "-07"}));
  EXPECT_EQ(spelt((std::int64_t{1} << 60) + 1), Strings({"1152921504606846977"}));
  EXPECT_EQ(spelt(Tensor::of<bool>({true, false})), Strings({"true", "false"}));
  expect_refusal("floating type", [&] { spelt(1, {{"precision", 2}}); });
  expect_refusal("'fill'", [&] { spelt(1, {{"fill", "n"}}); });
}

TEST(Strings, JoinWithScalarsRepeated) {
  const Graph graph;
  const Value names = constant(graph, Tensor::of<std::string>({"a", ""}));
  const Tensor ending = Tensor::scalar<std::string>("z");
  const Value joined = call("StringJoin", {names, ending, names}, {{"separator", "/"}});
  EXPECT_EQ(run(joined).to_vector<std::string>(), Strings({"a/z/a", "/z/"}));
  expect_refusal("must be equal", [&] { call("StringJoin", {names, expand_dims(names, 0)}); });
}

}  // namespace
}  // namespace shardloop::trial
