// What each pass does to a program, and speed as counted in kernels and bytes.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>
#include <cstdint>
#include <string>
#include <vector>

#include "shardloop/shardloop.h"

namespace shardloop {
namespace {

using testing::HasSubstr;

int count(const std::string& text, const std::string& word) {
  int found = 0;
  for (auto at = text.find(word); at != std::string::npos; at = text.find(word, at + 1)) ++found;
  return found;
}

class Passes : public testing::Test {
 protected:
  Value input(const Shape& shape, DType dtype = DType::kFloat32) {
    feeds.push_back({placeholder(graph, dtype, shape), Tensor(dtype, shape)});
    return feeds.back().value;
  }

  Explanation explain(const Fetches& fetches, std::string_view pass = {}) {
    session.run(variables_initializer(graph));
    return session.explain(fetches, feeds, pass);
  }

  int after(std::string_view pass, const Fetches& fetches, const std::string& word) {
    return count(explain(fetches, pass).text, word);
  }

  Operation train(const Value& x, const Value& labels) {
    const Value logits = dense(dense(x, 300, {.activation = relu}), 10);
    Adam adam;
    return CrossShardOptimizer(adam).minimize(
        reduce_mean(sparse_softmax_cross_entropy(labels, logits)));
  }

  Graph graph;
  Session session{graph};
  Feeds feeds;
};

TEST_F(Passes, AProgramCanBePrintedAfterEach) {
  const Operation step = train(input({8, 20}), input({8}, DType::kInt32));
  for (const std::string_view pass : Session::passes()) {
    EXPECT_THAT(explain(step, pass).text, HasSubstr("# dense/MatMul (passes_test.cpp:")) << pass;
  }
  EXPECT_THROW(explain(step, "inline"), NotFoundError);
}

TEST_F(Passes, PruneDropsWhatALoopCarriesInVain) {
  const Value x = input({3});
  const Results loop =
      repeat(graph, 4, [](const auto& in) { return Results({sin(in[0]), exp(in[1])}); }, {x, x});
  EXPECT_EQ(after("lower", loop[0], "exp("), 1);
  EXPECT_EQ(after("prune", loop[0], "exp("), 0);
  EXPECT_EQ(after("prune", loop[0], "sin("), 1);
}

TEST_F(Passes, ShapeArithmeticCostsNothing) {
  const Value x = placeholder(graph, DType::kFloat32);
  feeds.push_back({x, Tensor(DType::kFloat32, {4, 6})});
  const Value y = exp(reshape(x, stack({floor_div(size(x), 8), -1})));
  EXPECT_EQ(explain(y).kernels, 1);
  EXPECT_THAT(explain(y).text, HasSubstr("float32[3,8]"));
}

TEST_F(Passes, FoldComputesConstants) {
  const Value y = input({}) + sqrt(constant(graph, 9.0));
  EXPECT_EQ(after("prune", y, "sqrt("), 1);
  EXPECT_EQ(after("fold", y, "sqrt("), 0);
  EXPECT_EQ(session.eval(y, feeds).item<float>(), 3);
}

TEST_F(Passes, FoldLeavesAFailureToTheRun) {
  const Value bad = floor_div(constant(graph, 1), 0);
  const Value chosen = cond(
      input({}, DType::kBool), [&] { return floor_div(constant(graph, 1), 0); },
      [&] { return constant(graph, 7); })[0];
  EXPECT_EQ(session.eval(chosen, feeds).item<std::int32_t>(), 7);
  EXPECT_THROW(session.eval(bad), InvalidArgumentError);
}

TEST_F(Passes, SimplifyAppliesIdentities) {
  const Value x = input({4, 6});
  const Value same = concat({split(x, 2)[0], split(x, 2)[1]}, 0) * 1 - 0;
  const Value y = matmul(transpose(same, {1, 0}), -(-x));
  EXPECT_EQ(explain(y, "simplify").kernels, 1);
}

TEST_F(Passes, SimplifyKeepsTheSignOfZero) {
  const Value x = input({});
  EXPECT_FALSE(std::signbit(session.eval(-x + 0, feeds).item<float>()));
  EXPECT_TRUE(std::signbit(session.eval(-x - 0, feeds).item<float>()));
}

TEST_F(Passes, MergeSharesWorkButNotRandomNumbers) {
  const Value x = input({5});
  const Value y = exp(x * 2) + exp(x * 2) + random_uniform(graph, {5}, {.seed = 1}) +
                  random_uniform(graph, {5}, {.seed = 1});
  EXPECT_EQ(after("simplify", y, " exp("), 2);
  EXPECT_EQ(after("merge", y, " exp("), 1);
  EXPECT_EQ(after("merge", y, " random["), 2);
}

TEST_F(Passes, AChainAndItsReductionAreOneKernel) {
  const Value y = reduce_sum(tanh(transpose(input({30, 40}), {1, 0}) + input({30})) * 3, 1);
  EXPECT_EQ(explain(y).kernels, 1);
  EXPECT_EQ(explain(y).arena_bytes, 0);
}

TEST_F(Passes, MemoryIsUsedAgain) {
  const Value w = input({64, 64});
  Value x = input({64, 64});
  for (int layer = 0; layer < 20; ++layer) x = relu(matmul(x, w));
  EXPECT_EQ(explain(x).arena_bytes, 2 * 64 * 64 * 4);
}

TEST_F(Passes, ATrainingStepUpdatesInPlace) {
  const Explanation step = explain(train(input({8, 200}), input({8}, DType::kInt32)));
  EXPECT_EQ(count(step.text, "copy("), 0) << step.text;
  EXPECT_LE(step.kernels, 26) << step.text;
  // The largest gradient, and little else.
  EXPECT_LE(step.arena_bytes, 200 * 300 * 4 * 5 / 4);
}

TEST_F(Passes, ASparseUpdateTouchesOnlyItsRows) {
  const Variable table = get_variable(graph, "table", {10000, 8}, zeros_initializer());
  const Value rows = gather(table, input({4}, DType::kInt32));
  const Explanation step = explain(GradientDescent(0.1).minimize(reduce_sum(square(rows))));
  EXPECT_EQ(count(step.text, "copy("), 0) << step.text;
  EXPECT_LE(step.arena_bytes, 1024);
}

TEST_F(Passes, SoDoesOneWhoseRowsDependOnTheData) {
  const Variable table = make_variable(graph, ones(graph, {10000, 1}));
  const Value ids = reshape(where(input({2}) < 1), {-1});
  const Operation update = GradientDescent(0.25).minimize(reduce_sum(gather(table, ids)));
  const Explanation step = explain(update);
  EXPECT_EQ(count(step.text, "copy("), 0) << step.text;
  EXPECT_LE(step.arena_bytes, 1024);
  // A later read that does not depend on the update still sees the old rows.
  const Value old = reduce_sum(table);
  EXPECT_EQ(session.run({update, old}, feeds)[1].item<float>(), 10000);
  session.run(update, feeds);
  EXPECT_EQ(session.eval(old).item<float>(), 9999);
}

TEST_F(Passes, ReplicasShareWeightsAndOneUpdate) {
  const auto loop = [&](const std::vector<Value>& in) {
    return repeat(graph, 3, [&](const auto&) { return train(in[0], in[1]); });
  };
  const Results step =
      shard(graph, loop, {input({64, 200}), input({64}, DType::kInt32)}, {.shards = 8});
  EXPECT_GT(after("merge", step, "float32[200,300]x8"), 0);
  EXPECT_EQ(after("plan_memory", step, "float32[200,300]x8"), 0);
  EXPECT_EQ(after("plan_memory", step, "copy(%"), 0) << explain(step).text;
  EXPECT_EQ(after("plan_memory", step, "converge"), 0);
}

TEST_F(Passes, ALoopFillsAnArrayInPlace) {
  const Value x = input({5});
  const Value blank =
      add_op(graph, "ArrayBlank", {constant(graph, 3)}, {{"dtype", DType::kFloat32}}).output(0);
  const auto body = [&](const std::vector<Value>& in) -> Results {
    const Value row = expand_dims(x + cast(in[0], DType::kFloat32), 0);
    return {
        {in[0] + 1, add_op(graph, "ArrayWrite", {in[1], expand_dims(in[0], 0), row}).output(0)}};
  };
  const Value filled = repeat(graph, 3, body, {0, blank}).values[1];
  EXPECT_EQ(after("plan_memory", filled, "call["), 0);
  EXPECT_EQ(after("plan_memory", filled, "float32[3,5] @arena"), 0) << explain(filled).text;
  EXPECT_THAT(session.eval(reduce_sum(filled, 1), feeds).to_vector<float>(),
              testing::ElementsAre(0, 5, 10));
}

// What optimisation gives, beside what it gives without.
class LargeValues : public Passes {
 protected:
  Value filled(const Shape& shape, std::int64_t seed) {
    const Value x = placeholder(graph, DType::kFloat32, shape);
    const Graph other;
    feeds.push_back({x, Session(other).eval(random_normal(other, shape.dims(), {.seed = seed}))});
    return x;
  }

  // Some repeat, and with `strays` some lie outside the table.
  Value ids(std::int64_t count, std::int32_t rows, bool strays = false) {
    std::vector<std::int32_t> picked(count);
    for (std::int32_t i = 0; i < count; ++i) picked[i] = i * i % 37 * 29 % rows;
    picked[1] = rows - 1;
    if (strays) {
      picked[2] = -1;
      picked[3] = rows;
    }
    feeds.push_back({placeholder(graph, DType::kInt32, {count}), Tensor::of({count}, picked)});
    return feeds.back().value;
  }

  // With a tolerance of zero, the values are equal.
  void expect_unchanged(const Value& y, float tolerance = 0) {
    Session plain(graph, {.optimize = false});
    EXPECT_THAT(
        session.eval(y, feeds).to_vector<float>(),
        testing::Pointwise(testing::FloatNear(tolerance), plain.eval(y, feeds).to_vector<float>()));
  }

  static Value gradient_of(const Value& y, const Value& x) {
    return gradients(std::vector{y}, std::vector{x})[0].dense();
  }
};

TEST_F(LargeValues, ASquareIsAProduct) {
  const Value x = filled({100}, 1);
  const Value y = pow(x, 3) + pow(x, 2) + pow(x, 4);
  EXPECT_EQ(after("simplify", y, " pow("), 2);
  expect_unchanged(y);
}

TEST_F(LargeValues, AProductWithOneHotRowsIsALookUp) {
  const Value table = filled({1100, 70}, 1);
  const Value rows = matmul(one_hot(ids(50, 1100, true), 1100), table);
  const Value slope = gradient_of(reduce_sum(rows * filled({50, 70}, 2)), table);
  EXPECT_EQ(after("plan_memory", {rows, slope}, "matmul["), 0);
  expect_unchanged(rows);
  expect_unchanged(slope);
}

TEST_F(LargeValues, OtherChoicesOfOnesAreMultiplied) {
  const Value table = filled({300, 300}, 1);
  const Value hot = one_hot(ids(300, 300), 300);
  for (const Value& y : {matmul(hot * 2, table), matmul(transpose(hot, {1, 0}), table),
                         matmul(hot, table, {.transpose_b = true}), matmul(table, hot),
                         matmul(reshape(one_hot(ids(600, 150), 150), {300, 300}), table)}) {
    expect_unchanged(y);
  }
}

TEST_F(LargeValues, AdamNeverStoresATablesGradient) {
  const Variable table = make_variable(graph, ones(graph, {4000, 24}));
  const Value loss = reduce_sum(gather(table, ids(40, 4000)) * filled({40, 24}, 1));
  const Operation step = Adam(0.5).minimize(loss);
  EXPECT_LT(explain(step).arena_bytes, 4000 * 24 * 4 / 8);

  Session plain(graph, {.optimize = false});
  plain.run(variables_initializer(graph));
  for (Session* each : {&session, &plain, &session, &plain}) each->run(step, feeds);
  EXPECT_EQ(session.eval(table).to_vector<float>(), plain.eval(table).to_vector<float>());
}

TEST_F(LargeValues, ReplicasClipAndSumATablesGradientAsItsRows) {
  const Value table = filled({4000, 24}, 1);
  const auto body = [&](const std::vector<Value>& in) -> Results {
    const Value slope = gradient_of(reduce_sum(gather(table, in[0]) * in[1]), table);
    return cross_replica_sum(slope / sqrt(reduce_sum(square(slope))));
  };
  const Value sum =
      shard(graph, body, {ids(64, 4000), filled({64, 24}, 2)}, {.shards = 8}).values[0];
  EXPECT_EQ(after("plan_memory", sum, "float32[4000,24]x8"), 0) << explain(sum).text;
  // The norm adds its terms in another order.
  expect_unchanged(sum, 1e-6F);
}

TEST_F(LargeValues, ScalingATermIsLeftToTheSumOverReplicas) {
  const auto body = [&](const std::vector<Value>& in) -> Results {
    const Value x = tanh(in[0]);
    return cross_replica_sum(x * reduce_max(in[0], 1, {.keepdims = true}) / reduce_sum(x));
  };
  const Value sum = shard(graph, body, {filled({4 * 70, 300}, 1)}, {.shards = 4}).values[0];
  EXPECT_EQ(after("fuse", sum, "float32[70,300]x4, "), 1) << explain(sum).text;
  EXPECT_THAT(explain(sum).text, testing::ContainsRegex("mul.*div.*reduce_add"));
  expect_unchanged(sum);
}

TEST_F(LargeValues, RowsAreReadByTheKernelThatUsesThem) {
  const Value y = tanh(gather(filled({90, 1500}, 1), ids(7, 90))) + filled({1500}, 2);
  EXPECT_EQ(after("fuse", y, " gather("), 0);
  expect_unchanged(y);
  expect_unchanged(reduce_sum(gather(filled({90, 17}, 3), ids(200, 90)), 0));
}

TEST_F(LargeValues, ButNotAfterTheirTableHasChanged) {
  const Variable table = make_variable(graph, ones(graph, {10000, 16}));
  const Value rows = gather(table, ids(4, 10000));
  const Operation update = GradientDescent(0.1).minimize(reduce_sum(gather(table, ids(4, 10000))));
  const Explanation step = explain({update, exp(rows)});
  EXPECT_LE(step.arena_bytes, 2048) << step.text;
}

TEST_F(LargeValues, AnActivationKeepsOnlyItsInputForTheGradient) {
  const Value x = filled({256, 8}, 1);
  const Value h = matmul(x, filled({8, 256}, 2)) + filled({256}, 3);
  const Value gelu = 0.5 * h * (1 + tanh(0.8 * (h + 0.04 * pow(h, 3))));
  const Value slope = gradient_of(reduce_sum(square(matmul(gelu, filled({256, 8}, 4)))), x);
  // That input, and either the output or its gradient.
  EXPECT_LE(explain(slope).arena_bytes, 256 * 256 * 4 * 17 / 8) << explain(slope).text;
  expect_unchanged(slope);
}

}  // namespace
}  // namespace shardloop
