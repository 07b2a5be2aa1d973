// Mistakes that show while a graph is built.

#include "checks.h"

namespace shardloop {
namespace {

class BuildErrorsTest : public testing::Test {
 protected:
  Graph graph;
  Value x = placeholder(graph, DType::kFloat32, {32, 784}, "x");
  Value flag = placeholder(graph, DType::kBool, {}, "flag");
};

TEST_F(BuildErrorsTest, NameTheOpTheLineAndTheCause) {
  const Value w = zeros(graph, {800, 10});
  const Value count = constant(graph, 3);
  const NameScope scope(graph, "layer");
  EXPECT_TRUE(refuses({"layer/MatMul " + here(), "[32,784]", "[800,10]"}, [&] { matmul(x, w); }));
  EXPECT_TRUE(refuses({"layer/add " + here(), "[32,784]", "[800,10]"}, [&] { x + w; }));
  EXPECT_TRUE(refuses({"layer/mul " + here(), "float32", "int32", "cast"}, [&] { x* count; }));
  EXPECT_TRUE(refuses({"layer/sub " + here(), "2.5"}, [&] { count - 2.5; }));
  EXPECT_TRUE(refuses({"layer/flat " + here()}, [&] { reshape(x, {5, -1}, "flat"); }));
}

TEST_F(BuildErrorsTest, OpsInsideALayerGiveTheCallersLine) {
  dense(x, 3, {}, "layer");
  const Initializer misfit = [&](const Graph&, const Shape&, DType) { return x; };
  const DenseOptions options{.bias_initializer = misfit};
  EXPECT_TRUE(refuses({"dense/bias", here(), "[3]"}, [&] { dense(x, 3, options); }));
}

TEST_F(BuildErrorsTest, LeaveTheGraphUsable) {
  const Branch bad = [&] {
    const NameScope scope(graph, "inner");
    const ControlDependencies after(graph, {x.op()});
    return matmul(x, x);
  };
  EXPECT_TRUE(refuses({"cond/inner/MatMul"}, [&] { cond(flag, bad, bad); }));
  const Value y = constant(graph, 2.0, "y");
  EXPECT_EQ(y.name(), "y:0");
  EXPECT_TRUE(y.op().control_inputs().empty());
  EXPECT_EQ(Session(graph).eval(y * y).item<float>(), 4);
}

TEST_F(BuildErrorsTest, GraphsDoNotMix) {
  const Value foreign = constant(Graph(), 1.0, "foreign");
  EXPECT_TRUE(refuses({"foreign", "another graph"}, [&] { x + foreign; }));
  EXPECT_TRUE(refuses({"foreign", "another graph"}, [&] { group(graph, {foreign.op()}); }));
  EXPECT_TRUE(refuses({"foreign", "another graph"}, [&] { gradients({x}, {foreign}); }));
}

TEST_F(BuildErrorsTest, EmptyHandlesThrow) {
  EXPECT_TRUE(refuses({"empty"}, [&] { x + Value(); }));
  EXPECT_TRUE(refuses({"empty"}, [&] { Operation().name(); }));
  EXPECT_TRUE(refuses({"empty"}, [&] { Variable().read(); }));
  EXPECT_TRUE(refuses({"graph"}, [&] { add(1, 2); }));
}

TEST_F(BuildErrorsTest, OpsAddedByTypeAreChecked) {
  EXPECT_TRUE(fails(ErrorCode::kNotFound, {"Nonsense"}, [&] { add_op(graph, "Nonsense", {}); }));
  EXPECT_TRUE(refuses({"2 inputs"}, [&] { add_op(graph, "MatMul", {x}); }));
  EXPECT_TRUE(refuses({"speed"}, [&] { add_op(graph, "Relu", {x}, {{"speed", true}}); }));
  EXPECT_TRUE(refuses({"dtype"}, [&] { add_op(graph, "Placeholder", {}); }));
  EXPECT_TRUE(refuses({"regions"}, [&] { add_op(graph, "If", {flag}); }));
  EXPECT_TRUE(refuses({"handle"}, [&] { add_op(graph, "ReadVariableOp", {x}); }));
}

TEST_F(BuildErrorsTest, BranchesMustAgree) {
  const Branch one = [&] { return x; };
  const Branch two = [&] { return Values{x, x}; };
  const Branch truth = [&] { return flag; };
  EXPECT_TRUE(refuses({"cond " + here(), "1 values"}, [&] { cond(flag, one, two); }));
  EXPECT_TRUE(refuses({"cond_1 " + here(), "float32", "bool"}, [&] { cond(flag, one, truth); }));
  EXPECT_TRUE(refuses({"bool scalar", "x:0"}, [&] { cond(x, one, one); }));
}

TEST_F(BuildErrorsTest, LoopsMustKeepTheirTypesAndShapes) {
  const auto loop = [&](const Computation& body) { repeat(graph, 3, body, {x}); };
  const Computation none = [](const Values&) { return Results(); };
  const Computation retyped = [](const Values& v) { return cast(v[0], DType::kInt32); };
  const Computation grown = [](const Values& v) { return concat({v[0], v[0]}, 0); };
  EXPECT_TRUE(refuses({"while", "carries 1", "returns 0"}, [&] { loop(none); }));
  EXPECT_TRUE(refuses({"while", "x:0", "int32"}, [&] { loop(retyped); }));
  EXPECT_TRUE(refuses({"while", "[64,784]", "shape_invariants"}, [&] { loop(grown); }));
  EXPECT_TRUE(refuses({"while", "int32 or int64"}, [&] { repeat(graph, 2.5, none); }));
}

TEST_F(BuildErrorsTest, WhatIsInsideStaysInside) {
  Value inner;
  const Branch branch = [&] { return inner = relu(x, "inner"); };
  cond(flag, branch, branch);
  EXPECT_TRUE(refuses({"cond/inner", "outside"}, [&] { inner + 1; }));
  const Branch creates = [&] { return make_variable(graph, relu(x, "first")).read(); };
  EXPECT_TRUE(refuses({"cond_1/first", "inside"}, [&] { cond(flag, creates, creates); }));
}

TEST_F(BuildErrorsTest, WritesMustFitTheVariable) {
  const Variable v = make_variable(graph, floats({1, 2}));
  EXPECT_TRUE(refuses({here(), "[2]", "[32,784]"}, [&] { v.assign(x); }));
  EXPECT_TRUE(refuses({here(), "int32"}, [&] { v.assign_add(ints({1, 2})); }));
  EXPECT_TRUE(refuses({here(), "[3]"}, [&] { v.scatter_add({0, 1}, floats({1, 2, 3})); }));
  EXPECT_TRUE(refuses({"[3]"}, [&] { v.set_initial_value(floats({1, 2, 3})); }));
  EXPECT_EQ(numbers(started(graph).eval(v)), (Numbers{1, 2}));
}

}  // namespace
}  // namespace shardloop
