// Merging concurrent calls.

#include "runtime/batcher.h"

#include <future>
#include <latch>

#include "checks.h"

namespace shardloop {
namespace {

using runtime::Batcher;

// Batches wait for an hour, so only being full starts one.
class BatcherTest : public testing::Test {
 protected:
  using Batch = std::vector<Tensor>;
  static constexpr std::chrono::hours kNever{1};

  /// Gives its inputs back, notes their shape, and fails on a negative number.
  Batch echo(const Batch& inputs) {
    const std::scoped_lock lock(mutex);
    shapes.push_back(to_string(inputs[0].shape()));
    for (const double number : numbers(inputs)) {
      if (number < 0) throw InvalidArgumentError("negative");
    }
    return inputs;
  }

  std::future<Numbers> start(Batcher& batcher, const Tensor& input) {
    return std::async(std::launch::async, [this, &batcher, input] {
      return numbers(batcher.call({input}, [this](const Batch& batch) { return echo(batch); }));
    });
  }

  std::mutex mutex;
  Texts shapes;
};

TEST_F(BatcherTest, MergesOnlyCallsWhoseRowsAreAlike) {
  Batcher batcher({.max_batch_size = 3, .timeout = kNever, .threads = 2});
  auto a = start(batcher, floats({1}));
  auto b = start(batcher, floats({2, 3}).reshaped({1, 2}));
  auto c = start(batcher, floats({4, 5}));
  auto d = start(batcher, floats({6, 7, 8, 9}).reshaped({2, 2}));
  EXPECT_EQ(a.get(), Numbers({1}));
  EXPECT_EQ(b.get(), Numbers({2, 3}));
  EXPECT_EQ(c.get(), Numbers({4, 5}));
  EXPECT_EQ(d.get(), Numbers({6, 7, 8, 9}));
  std::ranges::sort(shapes);
  EXPECT_EQ(shapes, Texts({"[3,2]", "[3]"}));
}

TEST_F(BatcherTest, PadsToAFewSizes) {
  Batcher powers({.max_batch_size = 6, .timeout = {}});
  Batcher listed({.max_batch_size = 6, .timeout = {}, .allowed_batch_sizes = {2, 6}});
  for (Batcher* batcher : {&powers, &listed}) {
    for (const std::int64_t rows : {0, 1, 3, 5, 7}) {
      EXPECT_EQ(start(*batcher, Tensor(DType::kFloat32, {rows})).get(), Numbers(rows));
    }
  }
  EXPECT_EQ(shapes,
            Texts({"[0]", "[1]", "[4]", "[6]", "[12]", "[0]", "[2]", "[6]", "[6]", "[12]"}));
}

TEST_F(BatcherTest, AFailureHarmsNoOtherCall) {
  Batcher batcher({.max_batch_size = 2, .timeout = kNever});
  auto bad = start(batcher, floats({-1}));
  EXPECT_EQ(start(batcher, floats({1})).get(), Numbers({1}));
  EXPECT_TRUE(refuses({"negative"}, [&] { bad.get(); }));
  EXPECT_EQ(shapes, Texts({"[2]", "[1]", "[1]"}));
}

TEST_F(BatcherTest, OutputsWithoutRowsComeFromTheCallAlone) {
  Batcher batcher({.timeout = {}});
  const auto count = [](const Batch& batch) { return Batch{Tensor::scalar(batch[0].size())}; };
  EXPECT_EQ(numbers(batcher.call({floats({1, 2, 3})}, count)), Numbers({3}));
}

TEST_F(BatcherTest, AFullQueueRefusesUntilACallGivesUp) {
  Batcher batcher({.max_batch_size = 2, .timeout = kNever, .max_enqueued_batches = 1});
  std::latch queued(1);
  std::latch refused(1);
  const auto same = [](const Batch& batch) { return batch; };
  auto waiting = std::async(std::launch::async, [&] {
    batcher.call({floats({1})}, same, [&] {
      queued.count_down();
      refused.wait();
      throw CancelledError("gave up");
    });
  });
  queued.wait();
  EXPECT_TRUE(fails(ErrorCode::kUnavailable, {"queue is full"},
                    [&] { batcher.call({floats({2, 3})}, same); }));
  refused.count_down();
  EXPECT_TRUE(fails(ErrorCode::kCancelled, {"gave up"}, [&] { waiting.get(); }));
  EXPECT_EQ(numbers(batcher.call({floats({2, 3})}, same)), Numbers({2, 3}));
}

}  // namespace
}  // namespace shardloop
