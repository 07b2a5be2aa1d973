// Differentiating whole graphs. Each op's own rule is tested with the op.

#include "checks.h"

namespace shardloop {
namespace {

using Function = std::function<Value(const Value&)>;

Value gradient_of(const Value& y, const Value& x) { return gradients({y}, {x})[0].dense(); }

// Unequal weights keep an error in one element from cancelling that in another.
Value weighted_sum(const Value& y) {
  const Value flat = reshape(y, {-1});
  return reduce_sum(flat * cos(cast(range(0, size(flat)), DType::kFloat64)));
}

// Holds the first `orders` derivatives of `f` against central differences of the one before.
// A step of 1e-5 leaves about 1e-10 each of truncation and rounding, times the third derivative.
void check_derivatives(const Function& f, const Tensor& at, const Shape& declared, int orders) {
  constexpr double kStep = 1e-5;
  const Graph graph;
  const Value x = placeholder(graph, DType::kFloat64, declared);
  Value y = weighted_sum(f(x));
  for (int order = 1; order <= orders; ++order) {
    const Value slope = gradient_of(y, x);
    Session session(graph);
    Numbers differences;
    for (std::int64_t i = 0; i < at.size(); ++i) {
      const auto moved = [&](double step) {
        Tensor point = at.clone();
        point.data<double>()[i] += step;
        return session.eval(y, {{x, point}}).item<double>();
      };
      differences.push_back((moved(kStep) - moved(-kStep)) / (2 * kStep));
    }
    for (const bool optimize : {true, false}) {
      const Tensor found = Session(graph, {.optimize = optimize}).eval(slope, {{x, at}});
      EXPECT_EQ(found.shape(), at.shape());
      EXPECT_TRUE(near(numbers(found), differences, 1e-7))
          << "order " << order << ", declared " << to_string(declared) << ", optimize " << optimize;
    }
    y = weighted_sum(slope);
  }
}

void check_derivatives(const Function& f, int orders = 2) {
  const Tensor at = doubles({0.7, -0.4, 0.9});
  check_derivatives(f, at, {3}, orders);
  check_derivatives(f, at, {kUnknown}, orders);
}

Value choose(const Value& flag, const Branch& if_true, const Branch& if_false) {
  return cond(flag, if_true, if_false)[0];
}

Value iterate(const Operand& count, const Value& start, const Function& step) {
  return repeat(start.graph(), count, [&](const Values& v) { return step(v[0]); }, {start})[0];
}

TEST(GradientsTest, SumOverEveryPathAndSeed) {
  const Graph graph;
  const Value x = constant(graph, floats({1, 2}));
  const Value y = x * x;
  const Value seed = constant(graph, floats({10, 100}));
  const auto found = gradients({y + x, y}, {x, y, x}, {.seeds = {seed, ones_like(y)}});
  EXPECT_EQ(numbers(Session(graph).run({found[0].values, found[1].values, found[2].values})),
            (Numbers{32, 504, 11, 101, 32, 504}));
  EXPECT_TRUE(found[0].values.name().starts_with("gradients/"));
  EXPECT_TRUE(refuses({"seed"}, [&] { gradients({y}, {x}, {.seeds = {zeros(graph, {3})}}); }));
}

TEST(GradientsTest, AreNoneWithoutAFloatingPath) {
  const Graph graph;
  const Value x = constant(graph, floats({1, 2}));
  const Value other = constant(graph, 1.0);
  const Branch unrelated = [&] { return identity(other); };
  const Branch stopped = [&] { return reduce_sum(stop_gradient(x)); };
  for (const Value& y :
       {other, stop_gradient(x), cast(cast(x, DType::kInt32), DType::kFloat32), zeros_like(x),
        cast(x > 1, DType::kFloat32), choose(reduce_sum(x) > 0, unrelated, stopped),
        iterate(2, other, [&](const Value& v) { return v + reduce_sum(stop_gradient(x)); })}) {
    EXPECT_FALSE(gradients({y}, {x})[0]) << y.name();
  }
}

TEST(GradientsTest, AnOpWithoutOneIsNamed) {
  const Graph graph;
  const Value x = constant(graph, 1.0);
  const std::string line = here(1);
  const Value y = rewrite(graph, [&](const Values&) { return x * x; })[0];
  EXPECT_TRUE(
      fails(ErrorCode::kUnimplemented, {line, "no gradient"}, [&] { gradients({y}, {x}); }));
}

TEST(GradientsTest, OfAVariableSumItsReads) {
  const Graph graph;
  const Variable w = make_variable(graph, 3.0);
  const Variable unused = make_variable(graph, 1.0);
  const Value y = iterate(2, w * w, [&](const Value& v) { return v * w; });
  const std::vector<Gradient> found = gradients(y, {w, unused});
  EXPECT_EQ(started(graph).eval(found[0].values).item<float>(), 4 * 27);
  EXPECT_FALSE(found[1]);
}

TEST(GradientsTest, UseTheValuesThatTheForwardLoopSaw) {
  const Graph graph;
  const Variable factor = make_variable(graph, 1.0);
  const Value x = constant(graph, 1.0);
  const Value y = iterate(3, x, [&](const Value& v) { return v * factor.assign_add(1); });
  const Value noisy =
      iterate(3, x, [&](const Value& v) { return v * random_uniform(graph, Dims()); });
  Session session = started(graph);
  EXPECT_EQ(numbers(session.run({y, gradient_of(y, x)})), (Numbers{24, 24}));
  EXPECT_EQ(session.eval(factor).item<float>(), 4);
  const Numbers drawn = numbers(session.run({noisy, gradient_of(noisy, x)}));
  EXPECT_FLOAT_EQ(drawn[0], drawn[1]);
}

class SparseGradientsTest : public testing::Test {
 protected:
  // The gradient of the sum of `y` in the first column, once its form is checked.
  Numbers column(const Value& y, bool sparse, const Feeds& feeds = {}) {
    const Gradient gradient = gradients(reduce_sum(y), {table})[0];
    EXPECT_EQ(gradient.is_sparse(), sparse);
    return numbers(started(graph).eval(gather(gradient.dense(), 0, 1), feeds));
  }

  Graph graph;
  Variable table = make_variable(graph, ones(graph, {4, 2}));
};

TEST_F(SparseGradientsTest, KeepRepeatedRowsApart) {
  const Value y = gather(table, Tensor::of<std::int32_t>({2, 2}, {3, 0, 3, 1})) * floats({1, 5});
  const Gradient gradient = gradients(y, {table})[0];
  ASSERT_TRUE(gradient.is_sparse());
  Session session = started(graph);
  EXPECT_EQ(numbers(session.eval(gradient.indices)), (Numbers{3, 0, 3, 1}));
  EXPECT_EQ(numbers(session.eval(gradient.values)), (Numbers{1, 5, 1, 5, 1, 5, 1, 5}));
  EXPECT_EQ(numbers(session.eval(gradient.dense_shape)), (Numbers{4, 2}));
  EXPECT_EQ(numbers(session.eval(gradient.dense())), (Numbers{1, 5, 1, 5, 0, 0, 2, 10}));
}

TEST_F(SparseGradientsTest, StaySparseUntilADenseOneJoins) {
  const Value wide = constant(graph, {2, 2}, DType::kInt64);
  const Value rows = gather(table, {0, 2}) + gather(identity(table), wide);
  EXPECT_EQ(column(rows, true), (Numbers{1, 0, 3, 0}));
  EXPECT_EQ(column(reduce_sum(rows) + reduce_sum(table), false), (Numbers{2, 1, 4, 1}));
}

TEST_F(SparseGradientsTest, PassThroughBranches) {
  const Value flag = placeholder(graph, DType::kBool, {});
  const Branch rows = [&] { return reduce_sum(gather(table, {1, 1})); };
  const Value or_nothing = choose(flag, rows, [&] { return constant(graph, 0.0); });
  const Value or_all = choose(flag, rows, [&] { return reduce_sum(table); });
  const Feeds yes{{flag, Tensor::scalar(true)}};
  const Feeds no{{flag, Tensor::scalar(false)}};
  EXPECT_EQ(column(or_nothing, true, yes), (Numbers{0, 2, 0, 0}));
  EXPECT_EQ(column(or_nothing, true, no), (Numbers{0, 0, 0, 0}));
  EXPECT_EQ(column(or_all, false, yes), (Numbers{0, 2, 0, 0}));
  EXPECT_EQ(column(or_all, false, no), (Numbers{1, 1, 1, 1}));
}

TEST_F(SparseGradientsTest, PassThroughLoops) {
  const Value count = placeholder(graph, DType::kInt32, {});
  const auto sum_of = [&](const Function& rows_at) {
    const Computation body = [&](const Values& v) {
      return Values{v[0] + 1, v[1] + reduce_sum(gather(table, rows_at(v[0])))};
    };
    return repeat(graph, count, body, {0, 0.0})[1];
  };
  const Value same = sum_of([](const Value& i) { return stack({i, 3}); });
  const Value growing = sum_of([](const Value& i) { return range(1, i + 2); });
  EXPECT_EQ(column(same, true, {{count, Tensor::scalar(2)}}), (Numbers{1, 1, 0, 2}));
  EXPECT_EQ(column(same, true, {{count, Tensor::scalar(0)}}), (Numbers{0, 0, 0, 0}));
  EXPECT_EQ(column(growing, true, {{count, Tensor::scalar(3)}}), (Numbers{0, 3, 2, 1}));
  // A row that was never looked up must not be named: an optimiser would move it.
  const Value named = gradients(growing, {table})[0].indices;
  Numbers rows = numbers(started(graph).eval(named, {{count, Tensor::scalar(3)}}));
  std::ranges::sort(rows);
  EXPECT_EQ(rows, (Numbers{1, 1, 1, 2, 2, 3}));
}

TEST(FiniteDifferencesTest, PlainOpsToTheThirdOrder) {
  check_derivatives([](const Value& x) { return tanh(x * reduce_sum(square(x))) / (2 + x); }, 3);
}

TEST(FiniteDifferencesTest, UnknownRank) {
  const Function f = [](const Value& x) {
    return iterate(2, x, [&](const Value& v) { return sin(v) * reduce_mean(x); });
  };
  check_derivatives(f, noise({2, 2}, 1), Shape::unknown(), 2);
}

TEST(FiniteDifferencesTest, EitherBranch) {
  for (const double limit : {0.0, 5.0}) {
    check_derivatives([&](const Value& x) {
      const Value outer = exp(x);
      return choose(
          reduce_sum(x) > limit, [&] { return sin(x * outer); }, [&] { return x * x * x; });
    });
  }
}

TEST(FiniteDifferencesTest, BranchesOfDifferentShapes) {
  for (const double limit : {0.0, 5.0}) {
    check_derivatives([&](const Value& x) {
      return square(choose(
          reduce_sum(x) > limit, [&] { return sin(concat({x, x * x}, 0)); },
          [&] { return exp(slice(x, {1}, {1})); }));
    });
  }
}

TEST(FiniteDifferencesTest, TheBranchNotTakenGivesNoNaN) {
  check_derivatives([](const Value& x) {
    return choose(reduce_min(x) > 0, [&] { return sqrt(x); }, [&] { return sin(x); });
  });
}

TEST(FiniteDifferencesTest, LoopsOfAnyLength) {
  for (const int count : {0, 1, 4}) {
    check_derivatives([&](const Value& x) {
      return iterate(count, square(x), [&](const Value& v) { return tanh(v * x) + v; });
    });
  }
}

TEST(FiniteDifferencesTest, ALoopThatTheDataEnds) {
  check_derivatives([](const Value& x) {
    return while_loop(
        x.graph(), [](const Values& v) { return reduce_sum(square(v[0])) < 10; },
        [&](const Values& v) { return v[0] * 1.5 + sin(x); }, {x})[0];
  });
}

TEST(FiniteDifferencesTest, ValuesThatReachTheResultOnlyInLaterIterations) {
  check_derivatives([](const Value& x) {
    const Computation rotate = [](const Values& v) {
      return Values{v[1], sin(v[2]), v[2] * v[0], exp(v[3])};
    };
    return repeat(x.graph(), 4, rotate, {ones_like(x), ones_like(x), x, x})[0];
  });
}

TEST(FiniteDifferencesTest, ABodyThatReturnsAnOuterValue) {
  check_derivatives([](const Value& x) {
    const Value outer = sin(x);
    const Computation body = [&](const Values& v) { return Values{outer, v[0] * v[1]}; };
    const Results last = repeat(x.graph(), 3, body, {x, x});
    return last[0] + last[1];
  });
}

TEST(FiniteDifferencesTest, ABranchInALoop) {
  check_derivatives([](const Value& x) {
    const Computation body = [&](const Values& v) {
      const Value even = equal(floor_mod(v[0], 2), 0);
      return Values{v[0] + 1,
                    choose(even, [&] { return sin(v[1] * x); }, [&] { return v[1] + x; })};
    };
    return repeat(x.graph(), 3, body, {0, x})[1];
  });
}

TEST(FiniteDifferencesTest, ALoopInABranch) {
  for (const double limit : {0.0, 5.0}) {
    check_derivatives([&](const Value& x) {
      const Branch loop = [&] { return iterate(3, x, [&](const Value& v) { return cos(v * x); }); };
      return choose(reduce_sum(x) > limit, loop, [&] { return square(x); });
    });
  }
}

TEST(FiniteDifferencesTest, AnInnerLoopWhoseLengthVaries) {
  check_derivatives([](const Value& x) {
    const Computation body = [&](const Values& v) {
      return Values{v[0] + 1,
                    iterate(v[0], v[1], [&](const Value& u) { return sin(u * x) + v[1]; })};
    };
    return repeat(x.graph(), 3, body, {0, x})[1];
  });
}

TEST(FiniteDifferencesTest, AValueThatGrowsOrShrinks) {
  const auto reshaping = [](const Value& x, const Function& step) {
    return while_loop(
        x.graph(), [&](const Values&) { return constant(x.graph(), true); },
        [&](const Values& v) { return step(v[0]); }, {x},
        {.shape_invariants = {{kUnknown}}, .maximum_iterations = 2})[0];
  };
  check_derivatives([&](const Value& x) {
    return reshaping(x, [&](const Value& v) { return concat({sin(v), x * reduce_sum(v)}, 0); });
  });
  check_derivatives([&](const Value& x) {
    return reshaping(x, [](const Value& v) { return slice(tanh(v * reduce_sum(v)), {1}, {-1}); });
  });
}

TEST(FiniteDifferencesTest, ShapesThatDependOnTheData) {
  check_derivatives([](const Value& x) { return sin(gather(x * x, squeeze(where(x > 0), {1}))); });
}

TEST(FiniteDifferencesTest, LookUpsInALoop) {
  check_derivatives([](const Value& x) {
    const Computation body = [&](const Values& v) {
      return Values{v[0] + 1, sin(v[1] * reduce_sum(square(gather(x, range(0, v[0] + 1)))))};
    };
    return repeat(x.graph(), 3, body, {0, reduce_sum(x)})[1];
  });
}

TEST(DeepGraphTest, BuildsDifferentiatesAndRuns) {
  constexpr int kDepth = 100'000;
  const Graph graph;
  const Value x = placeholder(graph, DType::kFloat64, {});
  const Value step = constant(graph, 0.25, DType::kFloat64);
  Value y = x;
  double value = 1;
  double slope = 1;
  for (int i = 0; i < kDepth; ++i) {
    const bool bends = i % 1000 == 0;
    y = bends ? y + sin(y) * 0.01 : y + step;
    slope *= bends ? 1 + std::cos(value) * 0.01 : 1;
    value += bends ? std::sin(value) * 0.01 : 0.25;
  }
  const auto found = Session(graph).run({y, gradient_of(y, x)}, {{x, Tensor::scalar(1.0)}});
  // Each sum may round by 2e-12, and the slope takes cosines of those sums.
  EXPECT_TRUE(near(numbers(found), {value, slope}, 1e-7));
}

}  // namespace
}  // namespace shardloop
