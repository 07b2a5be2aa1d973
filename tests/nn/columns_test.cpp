// The C++ steps of feature columns. The differential cases compare them with TensorFlow.

#include "shardloop/columns.h"

#include <gtest/gtest.h>

#include <cmath>

#include "checks.h"
#include "core/temp_folder.h"
#include "shardloop/warm_start.h"

namespace shardloop {
namespace {

SparseValue padded_feature(const Graph& graph, const Shape& shape, const Dims& values) {
  return without_padding(constant(graph, Tensor::of(shape, values)));
}

Numbers column_numbers(const Value& value) { return numbers(Session(value.graph()).eval(value)); }

TEST(Columns, ABucketIncludesItsLowerBoundary) {
  const Graph graph;
  const Value x = constant(graph, floats({-1, 0, 0.1F, 7, NAN}));
  EXPECT_EQ(column_numbers(bucketize(x, {0, 0.1, 5})), (Numbers{0, 1, 2, 3, 3}));
  EXPECT_EQ(column_numbers(bucketize(x, {})), (Numbers{0, 0, 0, 0, 0}));
  EXPECT_TRUE(refuses({"must be sorted"}, [&] { bucketize(x, {1, 0}); }));
}

TEST(Columns, IndicatorsCountIdsOrSumWeights) {
  const Graph graph;
  const SparseValue ids = padded_feature(graph, {3, 2}, {1, 1, -1, -1, 7, 0});
  EXPECT_EQ(column_numbers(indicator(ids, 2)), (Numbers{0, 2, 0, 0, 1, 0}));
  EXPECT_EQ(column_numbers(indicator(ids, 2, floats({1, 2, 4, 8}))), (Numbers{0, 3, 0, 0, 8, 0}));
  EXPECT_EQ(column_numbers(ids_or_default(ids, 2, 0).values), (Numbers{1, 1, 0, 0}));
}

TEST(Columns, ABadIdNamesItsFeatureAndTable) {
  const Graph graph;
  const auto checked = [&](const Dims& ids) {
    return column_numbers(checked_ids(constant(graph, Tensor::of(ids)), 3, "town"));
  };
  EXPECT_EQ(checked({2, 0}), (Numbers{2, 0}));
  EXPECT_EQ(checked({}), Numbers{});
  EXPECT_TRUE(refuses({"feature 'town'", "{3}", "3 rows"}, [&] { checked({1, 3}); }));
  EXPECT_TRUE(refuses({"feature 'town'", "{-2}"}, [&] { checked({1, -2}); }));
}

TEST(Columns, ACrossTakesEveryChoiceOfARow) {
  const Graph graph;
  const Value words = constant(graph, Tensor::of<std::string>({2, 2}, {"a", "b", "c", "d"}));
  // Its rows are out of order.
  const SparseValue ids{constant(graph, Tensor::of({3, 2}, Dims{1, 0, 0, 0, 1, 1})),
                        constant(graph, ints({7, 8, 9})), constant(graph, Tensor::of(Dims{2, 2}))};
  EXPECT_EQ(Session(graph).eval(sparse_to_dense(cross({words, ids}, "+"))).to_vector<std::string>(),
            (Texts{"8+a", "8+b", "", "", "7+c", "7+d", "9+c", "9+d"}));
  EXPECT_EQ(column_numbers(sequence_lengths(cross_hashed({words, ids}, {.buckets = 5}))),
            (Numbers{2, 4}));
  const SparseValue longer = padded_feature(graph, {3, 1}, {1, 2, 3});
  EXPECT_TRUE(refuses({"equally many rows"},
                      [&] { column_numbers(cross_hashed({words, longer}).values); }));
}

TEST(Columns, ACrossTooLargeToHoldIsRefused) {
  const Graph graph;
  const Value wide = zeros(graph, {1, 1000}, DType::kInt64);
  EXPECT_TRUE(fails(ErrorCode::kResourceExhausted, {}, [&] {
    column_numbers(cross_hashed(std::vector<CrossInput>(5, wide)).values);
  }));
  EXPECT_TRUE(
      refuses({}, [&] { column_numbers(cross_hashed(std::vector<CrossInput>(7, wide)).values); }));
}

TEST(Columns, SequencesAreCutIntoStepsAndPadded) {
  const Graph graph;
  const DenseSequences dense =
      dense_sequences(padded_feature(graph, {2, 4}, {1, -1, 3, -1, -1, -1, -1, -1}), {2}, 9);
  EXPECT_EQ(Session(graph).eval(dense.steps).shape(), (Shape{2, 2, 2}));
  EXPECT_EQ(column_numbers(dense.steps), (Numbers{1, 9, 3, 9, 9, 9, 9, 9}));
  EXPECT_EQ(column_numbers(dense.lengths), (Numbers{2, 0}));
}

TEST(Columns, AWordKeepsItsRowInANewVocabulary) {
  const TempFolder folder;
  const std::string prefix = folder.path() / "model";
  write_checkpoint(prefix, {{"table", Tensor::of<float>({2, 1}, {10, 20})}});
  const auto start = [&](std::string_view before, std::string_view now) {
    const Graph graph;
    const Variable table = make_variable(graph, ones(graph, {4, 1}));
    init_from_checkpoint({"table", table}, prefix,
                         {.old_file = folder.write("old", before),
                          .new_file = folder.write("new", now),
                          .new_size = 3,
                          .buckets = 1});
    return numbers(started(graph).eval(table.read()));
  };
  EXPECT_EQ(start("a\nb\n", "b\nx\na\n"), (Numbers{20, 0, 10, 0}));
  EXPECT_EQ(start("\xef\xbb\xbfz\r\nb", "b\nx\nz"), (Numbers{20, 0, 10, 0}));
  EXPECT_TRUE(refuses({"old, line 2", "repeats line 1"}, [&] { start("a\na\n", "b\nx\na\n"); }));
  EXPECT_TRUE(refuses({"old, line 3", "[2,1]"}, [&] { start("a\nb\nx\n", "b\nx\na\n"); }));
  EXPECT_TRUE(refuses({"new", "2 lines"}, [&] { start("a\nb\n", "b\nx\n"); }));
  EXPECT_TRUE(refuses({"new, line 2", "empty"}, [&] { start("a\nb\n", "b\n\na\n"); }));
}

}  // namespace
}  // namespace shardloop
