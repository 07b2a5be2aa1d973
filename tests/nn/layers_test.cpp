// Initialisers and layers.

#include <numbers>

#include "checks.h"

namespace shardloop {
namespace {

Tensor drawn(const Initializer& initializer, const Shape& shape, DType dtype = DType::kFloat32,
             std::int64_t seed = 1) {
  const Graph graph;
  graph.set_seed(seed);
  const Variable variable = get_variable(graph, "w", shape, initializer, {.dtype = dtype});
  return started(graph).eval(variable);
}

TEST(InitializersTest, HaveTheirMeansDeviationsAndBounds) {
  struct Case {
    Initializer initializer;
    double mean;
    double deviation;
    double reach;  // From the mean, in deviations; 0 if unbounded.
  };
  // A standard normal that is cut off at ±2 has variance 1 − 4φ(2) / erf(√2).
  const double cut = std::sqrt(1 - 4 * std::exp(-2) / std::sqrt(2 * std::numbers::pi) /
                                       std::erf(std::numbers::sqrt2));
  const double flat = std::numbers::sqrt3;
  const Shape shape{2, 5, 40, 100};  // Its fans are 400 and 1,000.
  const std::vector<Case> cases{
      {random_uniform_initializer(1, 4), 2.5, 3 / std::sqrt(12), flat},
      {random_normal_initializer(-1, 0.5), -1, 0.5, 0},
      {truncated_normal_initializer(3, 0.1), 3, 0.1 * cut, 2 / cut},
      {glorot_uniform_initializer(), 0, std::sqrt(2.0 / 1400), flat},
      {he_normal_initializer(), 0, std::sqrt(2.0 / 400), 2 / cut},
      {variance_scaling_initializer(3, Fan::kOut, Distribution::kNormal), 0, std::sqrt(0.003), 0},
  };
  for (const Case& wanted : cases) {
    SCOPED_TRACE(&wanted - cases.data());
    double sum = 0;
    double squares = 0;
    double reach = 0;
    for (const double number : numbers(drawn(wanted.initializer, shape))) {
      const double z = (number - wanted.mean) / wanted.deviation;
      sum += z;
      squares += z * z;
      reach = std::max(reach, std::abs(z));
    }
    // Four standard errors, for 40,000 numbers.
    EXPECT_NEAR(sum / 40'000, 0, 4.0 / 200);
    EXPECT_NEAR(squares / 40'000, 1, 4 * std::numbers::sqrt2 / 200);
    if (wanted.reach == 0) {
      EXPECT_GT(reach, 3.5);
    } else {
      // The extreme falls short by under 0.2%, and float32 rounds it by far less.
      EXPECT_NEAR(reach / wanted.reach, 0.999, 0.00101);
    }
  }
}

TEST(InitializersTest, FollowTheSeeds) {
  const Initializer plain = glorot_uniform_initializer();
  const Numbers first = numbers(drawn(plain, {4}));
  EXPECT_EQ(numbers(drawn(plain, {4})), first);
  EXPECT_NE(numbers(drawn(plain, {4}, DType::kFloat32, 2)), first);
  const Graph graph;
  const auto make = [&](const char* name, Seed seed) {
    return get_variable(graph, name, {4}, glorot_uniform_initializer(seed));
  };
  const auto found = Fetches{make("a", 5), make("b", 5), make("c", {}), make("d", {})};
  const std::vector<Tensor> values = started(graph).run(found);
  EXPECT_TRUE(identical(values[0], values[1]));
  EXPECT_FALSE(identical(values[2], values[3]));
}

TEST(InitializersTest, ConstantsAndIdentities) {
  EXPECT_EQ(numbers(drawn(zeros_initializer(), {2}, DType::kInt64)), (Numbers{0, 0}));
  EXPECT_EQ(numbers(drawn(constant_initializer(1.5), {2}, DType::kBFloat16)), (Numbers{1.5, 1.5}));
  EXPECT_EQ(numbers(drawn(identity_initializer(2), {2, 3})), (Numbers{2, 0, 0, 0, 2, 0}));
  EXPECT_EQ(numbers(drawn(identity_initializer(), {3, 2})), (Numbers{1, 0, 0, 1, 0, 0}));
}

TEST(InitializersTest, OrthogonalMatricesOfAnyProportions) {
  for (const Shape& shape : {Shape{1, 1}, Shape{30, 30}, Shape{5, 20}, Shape{2, 3, 4, 7}}) {
    const Numbers w = numbers(drawn(orthogonal_initializer(3), shape, DType::kFloat64));
    const std::int64_t columns = shape[-1];
    const std::int64_t rows = shape.elements() / columns;
    const auto at = [&](std::int64_t vector, std::int64_t k) {
      return rows <= columns ? w[vector * columns + k] : w[k * columns + vector];
    };
    Numbers products;
    Numbers wanted;
    for (std::int64_t i = 0; i < std::min(rows, columns); ++i) {
      for (std::int64_t j = 0; j <= i; ++j) {
        double& product = products.emplace_back(0);
        for (std::int64_t k = 0; k < std::max(rows, columns); ++k) product += at(i, k) * at(j, k);
        wanted.push_back(i == j ? 9 : 0);
      }
    }
    // The iteration stops within 1e-13, before the gain is squared.
    EXPECT_TRUE(near(products, wanted, 1e-12)) << to_string(shape);
  }
}

TEST(InitializersTest, RefuseWhatTheyCannotMake) {
  EXPECT_TRUE(refuses({"-1"}, [] { random_normal_initializer(0, -1); }));
  EXPECT_TRUE(refuses({"2", "1"}, [] { random_uniform_initializer(2, 1); }));
  EXPECT_TRUE(refuses({"[3]"}, [] { drawn(orthogonal_initializer(), {3}); }));
  EXPECT_TRUE(refuses({"[3]"}, [] { drawn(identity_initializer(), {3}); }));
  EXPECT_TRUE(refuses({"int32"}, [] { drawn(glorot_uniform_initializer(), {3}, DType::kInt32); }));
}

TEST(DenseTest, WorksAlongTheLastAxis) {
  const Graph graph;
  const Value x = placeholder(graph, DType::kFloat64, {kUnknown, 2, 3});
  const Value y =
      dense(x, 4, {.activation = relu, .bias_initializer = random_normal_initializer(0, 1, 1)});
  EXPECT_EQ(y.shape(), (Shape{kUnknown, 2, 4}));
  Session session = started(graph);
  const Tensor fed = noise({5, 2, 3}, 1);
  const Numbers in = numbers(fed);
  const Numbers weights = numbers(session.run(variables(graph)));
  Numbers wanted;
  for (int row = 0; row < 10; ++row) {
    for (int unit = 0; unit < 4; ++unit) {
      double sum = weights[12 + unit];
      for (int k = 0; k < 3; ++k) sum += in[row * 3 + k] * weights[k * 4 + unit];
      wanted.push_back(std::max(sum, 0.0));
    }
  }
  // Only the order of four additions differs.
  EXPECT_TRUE(near(numbers(session.eval(y, {{x, fed}})), wanted, 1e-14));
}

TEST(DenseTest, NamesAndSharesItsVariables) {
  const Graph graph;
  const Value x = zeros(graph, {1, 2});
  EXPECT_EQ(dense(x, 2).name(), "dense/BiasAdd:0");
  dense(x, 2, {.use_bias = false, .trainable = false});
  for (const Reuse reuse : {Reuse::kInherit, Reuse::kExisting}) {
    const VariableScope scope(graph, "s", {.reuse = reuse});
    dense(dense(x, 2, {.use_bias = false}), 2, {.use_bias = false}, "top");
  }
  EXPECT_EQ(names_of(variables(graph)), (Texts{"dense/kernel", "dense/bias", "dense_1/kernel",
                                               "s/dense/kernel", "s/top/kernel"}));
  EXPECT_EQ(variables(graph, kTrainableVariables).size(), 4);
  const VariableScope scope(graph, "s");
  EXPECT_TRUE(refuses({"s/dense/kernel", "already exists"}, [&] { dense(x, 2); }));
}

TEST(DenseTest, RefusesInputsThatItCannotSize) {
  const Graph graph;
  for (const Shape& shape : {Shape{3}, Shape{3, kUnknown}, Shape::unknown()}) {
    const Value x = placeholder(graph, DType::kFloat32, shape);
    EXPECT_TRUE(refuses({"dense", to_string(shape)}, [&] { dense(x, 2); }));
  }
}

}  // namespace
}  // namespace shardloop
