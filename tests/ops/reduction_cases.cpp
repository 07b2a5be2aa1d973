#include <algorithm>
#include <cmath>

#include "ops/cases.h"

namespace shardloop::trial {
namespace {

using enum Accuracy;

Array reduced(const Call& c, double start, double (*combine)(double, double)) {
  Array result = fold(c[0], c[1].ints(), start, combine);
  if (c.attr<bool>("keep_dims")) return result;
  for (const std::int64_t axis : c[1].ints()) result.dims[c[0].axis(axis)] = -1;
  std::erase(result.dims, -1);
  return result;
}

Reference folding(double start, double (*combine)(double, double)) {
  return [=](const Call& c) { return reduced(c, start, combine); };
}

Array mean(const Call& c) {
  Array result = reduced(c, 0, plus);
  for (double& value : result.values) {
    if (c[0].size() > 0 || is_floating(c.dtype)) value /= 1.0 * c[0].size() / result.size();
  }
  return result;
}

Subject& reduction(Subjects& t, std::string_view type, const Reference& reference,
                   Accuracy accuracy) {
  Subject& subject = t.op(type, reference, accuracy);
  subject.on({any({3, 7}), scalar(-1)})
      .on({any({2, kOdd}), list({0})}, {{"keep_dims", true}})
      .on({any({2, 3, 4}), list({2, 0})})
      .on({any({2, 3, 1, 2}), list({1, -2})}, {{"keep_dims", true}})
      .on({any({3, 2}), list({0, 1})})
      .on({any({3}), list({})})
      .on({any({}), list({})})
      .on({any({0, 3}), scalar(1)})
      .at_edge({any({0, 3}), scalar(0)})
      .refuses("out of range", {any({2, 3}), scalar(2)})
      .refuses("twice", {any({2, 3}), list({1, -1})})
      .refuses("rank at most 1", {any({2, 3}), given({1, 1}, {0})});
  if (!subject.def.inputs[0].types.contains(DType::kFloat32)) return subject;
  for (const double axis : {0, 1}) {
    subject.at_edge({given({3, 3}, {kNan, 1, 2, 3, kInf, -kInf, 4, 5, 6}), scalar(axis)});
  }
  return subject;
}

void position(Subjects& t, std::string_view type, double sign) {
  const auto reference = [sign](const Call& c) {
    const int axis = c[0].axis(c[1].integer());
    return generate(erased(c[0].dims, axis),
                    [&](const Dims& index) {
                      const auto at = [&](int i) { return sign * c[0][inserted(index, axis, i)]; };
                      int best = 0;
                      for (int i = 1; i < c[0].dims[axis]; ++i) {
                        if (at(i) > at(best) || (std::isnan(at(best)) && !std::isnan(at(i)))) {
                          best = i;
                        }
                      }
                      return best;
                    })
        .as(c.attr<DType>("output_type"));
  };
  t.op(type, reference)
      .on({any({3, kOdd}), scalar(-1)})
      .on({any({2, 5, 19}), scalar(1)}, {{"output_type", DType::kInt32}})
      .on({list({1, 3, 3, 1}), scalar(0)})
      .on({any({0, 2}), scalar(1)})
      .on({given({2, 3}, {kNan, 1, 2, kInf, kNan, -kInf}), scalar(1)})
      .refuses("is empty", {any({0, 2}), scalar(0)})
      .refuses("out of range", {any({2}), scalar(1)})
      .refuses("rank at least 1", {any({}), scalar(0)});
}

void scan(Subjects& t, std::string_view type, double start, double (*combine)(double, double)) {
  const auto reference = [=](const Call& c) {
    const int axis = c[0].axis(c[1].integer());
    return generate(c[0].dims, [&](const Dims& index) {
      double total = start;
      for (std::int64_t i = 0; i < c[0].dims[axis]; ++i) {
        const bool counts = i == index[axis] ? !c.attr<bool>("exclusive")
                                             : (i > index[axis]) == c.attr<bool>("reverse");
        if (counts) total = combine(total, c[0][replaced(index, axis, i)]);
      }
      return total;
    });
  };
  t.op(type, reference, kAbsolute)
      .on({any({2, 7}), scalar(-1)})
      .on({any({3, 19}), scalar(0)}, {{"exclusive", true}})
      .on({any({2, 4, 3}), scalar(1)}, {{"reverse", true}})
      .on({any({5}), scalar(0)}, {{"exclusive", true}, {"reverse", true}})
      .on({any({2, 0}), scalar(1)})
      .at_edge({list({1, kInf, 0, kNan, 2}), scalar(0)}, {{"exclusive", true}})
      .refuses("out of range", {any({}), scalar(0)});
}

Array matmul(const Call& c) {
  const bool ta = c.attr<bool>("transpose_a");
  const bool tb = c.attr<bool>("transpose_b");
  return generate({c[0].dims[ta ? 1 : 0], c[1].dims[tb ? 0 : 1]}, [&](const Dims& i) {
    double sum = 0;
    for (std::int64_t k = 0; k < c[0].dims[ta ? 0 : 1]; ++k) {
      sum += c[0][ta ? Dims{k, i[0]} : Dims{i[0], k}] * c[1][tb ? Dims{i[1], k} : Dims{k, i[1]}];
    }
    return sum;
  });
}

}  // namespace

void add_reduction_cases(Subjects& t) {
  const auto long_rows = [](Subject& subject) {
    subject.on({any({2, 261}), scalar(1)}).on({any({kOdd, 3}), scalar(0)});
  };
  long_rows(reduction(t, "Sum", folding(0, plus), kAbsolute));
  long_rows(reduction(t, "Mean", mean, kAbsolute));
  long_rows(reduction(t, "Max", folding(-kInf, larger), kExact));
  long_rows(reduction(t, "Min", folding(kInf, smaller), kExact));
  reduction(t, "Prod", folding(1, times), kAbsolute)
      .on({given({3, 3}, {0, 2, 3, 0, 0, 2, 1, 2, 3}), scalar(1)});
  scan(t, "Cumsum", 0, plus);
  scan(t, "Cumprod", 1, times);
  reduction(t, "All", folding(1, smaller), kExact);
  reduction(t, "Any", folding(0, larger), kExact);
  position(t, "ArgMax", 1);
  position(t, "ArgMin", -1);
  t.op("MatMul", matmul, kAbsolute)
      .on({any({3, 5}), any({5, 19})})
      .on({any({5, 3}), any({5, 2})}, {{"transpose_a", true}})
      .on({any({1, kOdd}), any({2, kOdd})}, {{"transpose_b", true}})
      .on({any({4, 3}), any({1, 4})}, {{"transpose_a", true}, {"transpose_b", true}})
      .on({any({2, 0}), any({0, 3})})
      .on({any({0, 2}), any({2, 3})})
      .at_edge({given({2, 2}, {kNan, 1, kInf, 2}), given({2, 2}, {0, 1, 2, 3})})
      .refuses("inner sizes differ", {any({2, 3}), any({2, 3})})
      .refuses("must have rank 2", {any({3}), any({3, 1})});
}

}  // namespace shardloop::trial
