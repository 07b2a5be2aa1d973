// What each stage gives. The differential cases hold the same to TensorFlow.

#include <algorithm>
#include <filesystem>

#include "core/temp_folder.h"
#include "data/function.h"
#include "data/iteration.h"
#include "data/pulling.h"

namespace shardloop {
namespace {

Dataset upto(int count) { return Dataset::range(0, count); }

// Element n holds n, n times.
Dataset growing(int count) {
  return Dataset::range(1, count + 1).map([](const Values& x) {
    return fill(reshape(x[0], {1}), x[0]);
  });
}

Dataset failing_at(int count, int bad) {
  return upto(count).map([bad](const Values& x) {
    assert_true(not_equal(x[0], bad));
    return x[0];
  });
}

TEST(Stages, GiveTheirElementsAndKnowHowMany) {
  struct Case {
    Dataset dataset;
    Numbers wanted;
    Int64 cardinality;
  };
  const Int64 unknown = kUnknownCardinality;
  const auto small = [](const Values& x) { return x[0] < 2; };
  const auto tens = [](const Values& x) { return Dataset::range(x[0] * 10, x[0] * 11); };
  const auto running = [](const Values& x) { return Values{x[0] + x[1], x[0]}; };
  const auto whole = [](const Dataset& window) { return window.batch(9); };
  const std::vector<Case> cases{
      {Dataset::range(5, -3, -3), {5, 2, -1}, 3},
      {Dataset::range(INT64_MIN, INT64_MAX, Int64{1} << 62).skip(2), {0, 0x1p62}, 2},
      {Dataset::slices({ints({1, 2}), floats({3, 4})}), {1, 3, 2, 4}, 2},
      {Dataset::tensors({ints({1, 2})}).repeat(2), {1, 2, 1, 2}, 2},
      {upto(0).repeat(), {}, 0},
      {Dataset::counter(3, 2).skip(1).take(2), {5, 7}, 2},
      {upto(8).shard(3, 1), {1, 4, 7}, 3},
      {Dataset::zip({upto(2), Dataset::counter(7)}), {0, 7, 1, 8}, 2},
      {upto(2).concatenate(upto(1)).prefetch(), {0, 1, 0}, 3},
      {upto(5).batch(2, {.drop_remainder = true}).unbatch(), {0, 1, 2, 3}, 4},
      {growing(3).padded_batch(2, {.values = {-1}}), {1, -1, 2, 2, 3, 3, 3}, 2},
      {upto(4).repeat(2).filter(small), {0, 1, 0, 1}, unknown},
      {upto(4).repeat().take_while(small), {0, 1}, unknown},
      {upto(3).repeat(2).unique(), {0, 1, 2}, unknown},
      {upto(4).scan({Tensor::scalar(Int64{5})}, running), {5, 5, 6, 8}, 4},
      {upto(4).flat_map(tens), {10, 20, 21, 30, 31, 32}, unknown},
      {Dataset::range(3, 0, -1).interleave(tens, {.cycle_length = 2}),
       {30, 20, 31, 21, 32, 10},
       unknown},
      {upto(4).flat_map_windows(3, whole, {.shift = 2}), {0, 1, 2, 2, 3}, unknown},
      {upto(5).group_by_window([](const Values& x) { return floor_mod(x[0], 2); },
                               [](const Value& key) { return key * 0 + 2; },
                               [&](const Value&, const Dataset& window) { return whole(window); }),
       {0, 2, 1, 3, 4},
       unknown},
      {Dataset::choose({upto(1), Dataset::counter(5)}, upto(2).repeat()), {0, 5}, unknown},
      {failing_at(3, 1).ignore_errors(), {0, 2}, unknown},
  };
  for (std::size_t i = 0; i < cases.size(); ++i) {
    EXPECT_EQ(all_of(cases[i].dataset), cases[i].wanted) << "case " << i;
    EXPECT_EQ(cases[i].dataset.cardinality(), cases[i].cardinality) << "case " << i;
  }
}

TEST(Stages, RefuseBadArguments) {
  EXPECT_TRUE(refuses({"batch_size", "at least 1"}, [] { upto(2).batch(0); }));
  EXPECT_TRUE(refuses({"integer scalar"}, [] { upto(2).take(floats({1})); }));
  EXPECT_TRUE(refuses({"2 rows", "has 1"}, [] { Dataset::slices({ints({1}), ints({1, 2})}); }));
  EXPECT_TRUE(refuses({"sparse"}, [] { Dataset::slices({ints({1})}, {0}); }));
  EXPECT_TRUE(refuses({"bool"}, [] { upto(2).filter([](const Values& x) { return x[0]; }); }));
  EXPECT_TRUE(refuses({"[1]", "[2]", "padded_batch"}, [] { all_of(growing(2).batch(2)); }));
  const Value count = placeholder(Graph(), DType::kInt64, {}, "count");
  EXPECT_TRUE(refuses({"count:0", "session"}, [&] { all_of(upto(2).take(count)); }));
}

TEST(Stages, GoOnAfterAnError) {
  EXPECT_EQ(all_of(failing_at(4, 1).prefetch(2), -1), (Numbers{0, -1, 2, 3}));
  EXPECT_EQ(all_of(failing_at(6, 2).batch(2), -1), (Numbers{0, 1, -1, 4, 5}));
  EXPECT_EQ(all_of(Dataset::zip({failing_at(3, 1), upto(3)}), -1), (Numbers{0, 0, -1, 2, 2}));
}

TEST(Stages, CountTheRowsThatTheyDrop) {
  const Dataset batches = upto(7).batch(3, {.drop_remainder = true}).repeat(2);
  const DatasetIterator iterator(batches);
  EXPECT_EQ(rest_of(iterator).size(), 12);
  EXPECT_EQ(iterator.dropped_rows(), 2);
  EXPECT_TRUE(data::drops_rows(batches));
  EXPECT_FALSE(data::drops_rows(upto(7).batch(3)));
}

TEST(Shuffle, GivesEveryOrderEquallyOften) {
  const Numbers all = all_of(upto(3).shuffle(3, {.seed = 1}).repeat(6000));
  std::map<Numbers, int> counts;
  for (auto at = all.begin(); at != all.end(); at += 3) ++counts[{at, at + 3}];
  ASSERT_EQ(counts.size(), 6);
  // Four standard deviations of a count.
  for (const auto& [order, count] : counts) EXPECT_NEAR(count, 1000, 116);
}

TEST(Shuffle, HoldsNoMoreThanItsBuffer) {
  const Numbers order = all_of(upto(500).shuffle(10, {.seed = 2}));
  for (int i = 0; i < 500; ++i) EXPECT_LT(order[i], i + 10);
  EXPECT_TRUE(std::ranges::is_permutation(order, counted(500)));
}

TEST(Sampling, FollowsTheWeights) {
  const Dataset weights = Dataset::tensors({floats({3, 1})}).repeat();
  const Numbers drawn = all_of(
      Dataset::sample({upto(1).repeat(), Dataset::range(1, 2).repeat()}, weights, {.seed = 1})
          .take(4000));
  // Four standard deviations.
  EXPECT_NEAR(std::ranges::count(drawn, 1), 1000, 110);
}

TEST(Vectorizing, GivesTheBitsOfRowByRow) {
  const ComponentSpecs row{{DType::kFloat32, {6}}};
  const auto vectorizes = [&](const Computation& function) {
    const Dataset mapped = Dataset::slices({noise<float>({10, 6}, 1)}).map(function);
    EXPECT_EQ(all_of(mapped.batch(4)), all_of(mapped.skip(0).batch(4)));
    data::StageBuilder builder;
    return vectorize(*trace(builder, "f", row, function)) != nullptr;
  };
  EXPECT_TRUE(vectorizes([](const Values& x) { return exp(x[0] * 3) / 7 + noise<float>({6}, 2); }));
  EXPECT_TRUE(
      vectorizes([](const Values& x) { return cast(reshape(x[0], {2, -1}) * 9, DType::kInt32); }));
  // A batch of four would broadcast against these four rows.
  EXPECT_FALSE(vectorizes([](const Values& x) { return x[0] + noise<float>({4, 6}, 2); }));
  EXPECT_FALSE(vectorizes([](const Values& x) { return x[0] - reduce_sum(x[0]); }));
}

TEST(FileStages, ReportAFaultOnceAndGoOnToTheNextFile) {
  const TempFolder folder;
  const std::string odd = folder.write("odd", "HaabbcF");
  const std::string good = folder.write("good", "HddF");
  DatasetIterator records(
      Dataset::fixed_length_records(Tensor::of(Texts{odd, odd + "-absent", good}),
                                    {.record_bytes = 2, .header_bytes = 1, .footer_bytes = 1}));
  const auto next = [&] { return records.next().value()[0].item<std::string>(); };
  EXPECT_EQ(next(), "aa");
  EXPECT_EQ(next(), "bb");
  EXPECT_TRUE(refuses({odd, "2 records"}, next));
  EXPECT_TRUE(fails(ErrorCode::kNotFound, {"odd-absent"}, next));
  EXPECT_EQ(next(), "dd");
  EXPECT_FALSE(records.next());
}

TEST(FileCache, AppearsOnlyWhenWhole) {
  const TempFolder folder;
  const Tensor path = Tensor::scalar((folder.path() / "cache").string());
  EXPECT_EQ(all_of(upto(3).cache(path).take(2)), (Numbers{0, 1}));
  EXPECT_TRUE(std::filesystem::is_empty(folder.path()));
  EXPECT_EQ(all_of(upto(3).cache(path)), counted(3));
  EXPECT_EQ(all_of(upto(9).cache(path)), counted(3));
  EXPECT_TRUE(
      refuses({"cache.records", "another dataset"}, [&] { all_of(growing(2).cache(path)); }));
  const Dataset pairs = Dataset::zip({upto(1), upto(1)});
  EXPECT_TRUE(refuses({"cache.records", "another dataset"}, [&] { all_of(pairs.cache(path)); }));
}

}  // namespace
}  // namespace shardloop
