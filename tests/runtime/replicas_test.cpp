// Replicated computations.

#include "checks.h"

namespace shardloop {
namespace {

// Each test runs with the compiler's passes and without.
class ReplicasTest : public testing::TestWithParam<bool> {
 protected:
  Session start() const { return started(graph, {.threads = 2, .optimize = GetParam()}); }

  // What four replicas give, joined. Each is passed its number, as a float.
  Results on_four(const std::function<Results(const Value&)>& computation) const {
    const Computation numbered = [&](const Values&) {
      return computation(cast(replica_id(graph), DType::kFloat32));
    };
    return shard(graph, numbered, {}, {.shards = 4});
  }

  Numbers run(const Results& results) const { return numbers(start().run(results)); }

  Graph graph;
};

INSTANTIATE_TEST_SUITE_P(Optimized, ReplicasTest, testing::Bool());

TEST_P(ReplicasTest, EachHasItsOwnInputsAndSharesOuterValues) {
  const Value outer = constant(graph, 100);
  int traced = 0;
  const Computation computation = [&](const Values& in) {
    ++traced;
    EXPECT_EQ(replica_count(graph), 3);
    return Values{in[0] * in[1] + outer, replica_id(graph), outer};
  };
  std::vector<Values> inputs;
  for (const int i : {1, 2, 3}) inputs.push_back({constant(graph, i), constant(graph, {1, 10})});
  const std::vector<Results> results = replicate(graph, computation, inputs);
  EXPECT_EQ(traced, 1);
  EXPECT_EQ(replica_count(graph), 1);
  EXPECT_EQ(run(results[0]), (Numbers{101, 110, 0, 100}));
  EXPECT_EQ(run(results[2]), (Numbers{103, 130, 2, 100}));
}

TEST_P(ReplicasTest, FetchingAnyResultOfARewriteRunsItsOps) {
  const Computation computation = [&](const Values& in) {
    const Variable calls = get_variable(graph, "calls", {}, zeros_initializer());
    return Results({in[0] * 2}, {calls.assign_add(1).op()});
  };
  const Results results = rewrite(graph, computation, {constant(graph, 4.0)});
  Session session = start();
  EXPECT_EQ(session.eval(results[0]).item<float>(), 8);
  session.run(results.ops[0]);
  EXPECT_EQ(names_of(variables(graph)), Texts{"calls"});
  EXPECT_EQ(numbers(session.run(variables(graph))), Numbers{2});
}

TEST_P(ReplicasTest, ShardSplitsAndJoinsOnAnyAxis) {
  const Value x = reshape(range(constant(graph, 0), 8), {2, 4});
  const Computation computation = [](const Values& in) {
    return Values{in[0], in[0], reduce_sum(in[0]), in[1]};
  };
  const Results results = shard(graph, computation, {x, x},
                                {.shards = 2,
                                 .input_axes = {1, 0},
                                 .output_axes = {1, 0, 0, 0},
                                 .from_all_shards = {true, true, true, false}});
  EXPECT_EQ(results[1].shape(), (Shape{4, 2}));
  EXPECT_EQ(run(results),
            (Numbers{0, 1, 2, 3, 4, 5, 6, 7, 0, 1, 4, 5, 2, 3, 6, 7, 10, 18, 0, 1, 2, 3}));
}

TEST_P(ReplicasTest, MisuseIsRefused) {
  const Computation same = [](const Values& in) { return in; };
  const Value one = constant(graph, 1);
  const Computation nested = [&](const Values&) { return rewrite(graph, same); };
  EXPECT_TRUE(refuses({"nest"}, [&] { rewrite(graph, nested); }));
  EXPECT_TRUE(refuses({"replica 1"}, [&] { replicate(graph, same, {{one}, {}}); }));
  EXPECT_TRUE(refuses({"bool"}, [&] { replicate(graph, same, {{one}, {one > 0}}); }));
  EXPECT_TRUE(refuses({"not 0"}, [&] { replicate(graph, same, {}); }));
  EXPECT_TRUE(refuses({"3"}, [&] { shard(graph, same, {zeros(graph, {4})}, {.shards = 3}); }));
  const Results nine = shard(graph, same, {zeros(graph, {9})}, {.shards = 9});
  EXPECT_TRUE(refuses({"9", "8"}, [&] { start().run(nine); }));
  EXPECT_EQ(Session(graph, {.cores = 9}).eval(nine[0]).size(), 9);

  const Value a = placeholder(graph, DType::kFloat32);
  const Value b = placeholder(graph, DType::kFloat32);
  const Computation sum = [](const Values& in) { return cross_replica_sum(in[0]); };
  const Results uneven = replicate(graph, sum, {{a}, {b}})[1];
  EXPECT_TRUE(fails(ErrorCode::kUnimplemented, {"needs a shape"},
                    [&] { start().run(uneven, {{a, floats({1})}, {b, floats({1, 2})}}); }));
}

TEST_P(ReplicasTest, EachWritesItsOwnCopyAndReplicaZerosIsKept) {
  const Variable v = make_variable(graph, 100.0);
  const Variable step = global_step(graph);
  const Results results = on_four([&](const Value& id) {
    const Computation body = [&](const Values&) {
      return Results({}, {v.assign_add(id + 1).op(), step.assign_add(1).op()});
    };
    const ControlDependencies after(graph, repeat(graph, 2, body).ops);
    return v.read();
  });
  Session session = start();
  EXPECT_EQ(numbers(session.run(results)), (Numbers{102, 104, 106, 108}));
  EXPECT_EQ(numbers(session.run(results)), (Numbers{104, 106, 108, 110}));
  EXPECT_EQ(numbers(session.run({v, step})), (Numbers{104, 4}));
}

TEST_P(ReplicasTest, EachTakesItsOwnBranch) {
  const Variable v = make_variable(graph, 10.0);
  const Results results = on_four([&](const Value& id) {
    return cond(
        equal(floor_mod(id, 2), 1), [&] { return v.assign_add(id); }, [&] { return -id - v; });
  });
  Session session = start();
  EXPECT_EQ(numbers(session.run(results)), (Numbers{-10, 11, -12, 13}));
  EXPECT_EQ(session.eval(v).item<float>(), 10);
}

TEST_P(ReplicasTest, EachLoopsForItsOwnTimeAndCanBeDifferentiated) {
  const Results results = on_four([&](const Value& id) {
    const Value x = constant(graph, 2.0);
    const Value power = while_loop(
        graph, [&](const Values& v) { return v[0] < id; },
        [&](const Values& v) { return Values{v[0] + 1, v[1] * x}; }, {0.0, 1.0})[1];
    return Values{power, gradients({power}, {x})[0].values, cross_replica_sum(power)};
  });
  EXPECT_EQ(run(results), (Numbers{1, 2, 4, 8, 0, 1, 4, 12, 15, 15, 15, 15}));
}

TEST_P(ReplicasTest, ACarriedValueMayComeToDifferLate) {
  const Results results = on_four([&](const Value& id) {
    const Computation shift = [&](const Values& v) { return Values{v[1], v[2], v[2] + id}; };
    return repeat(graph, 4, shift, {0.0, 0.0, 0.0})[0];
  });
  EXPECT_EQ(run(results), (Numbers{0, 2, 4, 6}));
}

TEST_P(ReplicasTest, ShapesInsideMayDependOnEachOnesData) {
  const Results results =
      on_four([&](const Value& id) { return reduce_sum(range(constant(graph, 0.0), id + 1)); });
  EXPECT_EQ(run(results), (Numbers{0, 1, 3, 6}));
}

TEST_P(ReplicasTest, SumOverAllOrWithinGroups) {
  const Results results = on_four([&](const Value& id) {
    const Value x = pow(10, id);
    return Values{cross_replica_sum(x), cross_replica_sum(x, {{3, 0}, {1, 2}}),
                  cross_replica_sum(x, {{0}, {1}, {2}, {3}}),
                  cross_replica_sum(constant(graph, 2))};
  });
  EXPECT_EQ(run(results),
            (Numbers{1111, 1111, 1111, 1111, 1001, 110, 110, 1001, 1, 10, 100, 1000, 8, 8, 8, 8}));
  EXPECT_EQ(run(cross_replica_sum(constant(graph, 3))), Numbers{3});
}

TEST_P(ReplicasTest, GroupsMustDivideTheReplicas) {
  for (const std::vector<Dims>& groups :
       {std::vector<Dims>{{0, 1}}, {{0, 1}, {1, 2}}, {{0, 1}, {2, 4}}, {{0}, {1, 2, 3}}}) {
    EXPECT_TRUE(refuses({"groups"}, [&] {
      run(on_four([&](const Value& id) { return cross_replica_sum(id, groups); }));
    }));
  }
}

TEST_P(ReplicasTest, TheGradientOfASumIsASum) {
  const Results results = on_four([&](const Value& id) {
    const Value weight = pow(10, id);
    const Value x = id + 1;
    return Values{gradients({cross_replica_sum(x * x) * weight}, {x})[0].values,
                  gradients({cross_replica_sum(x, {{0, 2}, {1, 3}}) * weight}, {x})[0].values};
  });
  EXPECT_EQ(run(results), (Numbers{2222, 4444, 6666, 8888, 101, 1010, 101, 1010}));
}

TEST_P(ReplicasTest, SumInLoopsAndBranchesThatAllTake) {
  const Results results = on_four([&](const Value& id) {
    const Computation body = [&](const Values& v) {
      return cond(id > -1, [&] { return cross_replica_sum(v[0]) + id; }, [&] { return v[0]; });
    };
    return while_loop(graph, [](const Values& v) { return cross_replica_sum(v[0]) < 100; }, body,
                      {id});
  });
  EXPECT_EQ(run(results), (Numbers{30, 31, 32, 33}));
}

TEST_P(ReplicasTest, ASumThatOnlySomeReachFails) {
  const Results branch = on_four([&](const Value& id) {
    return cond(id > 1, [&] { return cross_replica_sum(id, {}, "some"); }, [&] { return id; });
  });
  const Results loop = on_four([&](const Value& id) {
    const Computation body = [](const Values& v) { return cross_replica_sum(v[0], {}, "some"); };
    return repeat(graph, replica_id(graph) + 1, body, {id});
  });
  for (const Results& results : {branch, loop}) {
    EXPECT_TRUE(refuses({"some", "replica"}, [&] { run(results); }));
  }
}

TEST_P(ReplicasTest, EachHasItsOwnRepeatableRandomStream) {
  graph.set_seed(7);
  const RandomOptions wide{.dtype = DType::kFloat64};
  const Value outer = random_uniform(graph, Dims(), wide);
  const Results results =
      on_four([&](const Value&) { return Values{random_uniform(graph, {2}, wide), outer}; });
  Session session = start();
  const std::vector<Tensor> first = session.run(results);
  EXPECT_EQ(numbers(first), run(results));
  EXPECT_EQ(numbers(first[1]), Numbers(4, numbers(first[1])[0]));
  Numbers seen = numbers(std::vector{first[0], session.eval(results[0])});
  std::ranges::sort(seen);
  EXPECT_EQ(std::ranges::adjacent_find(seen), seen.end());
}

TEST_P(ReplicasTest, AFailureInOneEndsTheRunWithItsError) {
  const Value failing = placeholder(graph, DType::kInt32, {});
  const Results results = on_four([&](const Value& id) {
    const Computation body = [&](const Values& v) {
      const Value now = logical_and(equal(replica_id(graph), failing), v[0] > 5);
      return cross_replica_sum(gather(floats({1, 2}), select(now, 77, 1), 0, "lookup"));
    };
    return repeat(graph, 3, body, {id});
  });
  Session session = start();
  for (const int replica : {0, 3}) {
    EXPECT_TRUE(refuses({"lookup", "77"},
                        [&] { session.run(results, {{failing, Tensor::scalar(replica)}}); }));
  }
  EXPECT_EQ(numbers(session.run(results, {{failing, Tensor::scalar(-1)}})), Numbers(4, 8));
}

TEST_P(ReplicasTest, AHostLoopCanRunThem) {
  const Computation body = [&](const Values& v) {
    return reduce_sum(on_four([&](const Value& id) { return id + v[0]; })[0]);
  };
  EXPECT_EQ(run(repeat(graph, 2, body, {0.0})), Numbers{30});
}

}  // namespace
}  // namespace shardloop
