#include <cmath>

#include "ops/cases.h"

namespace shardloop::trial {
namespace {

using enum Accuracy;

Array log_softmax(const Array& x) {
  const Array peak = fold(x, {-1}, -kInf, larger);
  const Array weights = generate(x.dims, [&](const Dims& i) { return std::exp(x[i] - peak[i]); });
  const Array total = fold(weights, {-1}, 0, plus);
  return generate(x.dims, [&](const Dims& i) { return x[i] - peak[i] - std::log(total[i]); });
}

Array softmax(const Call& c) {
  Array result = log_softmax(c[0]);
  for (double& value : result.values) value = std::exp(value);
  return result;
}

Arrays cross_entropy(const Array& logits, const Array& labels) {
  const Array logs = log_softmax(logits);
  const int last = logits.rank() - 1;
  Array losses(erased(logits.dims, last));
  for_each_index(logits.dims, [&](const Dims& i) {
    if (labels[i] != 0) losses[erased(i, last)] -= labels[i] * logs[i];
  });
  return {losses,
          generate(logits.dims, [&](const Dims& i) { return std::exp(logs[i]) - labels[i]; })};
}

Arrays sparse_cross_entropy(const Call& c) {
  return cross_entropy(c[0], generate(c[0].dims, [&](const Dims& i) {
                         return c[1][erased(i, c[1].rank())] == 1.0 * i.back();
                       }));
}

Array bias_add(const Call& c) {
  const bool first = c.attr<std::string>("data_format") == "NCHW";
  return generate(c[0].dims,
                  [&](const Dims& i) { return c[0][i] + c[1][{first ? i[1] : i.back()}]; });
}

Array response_norm(const Call& c) {
  return generate(c[0].dims, [&](const Dims& i) {
    double sum = 0;
    for (std::int64_t j = 0; j < c[0].dims[3]; ++j) {
      if (std::abs(j - i[3]) <= c.integer("depth_radius"))
        sum += std::pow(c[0][replaced(i, 3, j)], 2);
    }
    return c[0][i] /
           std::pow(c.attr<double>("bias") + c.attr<double>("alpha") * sum, c.attr<double>("beta"));
  });
}

Array l2_loss(const Call& c) {
  Array result;
  for (const double value : c[0].values) result.values[0] += value * value / 2;
  return result;
}

void on_logits(Subject& subject) {
  subject.on({any({3, kOdd})})
      .on({any({2, 3, 10})})
      .on({any({1})})
      .on({any({0, 3})})
      .on({any({3, 0})})
      .at_edge({given({3, 3}, {1000, 1001, 999, -kInf, 0, 1, kNan, 0, 1})})
      .refuses("rank at least 1", {any({})});
}

}  // namespace

void add_nn_cases(Subjects& t) {
  t.op("BiasAdd", bias_add)
      .on({any({3, 19}), any({19})})
      .on({any({2, 3, 1}), any({1})})
      .on({any({0, 2}), any({2})})
      .on({any({2, 3, 2, 4}), any({3})}, {{"data_format", "NCHW"}})
      .on({any({2, 3}), any({3})}, {{"data_format", "NCHW"}})
      .refuses("NHWC or NCHW", {any({2, 3}), any({3})}, {{"data_format", "CHWN"}})
      .refuses("does not fit", {any({2, 3}), any({1})})
      .refuses("must have rank 1", {any({2, 3}), any({1, 3})});
  on_logits(t.op("Softmax", softmax, kAbsolute));
  on_logits(t.op("LogSoftmax", [](const Call& c) { return log_softmax(c[0]); }, kAbsolute));
  t.op(
       "SoftmaxCrossEntropyWithLogits", [](const Call& c) { return cross_entropy(c[0], c[1]); },
       kAbsolute)
      .on({any({2, 3}), given({2, 3}, {0.25, 0.5, 0.25, 0, 1, 0})})
      .on({any({2}), list({0.75, 0.25})})
      .on({any({0, 3}), any({0, 3})})
      .at_edge({any({3, kOdd}), between({3, kOdd}, 0, 0.03)})
      .at_edge({given({2, 2}, {1000, -1000, kNan, 0}), given({2, 2}, {0, 1, 0, 1})})
      .refuses("must be equal", {any({2, 3}), any({2, 2})});
  t.op("SparseSoftmaxCrossEntropyWithLogits", sparse_cross_entropy, kAbsolute)
      .on({any({3, kOdd}), list({0, 66, 7})})
      .on({any({2, 1, 3}), given({2, 1}, {2, 0})})
      .on({any({3}), scalar(1)})
      .on({any({0, 3}), list({})})
      .at_edge({given({3, 2}, {1000, -1000, -kInf, 0, kNan, 0}), list({1, 1, 1})})
      .refuses("labels", {any({2, 3}), list({0, 3})})
      .refuses("labels", {any({2, 3}), list({0, -1})})
      .refuses("one label for each row", {any({2, 3}), list({0})});
  t.op("LRN", response_norm, kAbsolute)
      .on({any({1, 2, 2, 7})},
          {{"depth_radius", 2}, {"bias", 2.0}, {"alpha", 0.125}, {"beta", 0.75}})
      .on({any({2, 1, 1, 3})})
      .on({any({0, 1, 1, 3})}, {{"depth_radius", 0}})
      .refuses("must have rank 4", {any({2, 3})})
      .refuses("depth_radius", {any({1, 1, 1, 3})}, {{"depth_radius", -1}});
  t.op("L2Loss", l2_loss, kAbsolute).on({any({3, 19})}).on({any({})}).on({any({0})});
}

}  // namespace shardloop::trial
