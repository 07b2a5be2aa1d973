// What reads see, what writes leave, and what branches and loops run.

#include "checks.h"

namespace shardloop {
namespace {

// Each test runs with the compiler's passes and without.
class StateTest : public testing::TestWithParam<bool> {
 protected:
  Session start() const { return started(graph, {.optimize = GetParam()}); }

  Graph graph;
  Variable a = make_variable(graph, 1.0, {}, "a");
  Variable b = make_variable(graph, 2.0, {}, "b");
  Value flag = placeholder(graph, DType::kBool, {}, "flag");
  Feeds yes{{flag, Tensor::scalar(true)}};
  Feeds no{{flag, Tensor::scalar(false)}};
};

INSTANTIATE_TEST_SUITE_P(Optimized, StateTest, testing::Bool());

TEST_P(StateTest, AnUnorderedReadSeesTheStartOfTheRun) {
  const Value before = a.read();
  const Value written = a.assign_add(10);
  const Value after = a.read();
  Session session = start();
  EXPECT_EQ(numbers(session.run({before, written, after, a})), (Numbers{1, 11, 1, 1}));
  EXPECT_EQ(numbers(session.run({a, after, written, before})), (Numbers{11, 11, 21, 11}));
}

TEST_P(StateTest, AReadSeesTheWritesThatItDependsOn) {
  const Value first = a.assign(5);
  const auto read_after = [&](const Operation& op) {
    const ControlDependencies after(graph, {op});
    return a.read();
  };
  const Value second = a.assign(first + 2);
  const Value through_data = read_after((first * 0).op());
  const Value through_groups = read_after(group(graph, {group(graph, {second.op()})}));
  const Value unrelated = read_after(b.assign(9).op());
  EXPECT_EQ(numbers(start().run({through_data, through_groups, unrelated})), (Numbers{5, 7, 1}));
}

TEST_P(StateTest, UnorderedWritesApplyInOrderOfCreation) {
  const Value first = a.assign(5);
  const Value second = a.assign_add(10);
  const Value third = a.assign_add(10);
  Session session = start();
  session.run({third, second, first, third});
  EXPECT_EQ(session.eval(a).item<float>(), 25);
}

TEST_P(StateTest, OnlyWritesThatAreNeededRun) {
  a.assign(5);
  Session session = start();
  EXPECT_EQ(session.eval(a + b).item<float>(), 3);
  EXPECT_EQ(session.eval(a).item<float>(), 1);
}

TEST_P(StateTest, VariablesSwapAndRotate) {
  const Variable x = make_variable(graph, floats({1, 2}));
  const Variable y = make_variable(graph, floats({3, 4}));
  const Variable z = make_variable(graph, floats({5, 6}));
  const Values swap{a.assign(b), b.assign(a)};
  const Operation rotate = group(graph, {x.assign(y).op(), y.assign(z).op(), z.assign(x).op()});
  const Values cross{x.assign_add(y), y.assign_sub(x)};
  Session session = start();
  session.run(swap);
  session.run(rotate);
  EXPECT_EQ(numbers(session.run({a, b, x, y, z})), (Numbers{2, 1, 3, 4, 5, 6, 1, 2}));
  session.run(cross);
  EXPECT_EQ(numbers(session.run({x, y})), (Numbers{8, 10, 2, 2}));
}

TEST_P(StateTest, AnUpdateMayReadItsOwnVariableInAnotherOrder) {
  constexpr int kSize = 70;
  const Tensor first = noise({kSize, kSize}, 1);
  const Variable m = make_variable(graph, first);
  Session session = start();
  session.run(m.assign_sub(transpose(m, {1, 0})).op());
  const Numbers was = numbers(first);
  Numbers wanted;
  for (int i = 0; i < kSize * kSize; ++i) {
    wanted.push_back(was[i] - was[i % kSize * kSize + i / kSize]);
  }
  EXPECT_TRUE(near(numbers(session.eval(m)), wanted, 0));
}

TEST_P(StateTest, ResultsOutliveLaterRunsAndTheSession) {
  const Variable v = make_variable(graph, floats({1, 2}));
  const Fetches fetches{v, v.assign_add(floats({1, 1})), v * 2};
  std::vector<Tensor> first;
  {
    Session session = start();
    first = session.run(fetches);
    for (int i = 0; i < 3; ++i) session.run(fetches);
  }
  EXPECT_EQ(numbers(first), (Numbers{1, 2, 2, 3, 2, 4}));
}

TEST_P(StateTest, ChangingAResultChangesNothingElse) {
  const Variable v = make_variable(graph, floats({1, 2}));
  const Value fixed = constant(graph, floats({3, 4}));
  const Value x = placeholder(graph, DType::kFloat32, {2});
  const Value sum = x + fixed;
  const Fetches fetches{v, fixed, identity(x), reshape(x, {2, 1}), sum, identity(sum)};
  const Feeds feeds{{x, floats({5, 6})}};
  Session session = start();
  for (int run = 0; run < 2; ++run) {
    Numbers seen;
    for (Tensor& result : session.run(fetches, feeds)) {
      for (float& element : result.data<float>()) seen.push_back(std::exchange(element, -1.0F));
    }
    EXPECT_EQ(seen, (Numbers{1, 2, 3, 4, 5, 6, 5, 6, 8, 10, 8, 10}));
  }
}

TEST_P(StateTest, VariablesShareNothingWithFeedsConstantsOrEachOther) {
  const Value first = constant(graph, floats({1, 2}));
  const Variable u = make_variable(graph, first);
  const Variable v = make_variable(graph, first);
  const Value x = placeholder(graph, DType::kFloat32, {2});
  const Operation bump = u.assign_add(floats({1, 1})).op();
  Session session = start();
  session.run(bump);
  EXPECT_EQ(numbers(session.run({u, v, first})), (Numbers{2, 3, 1, 2, 1, 2}));
  Tensor fed = floats({5, 6});
  session.run({u.assign(x).op(), v.assign(x).op()}, {{x, fed}});
  session.run(bump);
  EXPECT_EQ(numbers(fed), (Numbers{5, 6}));
  fed.data<float>()[0] = -1;
  EXPECT_EQ(numbers(session.run({u, v})), (Numbers{6, 7, 5, 6}));
}

TEST_P(StateTest, EachSessionHasItsOwnValues) {
  Session first = start();
  Session second = start();
  first.run(a.assign(7));
  EXPECT_EQ(second.eval(a).item<float>(), 1);
}

TEST_P(StateTest, AnInitialValueCanBeReplacedOrComeFromAnotherVariable) {
  a.set_initial_value(4);
  const Variable twice = make_variable(graph, a * 2);
  const Variable words = make_variable(graph, Tensor::scalar<std::string>("a long enough string"));
  Session session = start();
  EXPECT_EQ(numbers(session.run({a, twice})), (Numbers{4, 8}));
  EXPECT_EQ(session.eval(words).item<std::string>(), "a long enough string");
}

TEST_P(StateTest, KnowsWhatIsInitialised) {
  const Values known{a.is_initialized(), b.is_initialized()};
  Session session(graph, {.optimize = GetParam()});
  EXPECT_EQ(numbers(session.run(known)), (Numbers{0, 0}));
  session.run(a.assign(3));
  EXPECT_EQ(numbers(session.run(known)), (Numbers{1, 0}));
  const ControlDependencies after(graph, {b.initializer()});
  EXPECT_TRUE(session.eval(b.is_initialized()).item<bool>());
}

TEST_P(StateTest, AScatterSumsRepeatsOrChangesNoRow) {
  const Variable v = make_variable(graph, floats({0, 0, 0}));
  const Value rows = placeholder(graph, DType::kInt32, {3});
  const Value update = v.scatter_add(rows, floats({1, 2, 4}));
  Session session = start();
  EXPECT_EQ(numbers(session.eval(update, {{rows, ints({2, 0, 2})}})), (Numbers{2, 0, 5}));
  EXPECT_TRUE(refuses({"3"}, [&] { session.run(update, {{rows, ints({0, 1, 3})}}); }));
  EXPECT_EQ(numbers(session.eval(v)), (Numbers{2, 0, 5}));
}

TEST_P(StateTest, OnlyTheBranchTakenWritesOrFails) {
  const Results chosen = cond(
      flag, [&] { return a.assign_add(10); },
      [&] { return Results({b.assign_add(10)}, {assert_true(logical_not(flag))}); });
  Session session = start();
  const ControlDependencies after(graph, chosen.ops);
  const Fetches fetches{chosen[0], a.read(), b.read()};
  EXPECT_EQ(numbers(session.run(fetches, yes)), (Numbers{11, 11, 2}));
  EXPECT_EQ(numbers(session.run(fetches, no)), (Numbers{12, 11, 12}));
}

TEST_P(StateTest, ABranchRunsOnlyWhatItsResultsNeed) {
  const Branch idle = [&] {
    a.assign(9);
    return b.read();
  };
  Session session = start();
  session.run(cond(flag, idle, idle), yes);
  EXPECT_EQ(session.eval(a).item<float>(), 1);
}

TEST_P(StateTest, AReadInsideSeesOuterWritesOnlyIfItsOpDependsOnThem) {
  const Value written = a.assign(5);
  const Branch read = [&] { return a.read(); };
  const Value unordered = cond(flag, read, read)[0];
  Session session = start();
  const ControlDependencies after(graph, {written.op()});
  EXPECT_EQ(numbers(session.run({unordered, cond(flag, read, read)[0]}, yes)), (Numbers{1, 5}));
}

TEST_P(StateTest, AReadInALoopSeesTheStartOfItsIteration) {
  const Computation body = [&](const Values& v) {
    const Value written = a.assign_add(1);
    return Values{v[0] * 10 + a, v[1] * 10 + written};
  };
  const Results digits = repeat(graph, 3, body, {0.0, 0.0});
  Session session = start();
  EXPECT_EQ(numbers(session.run({digits[0], digits[1], a})), (Numbers{123, 234, 1}));
  EXPECT_EQ(session.eval(a).item<float>(), 4);
}

TEST_P(StateTest, ALoopsConditionSeesItsBodysWrites) {
  const Results loop = while_loop(
      graph, [&](const Values&) { return a < 100; },
      [&](const Values&) { return Results({}, {a.assign(b).op(), b.assign(a + b).op()}); }, {});
  Session session = start();
  session.run(loop);
  EXPECT_EQ(numbers(session.run({a, b})), (Numbers{144, 233}));
}

TEST_P(StateTest, AConditionsWritesRunOnceMoreThanTheBody) {
  const Results loop = while_loop(
      graph, [&](const Values&) { return a.assign_add(1) < 5; },
      [](const Values& v) { return v[0] + 1; }, {0});
  Session session = start();
  EXPECT_EQ(session.eval(loop[0]).item<std::int32_t>(), 3);
  EXPECT_EQ(session.eval(a).item<float>(), 5);
}

TEST_P(StateTest, NestedLoopsCountEveryWrite) {
  const Value count = placeholder(graph, DType::kInt64, {});
  const Computation inner = [&](const Values&) { return a.assign_add(1).op(); };
  const Results loop = repeat(graph, count, [&](const Values&) { return repeat(graph, 4, inner); });
  Session session = start();
  for (const std::int64_t times : {3, 0, -1, 1})
    session.run(loop, {{count, Tensor::scalar(times)}});
  EXPECT_EQ(session.eval(a).item<float>(), 17);
}

TEST_P(StateTest, CarriedValuesSwapWithoutTouchingTheirInputs) {
  const Value x = placeholder(graph, DType::kFloat32, {2});
  const Computation body = [](const Values& v) { return Values{v[1], v[0] + 1, v[0]}; };
  const Results last = repeat(graph, 3, body, {x, x * 10, x});
  const Tensor fed = floats({1, 2});
  EXPECT_EQ(numbers(start().run({last[0], last[1], last[2], x + 0}, {{x, fed}})),
            (Numbers{11, 21, 3, 4, 2, 3, 1, 2}));
  EXPECT_EQ(numbers(fed), (Numbers{1, 2}));
}

TEST_P(StateTest, AVariableCreatedInsideIsCreatedOnce) {
  const Computation body = [&](const Values&) {
    return get_variable(graph, "inner", {}, constant_initializer(10)).assign_add(1).op();
  };
  const Results loop = repeat(graph, 3, body);
  const Variable inner = variables(graph).back();
  Session session = start();
  session.run(loop);
  EXPECT_EQ(inner.name(), "inner");
  EXPECT_EQ(session.eval(inner).item<float>(), 13);
}

TEST_P(StateTest, RandomOpsAreNeitherMergedNorHoisted) {
  graph.set_seed(1);
  const auto draw = [&] { return random_uniform(graph, Dims(), {.dtype = DType::kFloat64}); };
  const Value zero = constant(graph, 0.0, DType::kFloat64);
  const Results loop =
      repeat(graph, 2, [&](const Values& v) { return Values{v[1], draw()}; }, {zero, zero});
  const Fetches draws{draw(), draw(), loop[0], loop[1]};
  Session session = start();
  Numbers seen = numbers(session.run(draws));
  EXPECT_EQ(numbers(start().run(draws)), seen);
  for (const double later : numbers(session.run(draws))) seen.push_back(later);
  std::ranges::sort(seen);
  EXPECT_EQ(std::ranges::adjacent_find(seen), seen.end());
}

}  // namespace
}  // namespace shardloop
