#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <latch>

#include "checks.h"
#include "runtime/collectives.h"
#include "thread_hosts.h"

namespace shardloop {
namespace {

using testing::AllOf;
using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;

const SessionOptions kSystemOfEight{.cores = 8, .threads = 1};

// What `program` gives on each of `count` hosts, which must be the same to the bit.
Numbers agreed_by_hosts(int count, const std::function<Numbers()>& program) {
  std::vector<Numbers> results(count);
  ThreadHosts(count).run([&] { results[host_index()] = program(); });
  EXPECT_THAT(results, Each(results[0]));
  return results[0];
}

Numbers weights_after_sharded_steps(std::optional<std::int64_t> seed) {
  const Graph graph;
  if (seed) graph.set_seed(*seed);
  const Value x = placeholder(graph, DType::kFloat32, {16, 6});
  Adam adam(0.01);
  CrossShardOptimizer optimizer(adam);
  const auto step = [&](const Values& in) -> Results {
    const Value hidden = dense(in[0], 20, {.activation = relu});
    const Value loss = reduce_mean(square(dense(hidden * random_uniform(graph, Dims{2, 20}), 3)));
    // Replicas disagree on this one, and replica 0's is kept.
    const Variable seen = get_variable(graph, "seen", {}, zeros_initializer());
    return {{loss}, {optimizer.minimize(loss), seen.assign_add(reduce_sum(in[0])).op()}};
  };
  const Results losses = shard(graph, step, {x}, {.shards = 8});
  Session session = started(graph, kSystemOfEight);
  std::vector<Tensor> results;
  results.reserve(4);
  for (unsigned i = 0; i < 4; ++i) {
    results.push_back(session.run(losses, {{x, noise<float>({16, 6}, i)}})[0]);
  }
  for (const Tensor& weights : session.run(variables(graph))) results.push_back(weights);
  return numbers(results);
}

Value gathered(const Value& x) {
  const Values each = from_each_replica(x);
  return stack({each.begin(), each.end()});
}

TEST(Hosts, GiveTheWeightsOfOneHost) {
  const Numbers alone = weights_after_sharded_steps(1);
  for (const int count : {2, 4, 8}) {
    // Only the order of the sums differs.
    EXPECT_TRUE(
        near(agreed_by_hosts(count, [] { return weights_after_sharded_steps(1); }), alone, 1e-5));
  }
  agreed_by_hosts(2, [] { return weights_after_sharded_steps(std::nullopt); });
}

TEST(Hosts, NumberGatherAndGroupTheWholeSystem) {
  const auto program = [] {
    const Graph graph;
    const auto body = [&](const Values&) -> Results {
      const Value id = replica_id(graph);
      const Value text = add_op(graph, "AsString", {id}).output(0);
      const Values ranges = from_each_replica(range(constant(graph, Tensor::scalar(0)), id, 1));
      return Values{id,
                    cross_replica_sum(id),
                    cross_replica_sum(constant(graph, 1.0)),
                    cross_replica_sum(id, {{0, 7}, {1, 2}, {3, 4}, {5, 6}}),
                    gathered(id * 2),
                    concat({ranges.begin(), ranges.end()}, 0),
                    cast(equal(gathered(text), text), DType::kInt32)};
    };
    return numbers(
        started(graph, kSystemOfEight).run(shard(graph, body, {}, {.shards = 8}).values));
  };
  const Numbers alone = program();
  for (const int count : {2, 8}) EXPECT_EQ(agreed_by_hosts(count, program), alone);
  ThreadHosts(2).run([] {
    EXPECT_EQ(Topology::of_cores(8).tasks, 2);
    EXPECT_EQ(Topology::of_cores(8).devices_per_task, 4);
  });
}

TEST(Hosts, SumInTheirOrderAndInFewMessages) {
  // One is a bucket by itself, and the rest share one.
  Dims sizes(30, 1001);
  sizes.push_back(300'001);
  for (const int count : {2, 3}) {
    Numbers wanted;
    for (const std::int64_t size : sizes) {
      const Tensor terms = noise<float>({count, size}, size);
      for (std::int64_t i = 0; i < size; ++i) {
        float sum = terms.data<float>()[i];
        for (int host = 1; host < count; ++host) sum += terms.data<float>()[host * size + i];
        wanted.push_back(sum);
      }
    }
    ThreadHosts hosts(count);
    hosts.run([&] {
      const Graph graph;
      Values inputs;
      Feeds feeds;
      for (const std::int64_t size : sizes) {
        inputs.push_back(placeholder(graph, DType::kFloat32, {count, size}));
        feeds.push_back({inputs.back(), noise<float>({count, size}, size)});
      }
      const auto sums = [](Values values) {
        for (Value& value : values) value = cross_replica_sum(value);
        return values;
      };
      const Results results =
          shard(graph, sums, inputs, {.shards = count, .from_all_shards = {false}});
      Session session(graph, {.cores = count, .threads = 1});
      hosts.take_sent();
      EXPECT_TRUE(numbers(session.run(results.values, feeds)) == wanted);
      // To each other host: greetings at the start, the exchange and the end, and two buckets,
      // which among three hosts take two rounds.
      EXPECT_EQ(hosts.take_sent().size(), count == 2 ? 3 + 2 : 2 * (3 + 4));
    });
  }
}

TEST(Hosts, TakeWhatTheyShareFromTheFirst) {
  const auto program = [] {
    const Graph graph;
    const double own = host_index() + 1;
    const Variable weight = make_variable(graph, own);
    const Value fed = placeholder(graph, DType::kFloat32, {2});
    const Value drawn = random_uniform(graph, Dims());
    const auto body = [&](const Values& in) -> Results { return Values{in[0] * weight, drawn}; };
    const Results results = shard(graph, body, {fed}, {.shards = 2});
    const Operation change = weight.assign(own * 10).op();
    // These hosts' sessions draw different numbers.
    if (host_index() == 1) common_entropy();
    Session session = started(graph, kSystemOfEight);
    const Feeds feeds{{fed, Tensor::of(std::vector{1.0F, static_cast<float>(own) * 2})}};
    EXPECT_THAT(numbers(session.eval(results[0], feeds)), ElementsAre(1, 2));
    session.run(change);
    EXPECT_THAT(numbers(session.eval(results[0], feeds)), ElementsAre(10, 20));
    return numbers(session.eval(results[1], feeds));
  };
  const Numbers drawn = agreed_by_hosts(2, program);
  EXPECT_EQ(drawn[0], drawn[1]);
}

TEST(Hosts, FeedTheirOwnCoresAndSeeEveryOutfeed) {
  const auto program = [] {
    const Graph graph;
    InfeedQueue infeed(graph, {{DType::kInt32, {8}}}, {.shards = 8});
    const Operation enqueue =
        infeed.split_and_enqueue({constant(graph, ints({0, 1, 2, 3, 4, 5, 6, 7}))});
    const auto step = [&](const Values& in) -> Results {
      return outfeed_enqueue({in[0] + cross_replica_sum(in[0])});
    };
    const auto loop = [&](const Values&) { return repeat(graph, 1, step, {}, infeed); };
    const Results run = shard(graph, loop, {}, {.shards = 8});
    Values items(8);
    for (int i = 0; i < 8; ++i) items[i] = outfeed_dequeue(graph, {{DType::kInt32, {1}}}, i)[0];
    // An item that nothing took would block the next.
    Session session(graph, {.cores = 8, .threads = 1, .queue_bytes = 0});
    std::vector<Tensor> last;
    for (int i = 0; i < 2; ++i) {
      session.run(enqueue);
      session.run(run);
      last = session.run(items);
    }
    return numbers(last);
  };
  EXPECT_THAT(agreed_by_hosts(2, program), ElementsAre(28, 29, 30, 31, 32, 33, 34, 35));
}

// The sum over two replicas of `table[id]`.
Numbers sum_of_host_entries(const std::vector<float>& table, int replicas = 2) {
  const Graph graph;
  const auto body = [&](const Values&) -> Results {
    return cross_replica_sum(gather(constant(graph, floats(table)), replica_id(graph)));
  };
  return numbers(
      started(graph, kSystemOfEight).run(shard(graph, body, {}, {.shards = replicas})[0]));
}

TEST(Hosts, FailTogetherAndCanGoOn) {
  ThreadHosts(2).run([] {
    EXPECT_THAT([] { sum_of_host_entries({1}); },
                testing::ThrowsMessage<InvalidArgumentError>(
                    HasSubstr(host_index() == 0 ? "host 1 failed: " : "Gather")));
    EXPECT_THAT([] { sum_of_host_entries({1, static_cast<float>(host_index())}); },
                testing::ThrowsMessage<FailedPreconditionError>(HasSubstr("different programs")));
    EXPECT_THAT(
        [] { host_index() == 0 ? on_first_host([] {}) : void(sum_of_host_entries({1, 2})); },
        testing::ThrowsMessage<FailedPreconditionError>(HasSubstr("host 1 is starting a run")));
    EXPECT_THAT([] { on_first_host([] { throw NotFoundError("it is lost"); }); },
                testing::ThrowsMessage<NotFoundError>(HasSubstr("it is lost")));
    EXPECT_THAT(
        [] { sum_of_host_entries({1, 2, 3}, 3); },
        testing::ThrowsMessage<UnimplementedError>(HasSubstr("3 replicas cannot be spread")));
    EXPECT_THAT(sum_of_host_entries({1, 2}), ElementsAre(3, 3));
  });
}

TEST(Hosts, RefuseASumThatOnlySomeReach) {
  const auto program = [] {
    const Graph graph;
    const auto body = [&](const Values&) {
      const Value id = replica_id(graph);
      return cond(less(id, 4), [&] { return cross_replica_sum(id); }, [&] { return id + 0; });
    };
    started(graph, kSystemOfEight).run(shard(graph, body, {}, {.shards = 8}));
  };
  EXPECT_THAT(ThreadHosts(2).errors_of(program), Each(HasSubstr("different programs")));
}

TEST(Hosts, DoNotWaitForOneThatHasGone) {
  const auto unless_last = [](const std::function<void()>& instead) {
    return [instead] { host_index() == 2 ? instead() : void(on_any_host("waiting", true)); };
  };
  const auto first_two = [](const auto& matcher) {
    return ElementsAre(matcher, matcher, testing::_);
  };
  EXPECT_THAT(ThreadHosts(3).errors_of(unless_last([] {})),
              first_two(AllOf(HasSubstr("host 2"), HasSubstr("has ended"))));
  EXPECT_THAT(ThreadHosts(3).errors_of(unless_last([] { throw std::runtime_error("oh"); })),
              first_two(HasSubstr("its program failed")));
}

TEST(Hosts, NameASilentOne) {
  ThreadHosts hosts(2, std::chrono::milliseconds(600));
  const auto errors = hosts.errors_of([&] {
    hosts.cut_off();
    on_any_host("waiting", true);
  });
  EXPECT_THAT(errors, ElementsAre(testing::ContainsRegex("host 1.* has been silent for 0.6 s"),
                                  testing::ContainsRegex("host 0.* has been silent for 0.6 s")));
}

TEST(Hosts, StopWaitingWhenAsked) {
  std::latch stopped(1);
  const auto errors = ThreadHosts(2).errors_of([&] {
    if (host_index() == 0) {
      std::stop_source source;
      source.request_stop();
      EXPECT_THROW(on_any_host("waiting", true, source.get_token()), CancelledError);
      stopped.count_down();
    }
    stopped.wait();
    on_any_host("waiting", true);
    on_any_host("waiting", true);
  });
  EXPECT_THAT(errors, ElementsAre(HasSubstr("lost touch"), HasSubstr("has given up: the wait")));
}

}  // namespace
}  // namespace shardloop
