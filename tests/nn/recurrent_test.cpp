// The recurrent kernels against the loops that they stand for, and their cost in kernels and bytes.

#include "shardloop/recurrent.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <array>
#include <cmath>
#include <limits>
#include <string>

#include "checks.h"
#include "core/memory.h"
#include "ir/recurrence.h"

namespace shardloop {
namespace {

using testing::HasSubstr;
using testing::Not;

constexpr std::array kCellKinds{CellKind::kSimple, CellKind::kGru, CellKind::kGruResetBefore,
                                CellKind::kLstm};

class RecurrentLayers : public testing::Test {
 protected:
  struct Sizes {
    std::int64_t batch;
    std::int64_t steps;
    std::int64_t features;
    std::int64_t units;
  };

  // Its sizes are left for the run to settle, unless `known`.
  Value fed(const Shape& shape, double scale = 1, bool known = true) {
    Tensor tensor = noise<float>(shape, feeds.size());
    for (float& element : tensor.data<float>()) element *= static_cast<float>(scale);
    Dims dims = shape.dims();
    if (!known) dims[0] = dims[1] = kUnknown;
    feeds.push_back({placeholder(graph, DType::kFloat32, dims), tensor});
    return feeds.back().value;
  }

  Cell cell(CellKind kind, const Sizes& sizes) {
    const std::int64_t width = ir::RecurrentCell{kind}.gates() * sizes.units;
    return {kind, fed({sizes.features, width}, 2 / std::sqrt(sizes.features)),
            fed({sizes.units, width}, 1 / std::sqrt(sizes.units)),
            fed(kind == CellKind::kGru ? Shape{2, width} : Shape{width})};
  }

  // The first row is wholly masked.
  Value mask(const Sizes& sizes) {
    const Value row = expand_dims(range(constant(graph, 0), sizes.batch), 1);
    return logical_and(fed({sizes.batch, sizes.steps}) > -0.4, row > 0);
  }

  // An activation of the caller's own keeps a cell out of the kernel.
  static std::vector<Cell> as_loops(std::vector<Cell> cells) {
    for (Cell& one : cells) one.activation = [](const Operand& x, const Name&) { return tanh(x); };
    return cells;
  }

  Values with_gradients(Values ys) const {
    Values terms;
    for (const Value& y : ys) terms.push_back(reduce_sum(sin(y)));
    Values xs;
    for (const Feed& feed : feeds) xs.push_back(feed.value);
    for (const Gradient& gradient : gradients({add_n(terms)}, xs)) {
      if (gradient) ys.push_back(gradient.dense());
    }
    return ys;
  }

  Values everything(const Recurrence& result) const {
    Values ys = result.states;
    ys.insert(ys.end(), {result.sequences[0], result.outputs[0]});
    return with_gradients(ys);
  }

  // The two sum thousands of float32 terms in different orders.
  void expect_same(const Values& found, const Values& wanted) {
    EXPECT_TRUE(
        near(numbers(session.run(found, feeds)), numbers(session.run(wanted, feeds)), 1e-4));
  }

  // A training step of an embedding, two GRUs and their mean.
  Operation sentiment_step(const Value& words) {
    const Variable table = get_variable(graph, "words", {50, 16}, glorot_uniform_initializer());
    const Value sequence =
        recurrent(gather(table, words), 32, {.return_sequences = true, .bidirectional = true});
    GradientDescent descent(0.1);
    return CrossShardOptimizer(descent).minimize(reduce_sum(square(reduce_mean(sequence, 1))));
  }

  Graph graph;
  Session session{graph};
  Feeds feeds;
};

TEST_F(RecurrentLayers, KernelsMatchTheLoops) {
  for (const CellKind kind : kCellKinds) {
    for (int variant = 0; variant < 4; ++variant) {
      SCOPED_TRACE(testing::Message() << static_cast<int>(kind) << ", variant " << variant);
      feeds.clear();
      // Between them: uneven groups, several chunks, and more than one band of weights.
      const Sizes sizes = std::array<Sizes, 4>{
          {{19, 37, 5, 9}, {3, 4, 260, 7}, {2, 3, 3, 131}, {70, 20, 2, 3}}}[variant];
      const Value x = fed({sizes.batch, sizes.steps, sizes.features}, 1, variant % 2 == 0);
      std::vector<Cell> cells{cell(kind, sizes)};
      if (variant != 1) cells.push_back(cell(kind, sizes));
      cells[0].hard_gates = variant == 1;
      if (variant == 2) cells[1].bias = {};
      RecurrenceOptions options{variant == 2 ? Value() : mask(sizes), variant == 3, variant == 1};
      for (std::size_t i = 0; variant < 2 && i < cells.size() * ir::RecurrentCell{kind}.states();
           ++i) {
        options.initial_states.push_back(fed({sizes.batch, sizes.units}));
      }
      const Values fused = everything(run_cells(x, cells, options));
      const Values looped = everything(run_cells(x, as_loops(cells), options));
      EXPECT_THAT(session.explain(fused, feeds).text, Not(HasSubstr("while")));
      EXPECT_THAT(session.explain(looped, feeds).text, Not(HasSubstr("recur(")));
      expect_same(fused, looped);
    }
  }
}

TEST_F(RecurrentLayers, MaskedOutputsAreThoseOfStepAfterStep) {
  const Sizes sizes{5, 6, 2, 3};
  const Value x = fed({5, 6, 2});
  const Cell gru = cell(CellKind::kGru, sizes);
  const RecurrentStep step = [&](const Values& in, const Values& states) {
    const Value state = step_cell(in[0], gru, states)[0];
    return Values{state, state};
  };
  const Value live = mask(sizes);
  const Value start = fed({5, 3});
  for (const bool zeros : {false, true}) {
    for (const bool backwards : {false, true}) {
      const RecurrenceOptions options{live, zeros, backwards, {start}};
      expect_same(everything(run_cells(x, {gru}, options)),
                  everything(run_steps({x}, step, options)));
    }
  }
}

TEST_F(RecurrentLayers, GradientsHaveGradients) {
  const Sizes sizes{2, 3, 2, 3};
  const Value x = fed({2, 3, 2});
  const std::vector cells{cell(CellKind::kLstm, sizes), cell(CellKind::kLstm, sizes)};
  expect_same(with_gradients(everything(run_cells(x, cells))),
              with_gradients(everything(run_cells(x, as_loops(cells)))));
}

TEST_F(RecurrentLayers, GatesSaturateAndPassNanOn) {
  const float huge = std::numeric_limits<float>::infinity();
  const Value x = reshape(constant(graph, floats({-huge, -200, 1e-6F, 200, huge, NAN})), {6, 1, 1});
  const Cell one{CellKind::kSimple, ones(graph, {1, 1}), ones(graph, {1, 1})};
  const Numbers found = numbers(session.eval(run_cells(x, {one}).outputs[0]));
  EXPECT_THAT(found, testing::ElementsAre(-1, -1, testing::DoubleNear(1e-6, 1e-12), 1, 1,
                                          testing::IsNan()));
}

TEST_F(RecurrentLayers, ThreadsDoNotChangeABit) {
  const Sizes sizes{43, 40, 12, 20};
  const Value x = fed({43, 40, 12});
  for (const CellKind kind : kCellKinds) {
    const Values all = everything(run_cells(x, {cell(kind, sizes), cell(kind, sizes)}));
    EXPECT_EQ(numbers(Session(graph, {.threads = 1}).run(all, feeds)),
              numbers(Session(graph, {.threads = 3}).run(all, feeds)));
  }
}

TEST_F(RecurrentLayers, ReplicasGiveTheRowsOfOneBatch) {
  const Sizes sizes{16, 9, 4, 24};
  const Value x = fed({16, 9, 4});
  const std::vector cells{cell(CellKind::kGru, sizes), cell(CellKind::kGru, sizes)};
  const auto layer = [&](const Values& in) {
    const Value y = run_cells(in[0], cells).sequences[0];
    const std::vector<Gradient> by = gradients({reduce_sum(sin(y))}, {in[0], cells[1].kernel});
    return Results({y, by[0].values, cross_replica_sum(by[1].values)});
  };
  expect_same(
      shard(graph, layer, {x}, {.shards = 8, .from_all_shards = {true, true, false}}).values,
      layer({x}).values);
}

TEST_F(RecurrentLayers, AStepHasFewKernelsAndSavesLittle) {
  const Value words = placeholder(graph, DType::kInt32, {8, kUnknown});
  const Operation step = sentiment_step(words);
  session.run(variables_initializer(graph));
  const auto batch = [&](std::int64_t steps) {
    return Feeds{{words, Tensor(DType::kInt32, {8, steps})}};
  };
  const Explanation brief = session.explain(step, batch(100));
  const Explanation lengthy = session.explain(step, batch(1000));
  EXPECT_EQ(brief.kernels, lengthy.kernels);
  EXPECT_LE(brief.kernels, 40) << brief.text;
  // For each word: two cells' outputs and four saved numbers a unit; its embedding, and a gradient
  // of that from each cell; and its number and mask.
  const std::int64_t bytes_per_word = (2 * 5 * 32 + 3 * 16) * 4 + 16;
  EXPECT_LE(lengthy.arena_bytes - brief.arena_bytes, 8 * 900 * bytes_per_word) << lengthy.text;

  const Feeds steady = batch(100);
  session.run(step, steady);
  const std::int64_t before = allocation_count();
  session.run(step, steady);
  EXPECT_EQ(allocation_count(), before);
}

TEST_F(RecurrentLayers, NothingIsSavedWithoutAGradient) {
  const Value x = fed({4, 500, 8});
  const Value y = run_cells(x, {cell(CellKind::kLstm, {4, 500, 8, 32})}).outputs[0];
  EXPECT_LT(session.explain(y, feeds).arena_bytes, 2 * 4 * 500 * 32 * 4);
}

TEST_F(RecurrentLayers, ALayerMakesKerasVariables) {
  const Value x = fed({2, 3, 4});
  EXPECT_EQ(recurrent(x, 2, {.kind = CellKind::kLstm}).shape(), Shape({2, 2}));
  EXPECT_EQ(recurrent(x, 5, {.return_sequences = true, .bidirectional = true}).shape(),
            Shape({2, 3, 10}));
  const std::vector<Variable> all = variables(graph);
  ASSERT_EQ(all.size(), 9);
  EXPECT_EQ(all[1].name(), "lstm/recurrent_kernel");
  EXPECT_EQ(all[8].name(), "gru/backward/bias");
  EXPECT_EQ(numbers(started(graph).eval(all[2])), (Numbers{0, 0, 1, 1, 0, 0, 0, 0}));
}

TEST_F(RecurrentLayers, WhatDoesNotFitIsRefused) {
  const Value x = fed({2, 3, 4});
  const Cell gru = cell(CellKind::kGru, {2, 3, 4, 5});
  EXPECT_TRUE(refuses({"the kernel must be"}, [&] { run_cells(fed({2, 3, 1}), {gru}); }));
  EXPECT_TRUE(refuses({"the mask must be"}, [&] { run_cells(x, {gru}, {.mask = x > 0}); }));
  EXPECT_TRUE(
      refuses({"expected 1 states"}, [&] { run_cells(x, {gru}, {.initial_states = {x, x}}); }));
  EXPECT_TRUE(refuses({"a state must be"}, [&] { run_cells(x, {gru}, {.initial_states = {x}}); }));
  EXPECT_TRUE(refuses({"one or two cells"}, [&] { run_cells(x, {}); }));
  EXPECT_TRUE(refuses({"0 units"}, [&] { recurrent(x, 0); }));
}

}  // namespace
}  // namespace shardloop
