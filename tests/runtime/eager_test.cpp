// Eager execution, and the variables that it shares with sessions.

#include "runtime/eager.h"

#include "checks.h"
#include "ops/shared_variables.h"
#include "runtime/collectives.h"
#include "runtime/eager_graphs.h"
#include "runtime/function.h"
#include "runtime/tape.h"

namespace shardloop {
namespace {

Numbers held_by(const Value& value) { return numbers(eager::datum_of(value).tensor); }

TEST(Eager, ABuilderRunsAsItGoesAndCompilesOnce) {
  const auto doubled = [](float number) {
    return held_by(constant(eager::immediate_graph(), floats({number, 1})) * 2);
  };
  EXPECT_EQ(doubled(3), (Numbers{6, 2}));
  const std::int64_t compilations = eager::compilations();
  EXPECT_EQ(doubled(4), (Numbers{8, 2}));
  EXPECT_EQ(eager::compilations(), compilations);
}

TEST(Eager, AVariableIsSharedUntilItsLastUserIsGone) {
  std::weak_ptr<graph::SharedCell> cell;
  {
    const Variable count = make_variable(eager::immediate_graph(), 1.0);
    cell = ops::cell_of(count);
    const Graph graph;
    const Value more = ops::in_graph(graph, count).assign_add(2);
    EXPECT_EQ(numbers(Session(graph).eval(more)), Numbers{3});
    EXPECT_EQ(numbers(Session(graph).eval(more)), Numbers{5});
    EXPECT_EQ(held_by(count.read()), Numbers{5});
  }
  EXPECT_TRUE(cell.expired());
}

TEST(Eager, ATapeSeesThroughAFunction) {
  const Graph traced = eager::function_graph();
  const Value argument = placeholder(traced, DType::kFloat32, {1});
  eager::Function cube(traced, {argument}, {argument * argument * argument}, {}, {});
  const eager::Datum x(floats({2}));
  EXPECT_EQ(numbers(cube.call({x.tensor})), Numbers{8});

  const auto tape = std::make_shared<eager::Tape>(false);
  tape->start();
  EXPECT_FALSE(cube.is_watched({x}));
  tape->watch(x);
  EXPECT_TRUE(cube.is_watched({x}));
  const eager::Data y = cube.interpret({x});
  tape->stop();
  EXPECT_EQ(held_by(tape->gradients(eager::immediate_graph(), y, {x}, {})[0].values), Numbers{12});
}

TEST(Collectives, ReplicasExchangeValuesOfAnyShape) {
  const Graph graph;
  const Value first = placeholder(graph, DType::kFloat32, {kUnknown});
  const Value second = placeholder(graph, DType::kFloat32, {kUnknown});
  const Computation exchange = [&](const Values& in) {
    const Values each = from_each_replica(in[0] * 10);
    const Values ids = from_each_replica(replica_id(graph));
    return Values{in[0] + 1, concat({each[1], each[0]}, 0), stack({ids.begin(), ids.end()})};
  };
  const std::vector<Results> results = replicate(graph, exchange, {{first}, {second}});
  for (const bool optimize : {false, true}) {
    Session session(graph, {.optimize = optimize});
    const Feeds feeds{{first, floats({1, 2})}, {second, floats({3})}};
    EXPECT_EQ(numbers(session.run(results[0], feeds)), (Numbers{2, 3, 30, 10, 20, 0, 1}));
    EXPECT_EQ(numbers(session.run(results[1], feeds)), (Numbers{4, 30, 10, 20, 0, 1}));
  }
}

}  // namespace
}  // namespace shardloop
