// Infeed and outfeed.

#include <future>

#include "checks.h"

namespace shardloop {
namespace {

using std::chrono::milliseconds;

// Two replicas each take `count` numbers, and for each send back its square. They also append it,
// as a digit, to their result. A negative number fails the replica.
class QueuesTest : public testing::Test {
 protected:
  QueuesTest() {
    const Computation step = [&](const Values& v) {
      const Value item = reshape(v[1], Dims());
      const ControlDependencies after(graph, {assert_true(item >= 0, {item}, "sign")});
      return Results({v[0] * 10 + item},
                     {outfeed_enqueue({item * item}), steps.assign_add(1).op()});
    };
    const Computation loop = [&](const Values&) { return repeat(graph, count, step, {0}, infeed); };
    digits = shard(graph, loop, {}, {.shards = 2})[0];
    for (const int core : {0, 1}) {
      squares.push_back(outfeed_dequeue(graph, {{DType::kInt32, {}}}, core)[0]);
    }
    session = started(graph, {.threads = 2});
  }
  // Keeps a failed expectation from leaving a thread blocked.
  ~QueuesTest() override { session.close(); }

  void send(int first, int second, const RunOptions& options = {}) {
    session.run(enqueue, {{batch, ints({first, second})}}, options);
  }
  Numbers consume(int items, const RunOptions& options = {}) {
    return numbers(session.eval(digits, {{count, Tensor::scalar(items)}}, options));
  }
  Numbers receive() { return numbers(session.run(squares)); }
  void in_background(const std::function<void()>& work) {
    background = std::async(std::launch::async, work);
  }

  Graph graph;
  Variable steps = global_step(graph);
  Value count = placeholder(graph, DType::kInt32, {});
  Value batch = placeholder(graph, DType::kInt32, {2});
  InfeedQueue infeed{graph, {{DType::kInt32, {2}}}, {.shards = 2}};
  Operation enqueue = infeed.split_and_enqueue({batch});
  Value digits;
  Values squares;
  Session session{graph};
  std::future<void> background;
};

TEST_F(QueuesTest, EachCoreHasItsOwnInOrder) {
  for (const int i : {1, 2, 3}) send(i, i + 5);
  EXPECT_EQ(consume(2), (Numbers{12, 67}));
  EXPECT_EQ(consume(1), (Numbers{3, 8}));
  for (const int square : {36, 49, 64}) EXPECT_EQ(session.eval(squares[1]).item<int>(), square);
  for (const int square : {1, 4, 9}) EXPECT_EQ(session.eval(squares[0]).item<int>(), square);
}

TEST_F(QueuesTest, AnItemIsKeptAsItWasSent) {
  Tensor reused = ints({1, 2});
  session.run(enqueue, {{batch, reused}});
  reused.data<std::int32_t>()[0] = 9;
  EXPECT_EQ(consume(1), (Numbers{1, 2}));
}

TEST_F(QueuesTest, ThreeThreadsStreamThroughQueuesOfOneItem) {
  constexpr int kItems = 200;
  session = started(graph, {.threads = 2, .queue_bytes = 1});
  in_background([&] {
    for (int i = 0; i < kItems; ++i) send(i, 2 * i);
  });
  auto device = std::async(std::launch::async, [&] { consume(kItems); });
  for (int i = 0; i < kItems; ++i) EXPECT_EQ(receive(), (Numbers{1.0 * i * i, 4.0 * i * i}));
  background.get();
  device.get();
  EXPECT_EQ(session.eval(steps).item<std::int64_t>(), kItems);
}

TEST_F(QueuesTest, BothEndsFitInOneRunInAnyOrderOfCreation) {
  InfeedQueue late(graph, {{DType::kInt32, {}}});
  const Value echoed = outfeed_dequeue(graph, {{DType::kInt32, {}}}, 0)[0];
  const Results echo =
      rewrite(graph, [&](const Values&) { return outfeed_enqueue({late.dequeue()[0] + 1}); });
  const Operation fill = late.enqueue({{constant(graph, 6)}});
  EXPECT_EQ(numbers(session.run({echoed, echo.ops[0], fill})), Numbers{7});
  EXPECT_EQ(numbers(session.run({squares[0], squares[1], digits, enqueue},
                                {{batch, ints({2, 3})}, {count, Tensor::scalar(1)}})),
            (Numbers{4, 9, 2, 3}));
}

TEST_F(QueuesTest, AFullQueueMakesItsProducerWait) {
  session = started(graph, {.queue_bytes = 4});
  send(1, 2);
  EXPECT_TRUE(
      fails(ErrorCode::kDeadlineExceeded, {}, [&] { send(3, 3, {.timeout = milliseconds(10)}); }));
  // The queues closed with that error, but what they hold can still be taken.
  const Computation take = [&](const Values&) {
    return InfeedQueue(graph, {{DType::kInt32, {2}}}, {.shards = 2}).dequeue();
  };
  EXPECT_EQ(numbers(session.run(shard(graph, take, {}, {.shards = 2}))), (Numbers{1, 2}));
}

TEST_F(QueuesTest, AWaitingRunGivesWayToOneThatNeedsItsVariables) {
  in_background([&] { EXPECT_EQ(consume(2), (Numbers{13, 24})); });
  send(1, 2);
  receive();
  EXPECT_LE(session.eval(steps).item<std::int64_t>(), 1);
  send(3, 4);
  background.get();
  EXPECT_EQ(session.eval(steps).item<std::int64_t>(), 2);
}

TEST_F(QueuesTest, AReplicasFailureReachesEveryEndUntilReset) {
  send(1, 2);
  send(3, -44);
  in_background([&] {
    EXPECT_EQ(receive(), (Numbers{1, 4}));
    EXPECT_TRUE(refuses({"sign", "-44"}, [&] { receive(); }));
  });
  EXPECT_TRUE(refuses({"sign", "-44"}, [&] { consume(5); }));
  background.get();
  EXPECT_TRUE(refuses({"sign", "-44"}, [&] { send(1, 1); }));
  session.reset_queues();
  send(5, 6);
  EXPECT_EQ(consume(1), (Numbers{5, 6}));
  EXPECT_EQ(receive(), (Numbers{25, 36}));
}

TEST_F(QueuesTest, AProducersFailureEndsTheWaitingReplicas) {
  in_background([&] { EXPECT_TRUE(refuses({"[3]"}, [&] { consume(2); })); });
  send(1, 2);
  receive();
  EXPECT_TRUE(refuses({"[3]"}, [&] { session.run(enqueue, {{batch, ints({1, 2, 3})}}); }));
  background.get();
}

TEST_F(QueuesTest, AFailureThatUsesNoQueueLeavesThemOpen) {
  send(1, 2);
  EXPECT_TRUE(refuses({}, [&] { session.run(batch + 1); }));
  send(3, 4);
  EXPECT_EQ(consume(2), (Numbers{13, 24}));
}

TEST_F(QueuesTest, AWaitEndsOnTimeOutStopOrClose) {
  EXPECT_TRUE(
      fails(ErrorCode::kDeadlineExceeded, {}, [&] { consume(1, {.timeout = milliseconds(5)}); }));
  for (const bool closes : {false, true}) {
    session.reset_queues();
    const std::stop_source stop;
    in_background([&] { consume(2, {.stop = stop.get_token()}); });
    send(1, 2);
    receive();
    closes ? session.close() : static_cast<void>(stop.request_stop());
    EXPECT_TRUE(fails(ErrorCode::kCancelled, {}, [&] { background.get(); }));
  }
}

TEST_F(QueuesTest, AnItemOfAnotherTypeOrACoreThatIsNotThereIsRefused) {
  send(1, 2);
  consume(1);
  const Value wrong = outfeed_dequeue(graph, {{DType::kFloat32, {3}}}, 0, "wrong")[0];
  EXPECT_TRUE(refuses({"wrong", "int32", "float32"}, [&] { session.run(wrong); }));
  session.reset_queues();
  const Value absent = outfeed_dequeue(graph, {{DType::kInt32, {}}}, 8, "absent")[0];
  EXPECT_TRUE(refuses({"absent", "8"}, [&] { session.run(absent); }));
}

TEST(InfeedTest, DividesEachTensorAlongItsOwnAxis) {
  const Graph graph;
  InfeedQueue infeed(graph, {{DType::kInt32, {2, 2}}, {DType::kFloat32, {2}}},
                     {.shards = 2, .shard_axes = {1, 0}});
  EXPECT_EQ(infeed.shard_specs()[0].shape, (Shape{2, 1}));
  const Operation enqueue = infeed.split_and_enqueue(
      {constant(graph, ints({1, 2, 3, 4}).reshaped({2, 2})), constant(graph, floats({5, 6}))});
  const Results items =
      shard(graph, [&](const Values&) { return infeed.dequeue(); }, {}, {.shards = 2});
  Session session(graph);
  session.run(enqueue);
  EXPECT_EQ(numbers(session.run(items)), (Numbers{1, 3, 2, 4, 5, 6}));
}

TEST(InfeedTest, ReplicasThatLoopUnequallyTakeOnlyTheirOwnItems) {
  const Graph graph;
  InfeedQueue infeed(graph, {{DType::kInt32, {2}}}, {.shards = 2});
  const Value batch = placeholder(graph, DType::kInt32, {2});
  const Operation enqueue = infeed.split_and_enqueue({batch});
  const Computation loop = [&](const Values&) {
    return while_loop(
        graph, [](const Values& v) { return v[0] < 10; },
        [](const Values& v) { return v[0] + reduce_sum(v[1]); }, {0}, infeed);
  };
  const Results totals = shard(graph, loop, {}, {.shards = 2});
  Session session(graph);
  for (const Tensor& item : {ints({4, 11}), ints({8, 12}), ints({13, 0})}) {
    session.run(enqueue, {{batch, item}});
  }
  EXPECT_EQ(numbers(session.run(totals)), (Numbers{12, 11}));
  EXPECT_EQ(numbers(session.run(totals)), (Numbers{13, 12}));
}

TEST(InfeedTest, MisuseIsRefused) {
  const Graph graph;
  const TensorSpec pair{DType::kInt32, {2}};
  const Value good = constant(graph, {1, 2});
  EXPECT_TRUE(refuses({"[2]", "3"}, [&] { InfeedQueue(graph, {pair}, {.shards = 3}); }));
  EXPECT_TRUE(refuses({"[?]"}, [&] { InfeedQueue(graph, {{DType::kInt32, {kUnknown}}}); }));
  InfeedQueue infeed(graph, {pair});
  const Computation take = [&](const Values&) { return infeed.dequeue(); };
  EXPECT_TRUE(refuses({"int32[3]"}, [&] { infeed.enqueue({{constant(graph, {1, 2, 3})}}); }));
  EXPECT_TRUE(refuses({"2 replicas"}, [&] { shard(graph, take, {}, {.shards = 2}); }));
  infeed.enqueue({{good}});
  rewrite(graph, take);
  EXPECT_TRUE(refuses({"already"}, [&] { infeed.enqueue({{good}}); }));
  EXPECT_TRUE(refuses({"already"}, [&] { rewrite(graph, take); }));
  EXPECT_TRUE(refuses({"inside"}, [&] { Session(graph).run(outfeed_enqueue({good})); }));
}

}  // namespace
}  // namespace shardloop
