// Names, scopes, collections and the sharing of variables.

#include "checks.h"

namespace shardloop {
namespace {

Variable shared(const Graph& graph, const char* name, const Shape& shape = {2}) {
  return get_variable(graph, name, shape, zeros_initializer());
}

TEST(NamesTest, RepeatedNamesGainSuffixesIgnoringCase) {
  const Graph graph;
  Texts found;
  for (const char* name : {"x", "x", "X", "x_1", "x_4", "x", "x"}) {
    found.push_back(constant(graph, 1, name).op().name());
  }
  EXPECT_EQ(found, (Texts{"x", "x_1", "X_2", "x_1_1", "x_4", "x_3", "x_5"}));
}

TEST(NamesTest, UnnamedOpsHaveTensorFlowsNamesAndTypes) {
  const Graph graph;
  const Value x = placeholder(graph, DType::kFloat32, {2, 2});
  Texts found;
  for (const Value& value : {x, x + x, x + 1, x * x, matmul(x, x), relu(x), reduce_mean(x)}) {
    found.push_back(value.name() + " " + std::string(value.op().type()));
  }
  EXPECT_EQ(found, (Texts{"Placeholder:0 Placeholder", "add:0 AddV2", "add_1:0 AddV2", "mul:0 Mul",
                          "MatMul:0 MatMul", "Relu:0 Relu", "Mean:0 Mean"}));
  EXPECT_EQ(graph.operation("add_1").inputs()[1].name(), "add_1/y:0");
}

TEST(NamesTest, NameScopesNestRepeatAndReopen) {
  const Graph graph;
  const auto next = [&] { return constant(graph, 1, "c").op().name(); };
  Texts found;
  {
    const NameScope outer(graph, "n");
    found.push_back(next());
    {
      const NameScope inner(graph, "m");
      found.push_back(next());
      const NameScope cleared(graph, "");
      found.push_back(next());
    }
    found.push_back(next());
  }
  for (const char* name : {"n", "n/m/"}) {
    const NameScope again(graph, name);
    found.push_back(next());
  }
  found.push_back(constant(graph, 1, "n").op().name());
  EXPECT_EQ(found, (Texts{"n/c", "n/m/c", "c", "n/c_1", "n_1/c", "n/m/c_1", "n_2"}));
}

TEST(NamesTest, BadNamesAreRefused) {
  const Graph graph;
  for (const char* name : {"two words", "_hidden", "a:0"}) {
    EXPECT_TRUE(refuses({name}, [&] { constant(graph, 1, name); }));
  }
  const NameScope scope(graph, "n");
  EXPECT_EQ(constant(graph, 1, "_inner").name(), "n/_inner:0");
}

TEST(NamesTest, FindsOpsAndValuesByName) {
  const Graph graph;
  const Values parts = split(zeros(graph, {4}), 2, 0, "halves");
  EXPECT_EQ(graph.operation("halves"), parts[0].op());
  EXPECT_EQ(graph.value("halves:1"), parts[1]);
  EXPECT_EQ(graph.operations().back(), parts[0].op());
  for (const char* name : {"halves", "halves:2", "halves:-1", "halves:", "other:0"}) {
    EXPECT_TRUE(fails(ErrorCode::kNotFound, {}, [&] { graph.value(name); })) << name;
  }
}

TEST(NamesTest, AHandleKeepsItsGraphAlive) {
  const Value two = constant(Graph(), 1.0) + 1.0;
  EXPECT_EQ(Session(two.graph()).eval(two).item<float>(), 2);
}

TEST(NamesTest, CollectionsKeepOrderAndRepeats) {
  const Graph graph;
  const Value a = constant(graph, 1);
  const Value b = constant(graph, 2);
  for (const Value& value : {b, a, b}) graph.add_to_collection("losses", value);
  EXPECT_EQ(graph.collection("losses"), (Values{b, a, b}));
  EXPECT_TRUE(graph.collection("others").empty());
  EXPECT_TRUE(refuses({"another graph"}, [&] { Graph().add_to_collection("losses", a); }));
}

TEST(VariableNamesTest, OnlyMadeVariablesFollowNameScopes) {
  const Graph graph;
  const NameScope scope(graph, "n");
  make_variable(graph, 1.0);
  make_variable(graph, 1.0);
  shared(graph, "w");
  global_step(graph);
  EXPECT_EQ(names_of(variables(graph)), (Texts{"n/Variable", "n/Variable_1", "w", "global_step"}));
}

TEST(VariableNamesTest, ReenteringAScopeMovesOpsButNotVariables) {
  const Graph graph;
  Texts found;
  for (const char* name : {"a", "b"}) {
    const VariableScope scope(graph, "s");
    found.push_back(shared(graph, name).name());
    found.push_back(constant(graph, 1, "c").op().name());
  }
  EXPECT_EQ(found, (Texts{"s/a", "s/c", "s/b", "s_1/c"}));
}

TEST(VariableNamesTest, UniqueScopesCountWithinTheirParent) {
  const Graph graph;
  const auto next = [&] { return VariableScope(graph, "d", {.unique = true}).name(); };
  Texts found{next(), next()};
  for (int visit = 0; visit < 2; ++visit) {
    const VariableScope scope(graph, "s");
    found.insert(found.end(), {next(), next()});
  }
  found.push_back(next());
  EXPECT_EQ(found, (Texts{"d", "d_1", "s/d", "s/d_1", "s/d", "s/d_1", "d_2"}));
}

TEST(VariableNamesTest, AnEmptyScopeNameLeavesADoubleSlashOnlyInsideAnother) {
  const Graph graph;
  {
    const VariableScope empty(graph, "");
    EXPECT_EQ(shared(graph, "w").name(), "w");
  }
  const VariableScope outer(graph, "a");
  const VariableScope empty(graph, "");
  EXPECT_EQ(shared(graph, "w").name(), "a//w");
}

TEST(ReuseTest, ADuplicateNamesTheLineOfTheFirst) {
  const Graph graph;
  const std::string line = here(1);
  get_variable(graph, "w", {2}, zeros_initializer());
  EXPECT_TRUE(refuses({"w " + line, "already exists"}, [&] { shared(graph, "w"); }));
}

TEST(ReuseTest, IsInheritedAndEndsWithItsScope) {
  const Graph graph;
  const auto in_scopes = [&](Reuse reuse, const char* name) {
    const VariableScope outer(graph, "a", {.reuse = reuse});
    const VariableScope inner(graph, "b");
    return shared(graph, name);
  };
  const Variable w = in_scopes(Reuse::kInherit, "w");
  EXPECT_EQ(in_scopes(Reuse::kExisting, "w"), w);
  EXPECT_EQ(in_scopes(Reuse::kIfExisting, "w"), w);
  EXPECT_TRUE(refuses({"a/b/u", "does not exist"}, [&] { in_scopes(Reuse::kExisting, "u"); }));
  in_scopes(Reuse::kIfExisting, "u");
  EXPECT_TRUE(refuses({"already exists"}, [&] { in_scopes(Reuse::kInherit, "w"); }));
  EXPECT_EQ(names_of(variables(graph)), (Texts{"a/b/w", "a/b/u"}));
}

TEST(ReuseTest, NeedsTheSameShapeAndType) {
  const Graph graph;
  const VariableScope scope(graph, "s", {.reuse = Reuse::kIfExisting});
  const Variable w = shared(graph, "w");
  EXPECT_EQ(shared(graph, "w", Shape::unknown()), w);
  EXPECT_TRUE(refuses({"s/w", "[2]", "[3]"}, [&] { shared(graph, "w", {3}); }));
  EXPECT_TRUE(refuses({"s/w", "float64"}, [&] {
    get_variable(graph, "w", {2}, zeros_initializer(), {.dtype = DType::kFloat64});
  }));
  EXPECT_TRUE(refuses({"s/u", "[?]"}, [&] { shared(graph, "u", {kUnknown}); }));
}

TEST(VariableCollectionsTest, FollowTheOptions) {
  const Graph graph;
  make_variable(graph, 1.0, {}, "weight");
  make_variable(graph, 1.0, {.trainable = false}, "average");
  make_variable(graph, 1.0, {.trainable = false, .collections = {"local_variables"}}, "count");
  const Variable step = global_step(graph);
  EXPECT_EQ(global_step(graph), step);
  EXPECT_EQ(step.dtype(), DType::kInt64);
  EXPECT_EQ(names_of(variables(graph)), (Texts{"weight", "average", "global_step"}));
  EXPECT_EQ(names_of(variables(graph, kTrainableVariables)), Texts{"weight"});
  EXPECT_EQ(names_of(variables(graph, kLocalVariables)), Texts{"count"});
}

}  // namespace
}  // namespace shardloop
