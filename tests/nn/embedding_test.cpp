#include "shardloop/embedding.h"

#include <algorithm>
#include <map>
#include <memory>
#include <optional>
#include <utility>

#include "checks.h"

namespace shardloop {
namespace {

namespace emb = embeddings;

// The ids of each example.
using IdLists = std::vector<Dims>;

// Indices, values and dense shape.
std::vector<Tensor> sparse_tensors_of(const IdLists& lists) {
  Dims indices;
  Dims ids;
  std::int64_t longest = 0;
  for (std::int64_t example = 0; example < std::ssize(lists); ++example) {
    longest = std::max(longest, std::ssize(lists[example]));
    for (std::int64_t i = 0; i < std::ssize(lists[example]); ++i) {
      indices.insert(indices.end(), {example, i});
      ids.push_back(lists[example][i]);
    }
  }
  return {Tensor::of({std::ssize(ids), 2}, indices), Tensor::of(ids),
          Tensor::of(Dims{std::ssize(lists), longest})};
}

SparseValue sparse_constant(const Graph& graph, const std::vector<Tensor>& parts) {
  return {constant(graph, parts[0]), constant(graph, parts[1]), constant(graph, parts[2])};
}

IdLists random_id_lists(std::int64_t examples, std::int64_t rows, unsigned seed) {
  std::mt19937 bits(seed);
  IdLists lists(examples);
  for (Dims& list : lists) {
    list.resize(bits() % 7);
    for (std::int64_t& id : list) id = static_cast<std::int64_t>(bits() % rows);
  }
  return lists;
}

// One table "t" of noise, for the feature "f".
emb::Options one_table(std::int64_t rows, std::int64_t width, emb::Update update = {},
                       Combiner combiner = Combiner::kSum) {
  const auto initial = [](const Graph& graph, const Shape& shape, DType /*dtype*/) {
    return constant(graph, noise<float>(shape, 1));
  };
  return {.tables = {{"t", rows, width, combiner, initial, std::move(update)}},
          .features = {{.name = "f", .table = "t"}}};
}

// A few dozen float32 roundings, on numbers of about 1.
constexpr double kRowTolerance = 1e-5;

TEST(EmbeddingTest, CombinesAsTheOrdinaryLookupDoes) {
  for (const Combiner combiner : {Combiner::kSum, Combiner::kMean, Combiner::kSqrtN}) {
    for (const auto& [width, weighted] : {std::pair(1, true), {19, false}, {32, true}}) {
      const Graph graph;
      emb::Options options = one_table(11, width, {}, combiner);
      options.features[0].weighted = weighted;
      const emb::Tables tables(graph, options);
      const std::vector<Tensor> parts = sparse_tensors_of(random_id_lists(40, 11, width));
      const SparseValue ids = sparse_constant(graph, parts);
      const Value weights =
          weighted ? abs(constant(graph, noise<float>(parts[1].shape(), 2))) : Value();
      const Value wanted = embedding_lookup_sparse(
          tables.variables("t")[0], ids,
          {combiner, weighted ? std::optional<Operand>(weights) : std::nullopt});
      const auto found =
          started(graph).run({tables.look_up("f", ids, 40, weights).activations, wanted});
      EXPECT_TRUE(near(numbers(found[0]), numbers(found[1]), kRowTolerance));
    }
  }
}

TEST(EmbeddingTest, ASequenceHasGapsAndIsCutBeforeItsIdsAreChecked) {
  const Graph graph;
  emb::Options options = one_table(4, 1, {}, Combiner::kMean);
  options.features[0].max_length = 3;
  options.tables[0].initializer = [](const Graph& in, const Shape& shape, DType /*dtype*/) {
    return constant(in, Tensor::of<float>(shape, {1, 2, 4, 8}));
  };
  const emb::Tables tables(graph, options);
  // Out of order, and with two ids at one position.
  const Tensor indices = Tensor::of({5, 3}, Dims{2, 7, 0, 0, 1, 1, 2, 0, 0, 0, 1, 0, 2, 2, 0});
  const emb::Lookup lookup = tables.look_up(
      "f", sparse_constant(graph, {indices, ints({99, 3, 0, 1, 2}), Tensor::of(Dims{3, 8, 2})}), 3);
  EXPECT_EQ(lookup.activations.shape(), Shape({3, 3, 1}));
  const auto found = started(graph).run({lookup.activations, lookup.lengths});
  EXPECT_EQ(numbers(found[0]), (Numbers{0, 5, 0, 0, 0, 0, 1, 0, 4}));
  EXPECT_EQ(numbers(found[1]), (Numbers{2, 0, 3}));
}

TEST(EmbeddingTest, RulesAgreeWithTheOrdinaryOptimisers) {
  using Make = std::function<std::unique_ptr<RuleOptimizer>()>;
  const auto ftrl = [](double power) -> Make {
    return
        [=] { return std::make_unique<Ftrl>(0.1, FtrlOptions{power, 0.2, 0.3, 0.05, 0.0, 0.4}); };
  };
  const std::vector<std::pair<emb::Rule, Make>> pairs{
      {emb::Sgd{}, [] { return std::make_unique<GradientDescent>(0.1); }},
      {emb::Adagrad{}, [] { return std::make_unique<Adagrad>(0.1); }},
      {emb::ProximalAdagrad{}, [] { return std::make_unique<Adagrad>(0.1); }},
      {emb::Momentum{0.8}, [] { return std::make_unique<Momentum>(0.1, MomentumOptions{0.8}); }},
      {emb::Momentum{0.8, true},
       [] { return std::make_unique<Momentum>(0.1, MomentumOptions{0.8, true}); }},
      {emb::Ftrl{-0.5, 0.2, 0.3, 0.05, 0.4}, ftrl(-0.5)},
      {emb::Ftrl{-0.3, 0.2, 0.3, 0.05, 0.4, true}, ftrl(-0.3)}};
  for (const auto& [rule, make] : pairs) {
    SCOPED_TRACE(rule.index());
    const Graph graph;
    const emb::Tables tables(graph, one_table(50, 19, {rule, 0.1}));
    const Variable ordinary = make_variable(graph, noise<float>({50, 19}, 1));
    const SparseValue ids = sparse_constant(graph, sparse_tensors_of(random_id_lists(12, 50, 3)));
    const emb::Lookup lookup = tables.look_up("f", ids, 12);
    const Value rows = embedding_lookup_sparse(ordinary, ids, {Combiner::kSum});
    const Fetches steps{tables.minimize(reduce_sum(sin(lookup.activations)), {lookup}),
                        make()->minimize(reduce_sum(sin(rows)))};
    Session session = started(graph);
    for (int step = 0; step < 3; ++step) session.run(steps);
    const auto found = session.run({tables.variables("t")[0], ordinary});
    EXPECT_TRUE(near(numbers(found[0]), numbers(found[1]), kRowTolerance));
  }
}

TEST(EmbeddingTest, TheFtrlOpCanScaleItsLinearTermToo) {
  const Graph graph;
  const emb::Ftrl rule{.l1 = 0.3, .l2 = 0.05, .scales_linear = true};
  const emb::Tables tables(graph, one_table(1, 9, {rule, 0.1}));
  const Value gradient = constant(graph, noise<float>({1, 9}, 2));
  const emb::Lookup lookup =
      tables.look_up("f", sparse_constant(graph, sparse_tensors_of({{0}})), 1);
  const std::vector<Variable>& parts = tables.variables("t");
  Values inputs{parts[0].handle(), parts[1].handle(), parts[2].handle(), gradient};
  for (const double setting : {0.1, 0.3, 0.05, -0.5}) inputs.push_back(constant(graph, setting));
  const auto after = [&](const Operation& step) {
    Session session = started(graph);
    session.run(step);
    return numbers(session.run({parts[0], parts[1], parts[2]}));
  };
  const Operation op =
      add_op(graph, "ResourceApplyFtrl", inputs, {{"multiply_linear_by_lr", true}});
  EXPECT_TRUE(near(after(op), after(tables.apply_gradients({lookup}, {gradient})), kRowTolerance));
}

// The table after one step, in which each replica has its own ids and gradients.
Tensor table_after_replicas(const emb::Options& options, const std::vector<IdLists>& ids,
                            const std::vector<Tensor>& gradients, SessionOptions session) {
  const Graph graph;
  const emb::Tables tables(graph, options);
  std::vector<Values> inputs;
  for (std::size_t replica = 0; replica < ids.size(); ++replica) {
    const SparseValue own = sparse_constant(graph, sparse_tensors_of(ids[replica]));
    // So that the replicas' ids need not be equal in number.
    const auto open = [](const Value& x, const Shape& shape) {
      return add_op(x.graph(), "PlaceholderWithDefault", {x}, {{"shape", shape}}).output(0);
    };
    inputs.push_back({open(own.indices, {kUnknown, 2}), open(own.values, {kUnknown}),
                      own.dense_shape, constant(graph, gradients[replica])});
  }
  const auto step = [&](const Values& in) -> Results {
    return tables.apply_gradients({tables.look_up("f", {in[0], in[1], in[2]}, std::ssize(ids[0]))},
                                  {in[3]});
  };
  const Operation train = replicate(graph, step, inputs)[0].ops[0];
  session.cores = static_cast<int>(ids.size());
  Session running = started(graph, session);
  running.run(train);
  return running.eval(tables.variables("t")[0]);
}

TEST(EmbeddingTest, ReplicasUpdateTogetherOrInTurnOnAnyNumberOfThreads) {
  constexpr int kReplicas = 3;
  constexpr std::int64_t kRows = 5000;
  constexpr std::int64_t kExamples = 400;
  std::vector<IdLists> ids;
  std::vector<Tensor> gradients;
  std::map<std::int64_t, std::map<int, double>> sums;  // By row, and by replica.
  for (int replica = 0; replica < kReplicas; ++replica) {
    ids.push_back(random_id_lists(kExamples, kRows, replica));
    gradients.push_back(noise<float>({kExamples, 1}, replica + 5));
    for (int example = 0; example < kExamples; ++example) {
      for (const std::int64_t id : ids.back()[example]) {
        sums[id][replica] += gradients.back().data<float>()[example];
      }
    }
  }
  for (const auto& [accumulates, sharding] : {std::pair(true, emb::Sharding::kMod),
                                              {false, emb::Sharding::kMod},
                                              {false, emb::Sharding::kDiv}}) {
    Numbers wanted = numbers(noise<float>({kRows, 1}, 1));
    for (const auto& [row, by_replica] : sums) {
      // In blocks, the replicas have 1,667, 1,667 and 1,666 rows.
      const std::int64_t owner = sharding == emb::Sharding::kDiv ? row / 1667 : row;
      Numbers updates;
      for (int turn = 0; turn < kReplicas; ++turn) {
        const auto found = by_replica.find(static_cast<int>(owner + turn) % kReplicas);
        if (found == by_replica.end()) continue;
        if (!accumulates || updates.empty()) updates.push_back(0);
        updates.back() += found->second;
      }
      double total = 0.1;
      for (const double g : updates) wanted[row] -= 0.5 * g / std::sqrt(total += g * g);
    }
    emb::Options options = one_table(
        kRows, 1, {.rule = emb::Adagrad{}, .learning_rate = 0.5, .accumulates = accumulates});
    options.tables[0].sharding = sharding;
    const Tensor found = table_after_replicas(options, ids, gradients, {.threads = 1});
    EXPECT_TRUE(near(numbers(found), wanted, kRowTolerance));
    EXPECT_TRUE(identical(found, table_after_replicas(options, ids, gradients, {.threads = 3})));
    SessionOptions plain;
    plain.optimize = false;
    EXPECT_TRUE(identical(found, table_after_replicas(options, ids, gradients, plain)));
  }
}

// A step on each of `batches` in turn, whose shapes the graph does not know.
struct StreamedTraining {
  StreamedTraining(const emb::Options& options, const std::vector<IdLists>& batches)
      : tables(graph, options) {
    const auto start = [batches](const std::vector<Tensor>& /*arguments*/) -> Dataset::Generator {
      return [batches, next = std::size_t{0}]() mutable -> std::optional<std::vector<Tensor>> {
        if (next == batches.size()) return std::nullopt;
        return sparse_tensors_of(batches[next++]);
      };
    };
    const Dataset dataset = Dataset::generated(
        {{DType::kInt64, {kUnknown, 2}}, {DType::kInt64, {kUnknown}}, {DType::kInt64, {2}}}, start);
    const Values in = GraphIterator::one_shot(graph, dataset).get_next();
    const emb::Lookup lookup = tables.look_up("f", {in[0], in[1], in[2]}, std::ssize(batches[0]));
    step = tables.minimize(reduce_sum(square(lookup.activations)), {lookup});
  }

  Graph graph;
  emb::Tables tables;
  Operation step;
};

TEST(EmbeddingTest, NeitherStartingNorSteppingCopiesTheTableOrCompilesAgain) {
  constexpr std::int64_t kRows = 100'000;
  emb::Options options = one_table(kRows, 8, {emb::Adam{}});
  options.tables[0].initializer = nullptr;
  const StreamedTraining training(options, {{{1}, {2, 3}}, {{}, {}}, {{4, 5, 6}, {7, 7}}});
  Session session = started(training.graph);
  session.run(training.step);
  const std::int64_t compiled = session.compilations();
  session.run(training.step);
  session.run(training.step);
  EXPECT_EQ(session.compilations(), compiled);
  for (const Operation& op : {training.step, variables_initializer(training.graph)}) {
    EXPECT_LT(session.explain(op).arena_bytes, kRows);
  }
}

TEST(EmbeddingTest, AnIdOutOfRangeIsNamedAndChangesNothing) {
  const StreamedTraining training(one_table(6, 2, {emb::Adagrad{}}),
                                  {{{1}, {2, 6}}, {{-1}, {0}}, {{1}}});
  Session session = started(training.graph);
  const std::vector<Variable>& parts = training.tables.variables("t");
  const Numbers before = numbers(session.run({parts[0], parts[1]}));
  const auto step = [&] { session.run(training.step); };
  EXPECT_TRUE(refuses({"feature 'f' has id 6 in example 1", "table 't' has 6 rows"}, step));
  EXPECT_TRUE(refuses({"has id -1 in example 0"}, step));
  EXPECT_TRUE(refuses({"has 1 examples, but a batch has 2"}, step));
  EXPECT_EQ(numbers(session.run({parts[0], parts[1]})), before);
}

TEST(EmbeddingTest, BagsThatWereNotPackedAreCheckedToo) {
  const Graph graph;
  const emb::Tables tables(graph, one_table(6, 2));
  const auto sum = [&](const Dims& offsets, const Dims& ids) {
    const Values inputs{tables.variables("t")[0].handle(), constant(graph, Tensor::of(offsets)),
                        constant(graph, Tensor::of(ids)), constant(graph, floats({1, 1}))};
    started(graph).eval(add_op(graph, "_LookUpRows", inputs, {}, "rows").output(0));
  };
  EXPECT_TRUE(refuses({"do not divide"}, [&] { sum({0, 3, 2}, {0, 1}); }));
  EXPECT_TRUE(refuses({"do not divide"}, [&] { sum({0, 3}, {0, 1, 2}); }));
  EXPECT_TRUE(refuses({"id 6 is not in [0, 6)"}, [&] { sum({0, 2}, {0, 6}); }));
}

TEST(EmbeddingTest, RefusesBadOptions) {
  const std::vector<std::pair<std::string, std::function<void(emb::Options&)>>> faults{
      {"cannot have 0 rows", [](auto& o) { o.tables[0].rows = 0; }},
      {"there is no table 'u'", [](auto& o) { o.features.push_back({"g", "u"}); }},
      {"a name of its own", [](auto& o) { o.features.push_back({"f", "t"}); }},
      {"is not used", [](auto& o) { o.features.clear(); }},
      {"must be positive", [](auto& o) { o.tables[0].update.rule = emb::Adagrad{0}; }},
      {"cannot be clipped", [](auto& o) { o.tables[0].update.weight_limits = {1, 0}; }},
      {"needs gradient accumulation", [](auto& o) {
         o.tables[0].update = {.rule = emb::Adam{.lazy = false}, .accumulates = false};
       }}};
  for (const auto& [message, spoil] : faults) {
    emb::Options options = one_table(6, 2);
    spoil(options);
    EXPECT_TRUE(refuses({message}, [&] { const emb::Tables tables(Graph(), options); }));
  }
}

}  // namespace
}  // namespace shardloop
