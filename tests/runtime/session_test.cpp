// A session's cache, threads, limits, memory and errors.

#include <future>
#include <thread>

#include "checks.h"
#include "core/memory.h"

namespace shardloop {
namespace {

using std::chrono::milliseconds;

// Runs `work` on several threads at once, and passes on what they throw.
void in_parallel(int threads, const std::function<void(int)>& work) {
  std::vector<std::future<void>> running;
  running.reserve(threads);
  for (int i = 0; i < threads; ++i) running.push_back(std::async(std::launch::async, work, i));
  for (std::future<void>& result : running) result.get();
}

// A loop that never ends, with the work of `body`.
Results forever(const Graph& graph, const Computation& body) {
  return while_loop(graph, [](const Values& v) { return v[0] > 0; }, body, {1.0});
}

Results spin(const Graph& graph) {
  return forever(graph, [](const Values& v) { return sqrt(v[0]); });
}

struct Training {
  explicit Training(int replicas) {
    graph.set_seed(3);
    const Computation model = [&](const Values& in) {
      const Value hidden =
          dense(in[0] + random_normal(graph, shape(in[0])), 96, {.activation = relu});
      const Value loss = reduce_mean(sparse_softmax_cross_entropy(in[1], dense(hidden, 10)));
      Adam adam;
      return CrossShardOptimizer(adam).minimize(loss, {.global_step = global_step(graph)});
    };
    step = replicas == 0 ? model({x, y}) : shard(graph, model, {x, y}, {.shards = replicas});
  }

  Graph graph;
  Value x = placeholder(graph, DType::kFloat32, {256, 100});
  Value y = placeholder(graph, DType::kInt32, {256});
  Feeds feeds{{x, noise<float>({256, 100}, 1)}, {y, Tensor(DType::kInt32, {256})}};
  Results step;
};

TEST(CacheTest, CompilesOnceForEachSetOfFetchesAndFedShapes) {
  const Graph graph;
  const Value x = placeholder(graph, DType::kFloat32);
  const Value y = x * 2;
  Session session(graph);
  const auto compiles = [&](const Value& fetch, const Tensor& fed) {
    const std::int64_t before = session.compilations();
    session.run(fetch, {{x, fed}});
    return session.compilations() - before;
  };
  EXPECT_EQ(compiles(y, floats({1})), 1);
  EXPECT_EQ(compiles(y, floats({2})), 0);
  EXPECT_EQ(compiles(y, floats({1, 2})), 1);
  EXPECT_EQ(compiles(y + 1, floats({1})), 1);
  EXPECT_EQ(compiles(y, floats({3})), 0);
}

TEST(CacheTest, DropsTheLeastRecentlyUsed) {
  const Graph graph;
  const Values fetches{constant(graph, 0), constant(graph, 1), constant(graph, 2)};
  Session session(graph, {.cached_programs = 2});
  Numbers counts;
  for (const int i : {0, 1, 0, 2, 0, 1}) {
    EXPECT_EQ(session.eval(fetches[i]).item<std::int32_t>(), i);
    counts.push_back(static_cast<double>(session.compilations()));
  }
  EXPECT_EQ(counts, (Numbers{1, 2, 2, 3, 3, 4}));
}

TEST(CacheTest, StateOutlivesAProgram) {
  const Graph graph;
  graph.set_seed(1);
  const Value draw = random_uniform(graph, {2});
  const Value other = constant(graph, 0);
  Session forgetful(graph, {.cached_programs = 1});
  Session steady(graph);
  for (int run = 0; run < 3; ++run) {
    EXPECT_EQ(numbers(forgetful.eval(draw)), numbers(steady.eval(draw)));
    forgetful.run(other);
  }
}

TEST(SessionTest, RefusesOptionsOutOfRange) {
  for (const SessionOptions& options :
       {SessionOptions{.cores = 0}, SessionOptions{.cores = 4097}, SessionOptions{.threads = -1},
        SessionOptions{.threads = 1025}, SessionOptions{.cached_programs = -1},
        SessionOptions{.queue_bytes = -1}}) {
    EXPECT_TRUE(refuses({}, [&] { const Session session(Graph(), options); }));
  }
}

TEST(ConcurrencyTest, UpdatesAreAtomic) {
  const Graph graph;
  const Variable left = make_variable(graph, zeros(graph, {300}));
  const Variable right = make_variable(graph, zeros(graph, {300}));
  const Operation move = group(graph, {left.assign(left + 1).op(), right.assign(right - 1).op()});
  const Value imbalance = reduce_max(abs(left + right)) + reduce_max(left) - reduce_min(left);
  Session session = started(graph);
  in_parallel(4, [&](int thread) {
    for (int i = 0; i < 200; ++i) {
      if (thread > 0) session.run(move);
      ASSERT_EQ(session.eval(imbalance).item<float>(), 0);
    }
  });
  EXPECT_EQ(numbers(session.eval(left)), Numbers(300, 600));
}

TEST(ConcurrencyTest, RunsOfOneProgramKeepTheirOwnValuesWhileOthersEvictIt) {
  const Graph graph;
  const Value x = placeholder(graph, DType::kFloat32);
  const Value y = reduce_sum(matmul(x, x + 1));
  Session session(graph, {.threads = 2, .cached_programs = 1});
  in_parallel(4, [&](int thread) {
    for (int i = 0; i < 40; ++i) {
      const int n = 2 + i / 8 % 2;
      const Tensor fed = Tensor::of({n, n}, std::vector<float>(n * n, thread));
      ASSERT_EQ(session.eval(y, {{x, fed}}).item<float>(), n * n * n * thread * (thread + 1));
    }
  });
}

TEST(ConcurrencyTest, AGraphGrowsWhileItRuns) {
  const Graph graph;
  const Value x = placeholder(graph, DType::kFloat32, {});
  const Value y = repeat(graph, 3, [&](const Values& v) { return v[0] * x; }, {x})[0];
  const Feeds feeds{{x, Tensor::scalar(2.0F)}};
  Session session(graph, {.cached_programs = 1});
  in_parallel(2, [&](int thread) {
    for (int i = 0; i < 15; ++i) {
      // Differentiating the loop gives it more outputs, and its program is compiled again each
      // time.
      const Value fetch = thread == 0 ? gradients({y}, {x})[0].values : y;
      ASSERT_EQ(session.eval(fetch, feeds).item<float>(), thread == 0 ? 32 : 16);
    }
  });
}

TEST(InterruptionTest, ATimeOutEndsEndlessWorkAndLeavesTheSessionUsable) {
  const Graph graph;
  const Computation replica = [&](const Values&) { return spin(graph); };
  const Computation together = [&](const Values&) {
    return forever(graph, [](const Values& v) { return cross_replica_sum(v[0]) / 2; });
  };
  const Computation uneven = [&](const Values&) {
    return cond(
        replica_id(graph) > 0, [&] { return spin(graph); }, [&] { return constant(graph, 0.0); });
  };
  Session session(graph, {.threads = 2});
  for (const Results& endless :
       {spin(graph), shard(graph, replica, {}, {.shards = 2}),
        shard(graph, together, {}, {.shards = 2}), shard(graph, uneven, {}, {.shards = 4})}) {
    EXPECT_TRUE(fails(ErrorCode::kDeadlineExceeded, {},
                      [&] { session.run(endless, {}, {.timeout = milliseconds(5)}); }));
  }
  EXPECT_EQ(session.eval(constant(graph, 1), {}, {.timeout = std::chrono::hours(1)}).item<int>(),
            1);
}

// A run that reports, through the outfeed, that it has begun, and then never ends.
class EndlessRunTest : public testing::Test {
 protected:
  EndlessRunTest() {
    const Computation computation = [&](const Values&) {
      const ControlDependencies after(graph, {outfeed_enqueue({constant(graph, 1)})});
      return forever(graph, [&](const Values&) { return held.assign_add(1); });
    };
    const Results endless = rewrite(graph, computation);
    const Value begun = outfeed_dequeue(graph, {{DType::kInt32, {}}}, 0)[0];
    session.run(variables_initializer(graph));
    running = std::async(std::launch::async,
                         [this, endless] { session.run(endless, {}, {.stop = stop.get_token()}); });
    session.run(begun);
  }
  ~EndlessRunTest() override { stop.request_stop(); }

  Graph graph;
  Variable held = make_variable(graph, 1.0);
  Variable free = make_variable(graph, 1.0);
  Session session{graph};
  std::stop_source stop;
  std::future<void> running;
};

TEST_F(EndlessRunTest, AStopTokenCancelsIt) {
  stop.request_stop();
  EXPECT_TRUE(fails(ErrorCode::kCancelled, {}, [&] { running.get(); }));
  EXPECT_GE(session.eval(held).item<float>(), 1);
  EXPECT_TRUE(fails(ErrorCode::kCancelled, {},
                    [&] { session.run(free.assign(5), {}, {.stop = stop.get_token()}); }));
  EXPECT_EQ(session.eval(free).item<float>(), 1);
}

TEST_F(EndlessRunTest, CloseCancelsItAndRefusesMore) {
  session.close();
  EXPECT_TRUE(fails(ErrorCode::kCancelled, {}, [&] { running.get(); }));
  EXPECT_THROW(session.eval(free), Error);
  session.close();
}

TEST_F(EndlessRunTest, OnlyRunsThatNeedItsVariablesWait) {
  EXPECT_EQ(session.eval(free.assign_add(1)).item<float>(), 2);
  EXPECT_TRUE(fails(ErrorCode::kDeadlineExceeded, {},
                    [&] { session.run(held.assign(0), {}, {.timeout = milliseconds(5)}); }));
}

TEST(DeterminismTest, BitsDoNotDependOnTheNumberOfThreads) {
  for (const int replicas : {0, 8}) {
    const Training training(replicas);
    std::vector<Tensor> first;
    for (const int threads : {1, 2, 3}) {
      Session session = started(training.graph, {.threads = threads});
      for (int step = 0; step < 2; ++step) session.run(training.step, training.feeds);
      const std::vector<Tensor> state = session.run(variables(training.graph));
      if (first.empty()) first = state;
      EXPECT_TRUE(std::ranges::equal(state, first, identical))
          << replicas << " replicas, " << threads << " threads";
    }
  }
}

TEST(MemoryTest, ASteadyStepAllocatesNothing) {
  for (const int replicas : {0, 1, 8}) {
    const Training training(replicas);
    Session session = started(training.graph, {.threads = 2});
    for (int step = 0; step < 2; ++step) session.run(training.step, training.feeds);
    const std::int64_t before = allocation_count();
    for (int step = 0; step < 5; ++step) session.run(training.step, training.feeds);
    EXPECT_EQ(allocation_count(), before) << replicas << " replicas";
    EXPECT_EQ(session.eval(global_step(training.graph)).item<std::int64_t>(), 7);
  }
}

class RunErrorsTest : public testing::Test {
 protected:
  Graph graph;
  Value x = placeholder(graph, DType::kFloat32, Shape::unknown(), "input");
  Session session{graph};
};

TEST_F(RunErrorsTest, AWrongShape) {
  const std::string line = here(1);
  const Value y = matmul(x, ones(graph, {3, 2}), {}, "product");
  const Tensor bad(DType::kFloat32, {1, 4});
  EXPECT_TRUE(refuses({"product " + line, "[1,4]", "[3,2]"}, [&] { session.run(y, {{x, bad}}); }));
  EXPECT_EQ(numbers(session.eval(y, {{x, floats({1, 2, 3}).reshaped({1, 3})}})), (Numbers{6, 6}));
}

TEST_F(RunErrorsTest, AWrongShapeThatOnlyTheDataShows) {
  const std::string line = here(1);
  const Value y = add(gather(x, squeeze(where(x > 0), {1})), floats({1, 2, 3}), "sum");
  EXPECT_TRUE(
      refuses({"sum " + line, "[2]", "[3]"}, [&] { session.run(y, {{x, floats({1, 1})}}); }));
}

TEST_F(RunErrorsTest, AWrongShapeInABranchMattersOnlyIfItIsTaken) {
  const Value y =
      cond(reduce_sum(x) > 0, [&] { return reshape(x, {3}, "three"); }, [&] { return x; })[0];
  EXPECT_EQ(numbers(session.eval(y, {{x, floats({-1, -2})}})), (Numbers{-1, -2}));
  EXPECT_TRUE(refuses({"cond/three"}, [&] { session.run(y, {{x, floats({1, 2})}}); }));
}

TEST_F(RunErrorsTest, AMissingFeed) {
  EXPECT_TRUE(refuses({"input", "session_test.cpp", "fe"}, [&] { session.run(x + 1); }));
}

TEST_F(RunErrorsTest, AnUninitialisedVariable) {
  const Variable weight = make_variable(graph, 1.0, {}, "weight");
  for (const Value& use : {weight * 2, weight.assign_add(1)}) {
    EXPECT_TRUE(
        fails(ErrorCode::kFailedPrecondition, {"weight", "initiali"}, [&] { session.run(use); }));
  }
  session.run(weight.initializer());
  EXPECT_EQ(session.eval(weight).item<float>(), 1);
}

TEST_F(RunErrorsTest, AnIndexOutOfRange) {
  const Value index = placeholder(graph, DType::kInt32, {2});
  const std::string line = here(1);
  const Value y = gather(x, index, 0, "lookup");
  for (const int bad : {-17, 45}) {
    EXPECT_TRUE(refuses({"lookup " + line, std::to_string(bad), "3)"}, [&] {
      session.run(y, {{x, floats({1, 2, 3})}, {index, ints({0, bad})}});
    }));
  }
}

TEST_F(RunErrorsTest, AFailedAssertionShowsItsDataAndStopsWhatFollows) {
  const Variable v = make_variable(graph, 0.0);
  session.run(v.initializer());
  const ControlDependencies after(graph, {assert_true(x > 0, {x}, "positive")});
  const Value write = v.assign(x);
  EXPECT_TRUE(
      refuses({"positive", "-2.5"}, [&] { session.run(write, {{x, Tensor::scalar(-2.5F)}}); }));
  EXPECT_EQ(session.eval(v).item<float>(), 0);
}

}  // namespace
}  // namespace shardloop
