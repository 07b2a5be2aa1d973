// What each pass does to a program, and speed as counted in kernels and bytes.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>
#include <string>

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

}  // namespace
}  // namespace shardloop
