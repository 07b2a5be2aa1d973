#include <array>
#include <memory>
#include <set>

#include "checks.h"

namespace shardloop {
namespace {

// One element of a variable, then its slots in order of creation.
using State = std::array<double, 4>;

struct Rule {
  std::string name;
  std::function<std::unique_ptr<RuleOptimizer>()> make;
  Texts slots;
  State start;
  std::function<void(State&, double g, int step)> update;
  bool moves_every_row = false;
};

template <class Kind, class... Args>
auto maker(const Args&... args) {
  return [=] { return std::make_unique<Kind>(0.1, args...); };
}

std::vector<Rule> rules() {
  const auto momentum = [](bool nesterov) {
    return [=](State& s, double g, int) {
      s[1] = 0.8 * s[1] + g;
      s[0] -= 0.1 * (nesterov ? g + 0.8 * s[1] : s[1]);
    };
  };
  const auto rms_prop = [](bool centered) {
    return [=](State& s, double g, int) {
      s[1] = 0.7 * s[1] + 0.3 * g * g;
      if (centered) s[3] = 0.7 * s[3] + 0.3 * g;
      s[2] = 0.5 * s[2] + 0.1 * g / std::sqrt(s[1] - s[3] * s[3] + 0.01);
      s[0] -= s[2];
    };
  };
  const auto adagrad = [](State& s, double g, int) {
    s[1] += g * g;
    s[0] -= 0.1 * g / std::sqrt(s[1]);
  };
  const auto adam = [](State& s, double g, int t) {
    s[1] = 0.8 * s[1] + 0.2 * g;
    s[2] = 0.9 * s[2] + 0.1 * g * g;
    s[0] -= 0.1 * std::sqrt(1 - std::pow(0.9, t)) / (1 - std::pow(0.8, t)) * s[1] /
            (std::sqrt(s[2]) + 0.01);
  };
  return {
      {"SGD", maker<GradientDescent>(), {}, {}, [](State& s, double g, int) { s[0] -= 0.1 * g; }},
      {"Momentum", maker<Momentum>(MomentumOptions{0.8}), {"momentum"}, {}, momentum(false)},
      {"Nesterov", maker<Momentum>(MomentumOptions{0.8, true}), {"momentum"}, {}, momentum(true)},
      {"Adagrad", maker<Adagrad>(AdagradOptions{0.25}), {"accumulator"}, {0, 0.25}, adagrad},
      {"RMSProp",
       maker<RMSProp>(RMSPropOptions{0.7, 0.5, 0.01}),
       {"rms", "momentum"},
       {0, 1},
       rms_prop(false)},
      {"Centered",
       maker<RMSProp>(RMSPropOptions{0.7, 0.5, 0.01, true}),
       {"rms", "momentum", "mg"},
       {0, 1},
       rms_prop(true)},
      {"Adam", maker<Adam>(AdamOptions{0.8, 0.9, 0.01}), {"m", "v"}, {}, adam, true},
  };
}

// Applies the batches of rows in turn, as sparse gradients or as the dense ones that they sum to.
void check(const Rule& rule, bool sparse, DType dtype, int rows, const std::vector<Dims>& batches,
           double tolerance) {
  constexpr int kWidth = 3;
  SCOPED_TRACE(rule.name + (sparse ? ", sparse" : ", dense"));
  const Graph graph;
  const Tensor first = noise({rows, kWidth}, 1);
  const Variable w = make_variable(graph, cast(constant(graph, first), dtype));
  const Value indices = placeholder(graph, DType::kInt64, {kUnknown});
  const Value values = placeholder(graph, DType::kFloat64, {kUnknown, kWidth});
  const Gradient gradient(cast(values, dtype), indices, shape(w));
  const auto optimizer = rule.make();
  const Operation train = optimizer->apply_gradients({{sparse ? gradient : gradient.dense(), w}});
  Session session = started(graph);

  std::vector<State> states(first.size(), rule.start);
  for (int i = 0; i < first.size(); ++i) states[i][0] = first.data<double>()[i];
  int step = 0;
  for (const Dims& batch : batches) {
    const Tensor fed = noise({std::ssize(batch), kWidth}, ++step + 1);
    session.run(train, {{indices, Tensor::of(batch)}, {values, fed}});
    Numbers g(states.size());
    for (int i = 0; i < fed.size(); ++i)
      g[batch[i / kWidth] * kWidth + i % kWidth] += fed.data<double>()[i];
    const std::set<std::int64_t> touched(batch.begin(), batch.end());
    for (int i = 0; i < std::ssize(states); ++i) {
      if (!sparse || rule.moves_every_row || touched.contains(i / kWidth))
        rule.update(states[i], g[i], step);
    }
  }
  EXPECT_EQ(optimizer->slots().names().size(), rule.slots.size());
  for (std::size_t part = 0; part <= rule.slots.size(); ++part) {
    Numbers wanted;
    for (const State& state : states) wanted.push_back(state[part]);
    const Variable found = part == 0 ? w : optimizer->slots().find(w, rule.slots[part - 1]);
    EXPECT_TRUE(near(numbers(session.eval(found)), wanted, tolerance)) << found.name();
  }
}

// The tolerances allow each of four steps a few dozen roundings in the variable's type.
TEST(OptimizersTest, FollowTheirFormulas) {
  const std::vector<Dims> batches{{0, 2, 0}, {3}, {}, {2, 2, 2, 0}};
  for (const Rule& rule : rules()) {
    for (const bool sparse : {false, true}) {
      check(rule, sparse, DType::kFloat64, 5, batches, 1e-13);
      check(rule, sparse, DType::kFloat32, 5, batches, 1e-5);
    }
  }
  check(rules()[1], true, DType::kBFloat16, 5, batches, 0.03);
}

TEST(OptimizersTest, UpdateEachRowOnceHoweverManyRepeat) {
  std::mt19937 bits(1);
  std::vector<Dims> batches;
  for (const int count : {16, 17, 256, 700}) {
    Dims& batch = batches.emplace_back(count);
    for (std::int64_t& row : batch)
      row = bits() % 2 == 0 ? 7 : static_cast<std::int64_t>(bits() % 200);
  }
  check(rules()[3], true, DType::kFloat64, 200, batches, 1e-13);
}

TEST(OptimizersTest, ARowOutOfRangeChangesNothing) {
  for (const Rule& rule : rules()) {
    const Graph graph;
    const Variable w = make_variable(graph, floats({1, 2}));
    const Value rows = placeholder(graph, DType::kInt32, {2});
    const Operation train =
        rule.make()->apply_gradients({{Gradient(ones(graph, {2}), rows, shape(w)), w}});
    Session session = started(graph);
    const Numbers before = numbers(session.run(variables(graph)));
    EXPECT_TRUE(refuses({"19"}, [&] { session.run(train, {{rows, ints({0, 19})}}); })) << rule.name;
    EXPECT_EQ(numbers(session.run(variables(graph))), before) << rule.name;
  }
}

TEST(OptimizersTest, UseGradientsAndSettingsFromBeforeTheStep) {
  const Graph graph;
  const Variable a = make_variable(graph, 2.0);
  const Variable b = make_variable(graph, 3.0);
  const Variable unused = make_variable(graph, 4.0);
  const Variable step = global_step(graph);
  const Value loss = a * b;
  const Operation train =
      GradientDescent(cast(step + 1, DType::kFloat64)).minimize(loss, {.global_step = step});
  Session session = started(graph);
  EXPECT_EQ(numbers(session.run({loss, train})), Numbers{6});
  session.run(train);
  EXPECT_EQ(numbers(session.run({a, b, unused, step})), (Numbers{-3, 3, 4, 2}));
}

TEST(OptimizersTest, NameTheirSlotsAsTensorFlowDoes) {
  const Graph graph;
  const Value loss = square(get_variable(graph, "w", {}, zeros_initializer()));
  Adam first;
  EXPECT_EQ(first.minimize(loss).name(), "Adam");
  EXPECT_EQ(first.minimize(loss).name(), "Adam_1");
  Adam().minimize(loss);
  RMSProp(0.1, {.centered = true}).minimize(loss);
  Momentum(0.1, {.name = "Heavy"}).minimize(loss);
  {
    const VariableScope scope(graph, "o");
    Adam().minimize(loss);
  }
  EXPECT_EQ(
      names_of(variables(graph)),
      (Texts{"w", "beta1_power", "beta2_power", "w/Adam", "w/Adam_1", "beta1_power_1",
             "beta2_power_1", "w/Adam_2", "w/Adam_3", "w/RMSProp", "w/RMSProp_1", "w/RMSProp_2",
             "w/Heavy", "o/beta1_power", "o/beta2_power", "o/w/Adam", "o/w/Adam_1"}));
  EXPECT_EQ(names_of(variables(graph, kTrainableVariables)), Texts{"w"});
  EXPECT_EQ(first.slots().names(), (Texts{"m", "v"}));

  const Graph other;
  first.minimize(square(make_variable(other, 1.0, {}, "u")));
  EXPECT_EQ(names_of(first.slots().variables(other)),
            (Texts{"beta1_power", "beta2_power", "u/Adam", "u/Adam_1"}));
}

// Steps against the mean of the last two gradients.
class Smoothed : public RuleOptimizer {
 public:
  Smoothed() : RuleOptimizer("Smoothed") {}
  void create_slots(Slots& slots, const std::vector<Variable>& variables) const override {
    for (const Variable& variable : variables) slots.make(variable, "last", name());
  }
  Operation update(const Slots& slots, const Gradient& gradient,
                   const Variable& variable) const override {
    const Variable last = slots.find(variable, "last");
    const Value g = gradient.dense();
    return group(variable.graph(), {variable.assign_sub((g + last) / 2).op(), last.assign(g).op()});
  }
};

TEST(OptimizersTest, ASubclassKeepsSlotsEvenInALoop) {
  const Graph graph;
  const Variable w = make_variable(graph, 8.0, {}, "w");
  const Results train =
      repeat(graph, 2, [&](const Values&) { return Smoothed().minimize(square(w) / 2); });
  Session session = started(graph);
  session.run(train);
  EXPECT_EQ(names_of(variables(graph)), (Texts{"w", "w/Smoothed"}));
  EXPECT_EQ(numbers(session.run(variables(graph))), (Numbers{-2, 4}));
}

TEST(OptimizersTest, RefuseWhatCannotTrain) {
  const Graph graph;
  const Value fixed = constant(graph, 1.0);
  Adam adam;
  EXPECT_TRUE(refuses({"no trainable"}, [&] { adam.minimize(fixed); }));
  const Variable w = make_variable(graph, floats({1, 2}), {}, "weight");
  EXPECT_TRUE(refuses({"no variable has a gradient", "weight"}, [&] { adam.minimize(fixed); }));
  EXPECT_TRUE(refuses({"int32"}, [&] { adam.minimize(constant(graph, 1)); }));
  EXPECT_TRUE(refuses({"[2]", "[3]"}, [&] { adam.apply_gradients({{zeros(graph, {3}), w}}); }));
  EXPECT_TRUE(refuses({"weight", "float64"},
                      [&] { adam.apply_gradients({{constant(graph, doubles({1, 2})), w}}); }));
  EXPECT_TRUE(refuses({"beta2"}, [] { const Adam bad(0.1, {.beta2 = 1}); }));
  EXPECT_TRUE(refuses({"positive"}, [] { const Adagrad bad(0.1, {.initial_accumulator = 0}); }));
}

// The variables after three steps on one batch of 32, divided among the replicas if there are any.
Numbers trained(int replicas, const std::function<Operation(const Value& loss)>& minimize) {
  const Graph graph;
  const Computation model = [&](const Values& in) {
    const Variable table = get_variable(graph, "table", {6, 5}, random_normal_initializer(0, 1, 1),
                                        {.dtype = DType::kFloat64});
    const Value hidden =
        dense(in[0] + gather(table, in[1]), 7,
              {.activation = tanh, .kernel_initializer = he_normal_initializer(2)});
    const Value logits = dense(hidden, 6, {.kernel_initializer = he_normal_initializer(3)});
    return minimize(reduce_mean(sparse_softmax_cross_entropy(5 - in[1], logits)));
  };
  const Values batch{constant(graph, noise({32, 5}, 1)),
                     floor_mod(range(constant(graph, 0), 32), 6)};
  const Results step =
      replicas == 0 ? model(batch) : shard(graph, model, batch, {.shards = replicas});
  Session session = started(graph);
  for (int i = 0; i < 3; ++i) session.run(step);
  return numbers(session.run(variables(graph)));
}

TEST(CrossShardTest, EightReplicasMatchOneLargeBatch) {
  for (const Rule& rule : rules()) {
    const auto minimize = [&](const Value& loss) {
      const auto inner = rule.make();
      return CrossShardOptimizer(*inner).minimize(loss, {.global_step = global_step(loss.graph())});
    };
    // Only the order of sums of 32 terms differs.
    EXPECT_TRUE(near(trained(8, minimize), trained(0, minimize), 1e-12)) << rule.name;
  }
}

// Replica i has the gradient i + 1, and the learning rate is 1.
double moved_by(const CrossShardOptions& options,
                const std::function<Operation(Optimizer&, const Value& loss)>& train) {
  const Graph graph;
  const Variable w = make_variable(graph, 0.0);
  const Computation model = [&](const Values&) {
    GradientDescent descent(1.0);
    CrossShardOptimizer optimizer(descent, options);
    return train(optimizer, w * cast(replica_id(graph) + 1, DType::kFloat32));
  };
  Session session = started(graph);
  session.run(shard(graph, model, {}, {.shards = 8}));
  return -session.eval(w).item<float>();
}

TEST(CrossShardTest, AveragesOrSumsWithinGroups) {
  const auto minimize = [](Optimizer& optimizer, const Value& loss) {
    return optimizer.minimize(loss);
  };
  const auto only_apply = [](Optimizer& optimizer, const Value& loss) {
    const std::vector<Variable> all = variables(loss.graph());
    return optimizer.apply_gradients({{gradients(loss, all)[0], all[0]}});
  };
  EXPECT_EQ(moved_by({}, minimize), 4.5);
  EXPECT_EQ(moved_by({.reduction = Reduction::kSum}, minimize), 36);
  EXPECT_EQ(moved_by({.groups = {{0, 2, 4, 6}, {1, 3, 5, 7}}}, minimize), 4);
  EXPECT_EQ(moved_by({}, only_apply), 36);
}

TEST(CrossShardTest, ClippingSeesEachReplicasOwnGradient) {
  const auto clipped = [](Optimizer& optimizer, const Value& loss) {
    std::vector<GradientAndVariable> pairs = optimizer.compute_gradients(loss);
    pairs[0].gradient = minimum(pairs[0].gradient.values, 0.5);
    return optimizer.apply_gradients(pairs);
  };
  // One large batch would have clipped its gradient of 4.5 to 0.5.
  EXPECT_EQ(moved_by({}, clipped), (1 + 2 + 3) / 8.0 + 5 * 0.5);
}

}  // namespace
}  // namespace shardloop
