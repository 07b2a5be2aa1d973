// The C++ API for Examples, text, sparse tensors and tables. The differential cases compare each of
// their ops with TensorFlow.

#include <gtest/gtest.h>

#include <thread>

#include "checks.h"
#include "core/temp_folder.h"
#include "shardloop/lookup.h"
#include "shardloop/parsing.h"
#include "shardloop/records.h"
#include "shardloop/sparse.h"
#include "shardloop/strings.h"
#include "train/preparation.h"

namespace shardloop {
namespace {

Value words_in(const Graph& graph, const Texts& words) {
  return constant(graph, Tensor::of(words));
}

Numbers run_for_numbers(const Value& value) {
  Session session(value.graph());
  session.run(tables_initializer(value.graph()));
  return numbers(session.eval(value));
}

TEST(Features, ExamplesGiveEachForm) {
  const Graph graph;
  const Value records =
      words_in(graph, {serialize_example({{"ids", Dims{1, 300, -1}}, {"w", std::vector{0.5F}}}),
                       serialize_example({{"ids", Dims{4}}})});
  const ParsedFeatures parsed = parse_example(
      records, {{"ids", VarLenFeature{}}, {"w", FixedLenFeature{{}, DType::kFloat32, 2}}});
  EXPECT_EQ(parsed.dense.at("w").name(), "ParseExample/ParseExampleV2:3");
  EXPECT_EQ(run_for_numbers(parsed.dense.at("w")), (Numbers{0.5, 2}));
  EXPECT_EQ(run_for_numbers(sparse_to_dense(parsed.sparse.at("ids"))),
            (Numbers{1, 300, -1, 4, 0, 0}));
  const FixedLenSequenceFeature padded{.allow_missing = true, .padding = 9};
  EXPECT_EQ(run_for_numbers(parse_example(records, {{"ids", padded}}).dense.at("ids")),
            (Numbers{1, 300, -1, 4, 9, 9}));
  const Value three = parse_example(records, {{"ids", FixedLenFeature{{3}}}}).dense.at("ids");
  EXPECT_TRUE(refuses({"feature 'ids' of example 1", "1 values"}, [&] { run_for_numbers(three); }));
}

TEST(Features, AnExampleIsASequenceWithoutLists) {
  const Graph graph;
  const ParsedSequences parsed = parse_sequence_example(
      words_in(graph, {serialize_example({{"n", Dims{7}}})}), {{"n", FixedLenFeature{}}},
      {{"steps", FixedLenSequenceFeature{.allow_missing = true}}});
  EXPECT_EQ(run_for_numbers(parsed.context.dense.at("n")), Numbers{7});
  EXPECT_EQ(run_for_numbers(parsed.lengths.at("steps")), Numbers{0});
}

TEST(Features, TextBecomesNumbers) {
  const Graph graph;
  const Values columns =
      decode_csv(words_in(graph, {"\xef\xbb\xbf"
                                  "1;x;\"2.5\"\r\n",
                                  "NA;y;3"}),
                 {7, 0.0}, {.delimiter = ';', .missing = "NA", .columns = {0, 2}});
  EXPECT_EQ(run_for_numbers(columns[0]), (Numbers{1, 7}));
  EXPECT_EQ(run_for_numbers(columns[1]), (Numbers{2.5, 3}));
  EXPECT_EQ(run_for_numbers(decode_raw(words_in(graph, {"ab"}), DType::kUInt8)), (Numbers{97, 98}));
  const Value digits = regex_replace(words_in(graph, {"1a2", "b3"}), "[a-z]", " ");
  EXPECT_EQ(run_for_numbers(string_to_number(string_split(digits).values)), (Numbers{1, 2, 3}));
  EXPECT_TRUE(refuses({"field 1 of record 0", "\"x\""},
                      [&] { run_for_numbers(decode_csv(words_in(graph, {"1,x"}), {0, 0})[0]); }));
}

TEST(Features, SparseTensorsAgreeWithDenseOnes) {
  const Graph graph;
  const Value dense = relu(constant(graph, noise({5, 4}, 1)));
  const Value other = constant(graph, noise({5, 3}, 2));
  const SparseValue sparse = dense_to_sparse(dense);
  EXPECT_EQ(run_for_numbers(sparse_to_dense(sparse_transpose(sparse, {1, 0}))),
            run_for_numbers(transpose(dense, {1, 0})));
  EXPECT_EQ(run_for_numbers(sparse_to_dense(sparse_retain(sparse, sparse.values > 0.5))),
            run_for_numbers(select(dense > 0.5, dense, 0)));
  // The sums of five terms may be rounded differently.
  EXPECT_TRUE(near(run_for_numbers(sparse_dense_matmul(sparse, other, {.transpose_a = true})),
                   run_for_numbers(matmul(dense, other, {.transpose_a = true})), 1e-15));
}

TEST(Features, EmbeddingsAreCombinedAndKeepASparseGradient) {
  const Graph graph;
  const Value table = constant(graph, floats({0, 10, 20, 40}).reshaped({4, 1}));
  const SparseValue ids =
      dense_to_sparse(constant(graph, ints({1, 3, 0, 2, 0, 0}).reshaped({3, 2})));
  const Value means = embedding_lookup_sparse(table, ids);
  EXPECT_EQ(run_for_numbers(means), (Numbers{25, 20, 0}));
  const Gradient gradient = gradients({means}, {table})[0];
  EXPECT_TRUE(gradient.is_sparse());
  EXPECT_EQ(run_for_numbers(gradient.dense()), (Numbers{0, 0.5, 1, 0.5}));
}

TEST(Features, TablesAreFilledByTheirInitializerOrTheScaffold) {
  const Graph graph;
  const TempFolder folder;
  const LookupTable words =
      LookupTable::vocabulary(graph, folder.write("words", "a\r\nb"), {.buckets = 1});
  const Value ids = words.lookup(Tensor::of(Texts{"b", "?", "a"}));
  const Value weights =
      LookupTable::of(graph, Tensor::of(Dims{0, 1}), floats({5, 6}), -1).lookup(ids);
  EXPECT_TRUE(fails(ErrorCode::kFailedPrecondition, {"not initialized"},
                    [&] { Session(graph).eval(ids); }));
  EXPECT_EQ(run_for_numbers(ids), (Numbers{1, 2, 0}));
  EXPECT_EQ(run_for_numbers(words.size()), Numbers{3});
  Scaffold scaffold;
  scaffold.complete(graph);
  Session session(graph);
  train::prepare_as_chief(session, scaffold);
  EXPECT_EQ(numbers(session.eval(weights)), (Numbers{6, -1, 5}));
  EXPECT_TRUE(
      refuses({"not changeable"}, [&] { session.run(words.remove(Tensor::of(Texts{"a"}))); }));
}

TEST(Features, ThreadsShareAChangingTable) {
  const Graph graph;
  const LookupTable table = LookupTable::changeable(graph, DType::kInt32, -1);
  const Value key = placeholder(graph, DType::kInt32, {});
  const Operation insert = table.insert(key, key * 2);
  Session session(graph);
  const auto fill_from = [&](int first) {
    for (int i = first; i < 100; i += 2) session.run(insert, {{key, Tensor::scalar(i)}});
  };
  std::thread odd(fill_from, 1);
  fill_from(0);
  odd.join();
  session.run(table.remove({3}));
  EXPECT_EQ(numbers(session.eval(table.size())), Numbers{99});
  EXPECT_EQ(numbers(session.eval(table.lookup({0, 3, 99}))), (Numbers{0, -1, 198}));
}

}  // namespace
}  // namespace shardloop
