#include "checks.h"

namespace shardloop {
namespace {

using metrics::Metric;

class MetricsTest : public testing::Test {
 protected:
  // The values after one update. Ratios of small counts round a few times in float32, and the area
  // under a curve has a prior of 1e-6 in each of its rates.
  testing::AssertionResult give(const std::vector<Metric>& all, const Numbers& wanted) const {
    Session session = started(graph);
    Values values;
    for (const Metric& metric : all) {
      session.run(metric.update);
      values.push_back(metric.value);
    }
    return near(numbers(session.run(values)), wanted, 3e-6);
  }
  Value list(const std::vector<float>& values) const { return constant(graph, floats(values)); }

  Graph graph;
  Value truth = constant(graph, {1, 0, 1, 1, 0});
  Value scores = list({0.9, 0.6, 0.4, 0.7, 0.1});
};

TEST_F(MetricsTest, AccumulateOverBatchesUntilInitialisedAgain) {
  const Value x = placeholder(graph, DType::kInt32, {kUnknown});
  const Metric mean = metrics::mean(x);
  Session session = started(graph);
  EXPECT_EQ(session.eval(mean.value).item<float>(), 0);
  EXPECT_EQ(session.eval(mean.update, {{x, ints({1, 3})}}).item<float>(), 2);
  EXPECT_EQ(session.eval(mean.update, {{x, ints({8})}}).item<float>(), 4);
  EXPECT_EQ(numbers(session.run({mean.value, mean.value})), (Numbers{4, 4}));
  session.run(variables_initializer(graph, metrics::kMetricVariables));
  EXPECT_EQ(session.eval(mean.value).item<float>(), 0);
}

TEST_F(MetricsTest, NameTheirLocalVariablesAsTensorFlowDoes) {
  metrics::mean(truth);
  metrics::mean(truth);
  metrics::precision(truth, truth);
  metrics::count(metrics::Outcome::kTrueNegative, truth, truth, {}, {}, "n");
  metrics::recall(truth, scores, {}, Numbers{0.5});
  EXPECT_TRUE(variables(graph).empty());
  EXPECT_EQ(names_of(variables(graph, kLocalVariables)),
            (Texts{"mean/total", "mean/count", "mean_1/total", "mean_1/count",
                   "precision/true_positives/count", "precision/false_positives/count", "n/count",
                   "recall_at_thresholds/true_positives", "recall_at_thresholds/false_negatives"}));
}

TEST_F(MetricsTest, Means) {
  const Value y = list({1, 2, 4});
  const Value p = list({1, 5, 3});
  const Value w = list({2, 1, 1});
  EXPECT_TRUE(give({metrics::mean(y, w), metrics::mean_tensor(y, list({2, 0, 1})),
                    metrics::percentage_below(y, 2, w),
                    metrics::accuracy(expand_dims(y, 1), cast(p, DType::kInt64), expand_dims(w, 1)),
                    metrics::mean_absolute_error(y, p), metrics::mean_squared_error(y, p, w),
                    metrics::root_mean_squared_error(y, p, 5),
                    metrics::mean_relative_error(y, p, list({1, 2, 0})),
                    metrics::mean_cosine_distance(list({0.6, 0.8}), list({1, 0}), 0),
                    metrics::mean(stack({y, p}, 1), w)},
                   {2, 1, 0, 4, 0.5, 0.5, 4.0 / 3, 2.5, std::sqrt(10.0 / 3), 0.5, 0.4, 18.0 / 8}));
}

TEST_F(MetricsTest, CountsAndTheirRatios) {
  using enum metrics::Outcome;
  const Value guess = scores > 0.5;
  const Value w = list({1, 10, 100, 1000, 10000});
  std::vector<Metric> all;
  for (const auto outcome : {kTruePositive, kFalseNegative, kTrueNegative, kFalsePositive}) {
    all.push_back(metrics::count(outcome, truth, guess, w));
  }
  const Numbers levels{0.65, 0, 0.9};
  all.insert(all.end(), {metrics::precision(truth, guess), metrics::recall(truth, guess, w),
                         metrics::count(kTruePositive, truth, scores, {}, levels),
                         metrics::precision(truth, scores, {}, levels)});
  EXPECT_TRUE(give(all, {1001, 100, 10000, 10, 2.0 / 3, 1001.0 / 1101, 2, 3, 0, 1, 0.6, 0}));
}

TEST_F(MetricsTest, Curves) {
  using enum metrics::Summation;
  const auto area = [&](const metrics::AucOptions& options) {
    return metrics::auc(truth, scores, {}, options);
  };
  const metrics::Curve pr = metrics::Curve::kPrecisionRecall;
  // Five of the six pairs of a positive and a negative are in order. One threshold leaves the point
  // (1/2, 2/3). Precision is 1 for the first two positives, and then (2 + t) / (3 + t).
  EXPECT_TRUE(
      give({area({}), area({.points = 3}), area({.summation = kLower, .thresholds = Numbers{0.5}}),
            area({.summation = kUpper, .points = 3}), area({.curve = pr}),
            area({.curve = pr, .summation = kInterpolated}),
            metrics::sensitivity_at_specificity(truth, scores, 1),
            metrics::specificity_at_sensitivity(truth, scores, 1)},
           {5.0 / 6, 7.0 / 12, 1.0 / 3, 5.0 / 6, (2 + (2.0 / 3 + 0.75) / 2) / 3,
            (3 - std::log(4.0 / 3)) / 3, 2.0 / 3, 0.5}));
}

TEST_F(MetricsTest, SeveralClasses) {
  const Value y = constant(graph, {0, 0, 1, 2});
  const Value p = constant(graph, {0, 1, 1, 0});
  const Value z = reshape(list({3, 1, 2, 0, 5, 5, 5, 5}), {2, 4});
  const Value sets = reshape(constant(graph, {2, 2, 1, 1, 9, 2}), {2, 3});
  EXPECT_TRUE(give({metrics::mean_per_class_accuracy(y, p, 4), metrics::mean_iou(y, p, 4),
                    metrics::mean_iou(y, p, 4, list({2, 0, 1, 0})),
                    metrics::recall_at_k({2, 2}, z, 2, list({3, 1})),
                    metrics::recall_at_k(sets, z, 2), metrics::precision_at_k(sets, z, 3)},
                   {1.5 / 4, (1.0 / 3 + 0.5) / 3, 1, 0.75, 2.0 / 5, 4.0 / 6}));
}

TEST_F(MetricsTest, BadInputIsRefusedAndCountsNothing) {
  EXPECT_TRUE(refuses({"[5]", "[2]"}, [&] { metrics::accuracy(truth, list({1, 2})); }));
  EXPECT_TRUE(refuses({"weights"}, [&] { metrics::mean(truth, list({1, 2})); }));
  EXPECT_TRUE(refuses({"thresholds"}, [&] { metrics::auc(truth, scores, {}, {.points = 1}); }));
  EXPECT_TRUE(refuses({"top 6"}, [&] { metrics::recall_at_k(1, scores, 6); }));
  const Metric area = metrics::auc(truth, scores * 2);
  const Metric overlap = metrics::mean_iou(truth, truth - 1, 2);
  Session session = started(graph);
  EXPECT_TRUE(refuses({"[0, 1]"}, [&] { session.run(area.update); }));
  EXPECT_TRUE(refuses({"predictions", "[0, 2)"}, [&] { session.run(overlap.update); }));
  EXPECT_EQ(numbers(session.run(variables(graph, kLocalVariables))), Numbers(4 * 200 + 4, 0));
}

}  // namespace
}  // namespace shardloop
