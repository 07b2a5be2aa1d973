// Iterators, their sessions and their threads.

#include <algorithm>
#include <atomic>
#include <chrono>
#include <future>
#include <memory>
#include <semaphore>
#include <thread>

#include "data/iteration.h"
#include "data/pulling.h"

namespace shardloop {
namespace {

using std::chrono::milliseconds;
using Made = std::optional<std::vector<Tensor>>;

// Counts up to `count`, calling `before` first each time.
Dataset generated_numbers(Int64 count, const std::function<void(Int64)>& before) {
  return Dataset::generated({{DType::kInt64, {}}}, [=](const std::vector<Tensor>&) {
    return [=, next = Int64{0}]() mutable -> Made {
      if (next == count) return std::nullopt;
      before(next);
      return std::vector{Tensor::scalar(next++)};
    };
  });
}

// Takes long enough that it is handed to threads.
Results slow_identity(const Values& x) {
  const auto step = [](const Values& y) { return y[0] + 1; };
  return repeat(x[0].graph(), 10'000, step, {x[0]})[0] - 10'000;
}

TEST(Threads, KeepTheOrder) {
  const MapOptions parallel{.parallel_calls = 4};
  const Dataset slow = Dataset::range(0, 60).map(slow_identity, parallel);
  EXPECT_EQ(all_of(slow.prefetch(3)), counted(60));
  EXPECT_EQ(all_of(slow.batch(4)), counted(60));
  const auto part = [](const Values& x) {
    return Dataset::zip({Dataset::range(x[0], x[0] * 3), generated_numbers(99, [](Int64) {})});
  };
  for (const int length : {1, 3, 20}) {
    const Dataset starts = Dataset::range(0, 9);
    EXPECT_EQ(all_of(starts.interleave(part, {length, 2, kAutotune})),
              all_of(starts.interleave(part, {length, 2})));
  }
}

TEST(Threads, DoNotChangeRandomNumbers) {
  const auto drawn = [](int calls) {
    const Graph graph;
    graph.set_seed(7);
    const auto noisy = [&](const Values& x) {
      return cast(slow_identity(x)[0], DType::kFloat32) + random_uniform(graph, Dims{});
    };
    return all_of(Dataset::range(0, 30).in(graph).map(noisy, {.parallel_calls = calls}).repeat(2));
  };
  const Numbers first = drawn(1);
  EXPECT_EQ(first, drawn(4));
  EXPECT_FALSE(std::equal(first.begin(), first.begin() + 30, first.begin() + 30));
}

TEST(Threads, ShareOneIterator) {
  DatasetIterator iterator(Dataset::range(0, 3000).prefetch(4));
  auto other = std::async(std::launch::async, [&] { return rest_of(iterator); });
  Numbers all = rest_of(iterator);
  for (const double number : other.get()) all.push_back(number);
  std::ranges::sort(all);
  EXPECT_EQ(all, counted(3000));
}

TEST(Threads, ReadNoFurtherThanAsked) {
  for (const int ahead : {0, 5}) {
    std::atomic<Int64> last{-1};
    {
      DatasetIterator iterator(generated_numbers(99, [&](Int64 n) { last = n; }).prefetch(ahead));
      EXPECT_EQ(last, -1);
      iterator.next();
      while (last < ahead - 1) std::this_thread::yield();
      std::this_thread::sleep_for(milliseconds(20));
    }
    EXPECT_LE(last, ahead);
  }
}

TEST(Threads, EndWithTheirIterator) {
  const auto witness = std::make_shared<int>();
  {
    const Dataset endless = generated_numbers(-1, [witness](Int64) {});
    DatasetIterator(endless.prefetch(2).map(slow_identity, {.parallel_calls = 2}).batch(2)).next();
  }
  EXPECT_EQ(witness.use_count(), 1);
}

TEST(Threads, LetAReadyDatasetOvertake) {
  std::counting_semaphore<> gate(0);
  const auto part = [&](const Values& x) {
    return Dataset::generated({{DType::kInt64, {}}},
                              [&](const std::vector<Tensor>& given) {
                                if (given[0].item<Int64>() == 0) gate.acquire();
                                return [left = Made(given)]() mutable {
                                  return std::exchange(left, std::nullopt);
                                };
                              },
                              {x[0]});
  };
  DatasetIterator iterator(Dataset::range(0, 3).interleave(
      part, {.cycle_length = 2, .parallel_calls = 2, .deterministic = false}));
  EXPECT_EQ(numbers(*iterator.next()), Numbers{1});
  EXPECT_EQ(numbers(*iterator.next()), Numbers{2});
  gate.release();
  EXPECT_EQ(rest_of(iterator), Numbers{0});
}

TEST(Patience, ATimeOutLosesNothing) {
  using Stages = std::function<Dataset(const Dataset&)>;
  const auto same = [](const Values& x) { return x[0] + 0; };
  const std::vector<Stages> pipelines{
      [](const Dataset& d) { return d.batch(4).ignore_errors(); },
      [&](const Dataset& d) { return d.map(same).batch(4); },
      [](const Dataset& d) { return d.prefetch(1).shuffle(4, {.seed = 1, .reshuffle = false}); },
      [](const Dataset& d) { return Dataset::zip({Dataset::counter(), d.skip(3)}); },
      [](const Dataset& d) { return d.flat_map_windows(4, [](const Dataset& w) { return w; }); },
  };
  for (const Stages& pipeline : pipelines) {
    std::counting_semaphore<> gate(0);
    DatasetIterator iterator(pipeline(generated_numbers(6, [&](Int64 n) {
      if (n == 2) gate.acquire();
    })));
    EXPECT_TRUE(
        fails(ErrorCode::kDeadlineExceeded, {}, [&] { iterator.next({milliseconds(20)}); }));
    gate.release();
    EXPECT_EQ(rest_of(iterator), all_of(pipeline(Dataset::range(0, 6))));
  }
}

TEST(Patience, ReachesAPipelineThatNeverGives) {
  const Graph graph;
  const Dataset barren = Dataset::counter().filter([](const Values& x) { return x[0] < 0; });
  const Values element = GraphIterator::one_shot(graph, barren.prefetch(1)).get_next();
  Session session(graph);
  EXPECT_TRUE(fails(ErrorCode::kDeadlineExceeded, {},
                    [&] { session.run(element, {}, {milliseconds(20)}); }));
  const std::jthread closer([&] {
    std::this_thread::sleep_for(milliseconds(20));
    session.close();
  });
  EXPECT_TRUE(fails(ErrorCode::kCancelled, {}, [&] { session.run(element); }));
}

TEST(InASession, FunctionsSeeItsFeedsAndVariables) {
  const Graph graph;
  const Value count = placeholder(graph, DType::kInt64, {});
  const Variable scale = make_variable(graph, Tensor::scalar(Int64{10}));
  const Dataset dataset =
      Dataset::range(0, count).map([&](const Values& x) { return x[0] * scale + count; });
  std::optional<Session> session = started(graph);
  const Feeds feeds{{count, Tensor::scalar(Int64{3})}};
  EXPECT_EQ(rest_of(DatasetIterator(dataset, *session, feeds)), (Numbers{3, 13, 23}));
  DatasetIterator orphan(dataset.prefetch(1), *session, feeds);
  orphan.next();
  session.reset();
  EXPECT_TRUE(fails(ErrorCode::kCancelled, {"closed"}, [&] { orphan.next(); }));
}

TEST(InASession, TheStepThatFindsNoInputWritesNothing) {
  const Graph graph;
  const Variable steps = make_variable(graph, Tensor::scalar(Int64{0}));
  const Value counted_step = steps.assign_add(1);
  const GraphIterator iterator(graph, {{DType::kInt64, {2}}});
  const Operation start =
      iterator.initializer(Dataset::range(0, 5).batch(2, {.drop_remainder = true}));
  const Fetches step{counted_step, iterator.get_next()[0]};
  Session session = started(graph);
  EXPECT_TRUE(fails(ErrorCode::kFailedPrecondition, {"initializer"}, [&] { session.run(step); }));
  session.run(start);
  EXPECT_EQ(numbers(session.run(step)), (Numbers{1, 0, 1}));
  EXPECT_EQ(numbers(session.run(step)), (Numbers{2, 2, 3}));
  EXPECT_TRUE(fails(ErrorCode::kOutOfRange, {"End of sequence"}, [&] { session.run(step); }));
  EXPECT_EQ(session.eval(steps).item<Int64>(), 2);
  EXPECT_EQ(iterator.dropped_rows(session), 1);
}

TEST(InASession, AGraphDoesNotOwnItself) {
  const auto witness = std::make_shared<int>();
  {
    const Graph graph;
    const Dataset dataset = generated_numbers(2, [witness](Int64) {}).in(graph).map(slow_identity);
    EXPECT_EQ(numbers(Session(graph).run(data::last_element(graph, dataset))), Numbers{1});
  }
  EXPECT_EQ(witness.use_count(), 1);
}

}  // namespace
}  // namespace shardloop
