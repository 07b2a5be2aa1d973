#include "ops/cases.h"

namespace shardloop::trial {
namespace {

using enum Accuracy;

// The first `batch` axes of `x` and `indices` go together.
Array gathered(const Array& x, const Array& indices, int axis, int batch = 0) {
  const int after = axis + indices.rank() - batch;
  const Dims dims =
      joined(joined(part(x.dims, 0, axis), part(indices.dims, batch)), part(x.dims, axis + 1));
  return generate(dims, [&](const Dims& i) {
    const auto row =
        static_cast<std::int64_t>(indices[joined(part(i, 0, batch), part(i, axis, after))]);
    return x[joined(joined(part(i, 0, axis), {row}), part(i, after))];
  });
}

Array gather(const Call& c) { return gathered(c[0], c[1], c[0].axis(c[2].integer())); }

Array unsorted_segment_sum(const Call& c) {
  const int leading = c[1].rank();
  Array result(joined({c[2].integer()}, part(c[0].dims, leading)));
  for_each_index(c[0].dims, [&](const Dims& i) {
    const auto row = static_cast<std::int64_t>(c[1][part(i, 0, leading)]);
    if (row >= 0) result[joined({row}, part(i, leading))] += c[0][i];
  });
  return result;
}

Array one_hot(const Call& c) {
  const int axis = c[0].axis(c.integer("axis")) + (c.integer("axis") < 0 ? 1 : 0);
  return generate(inserted(c[0].dims, axis, c[1].integer()), [&](const Dims& i) {
    return c[c[0][erased(i, axis)] == 1.0 * i[axis] ? 2 : 3].values[0];
  });
}

Array where(const Call& c) {
  Array result({0, c[0].rank()});
  for_each_index(c[0].dims, [&](const Dims& i) {
    if (c[0][i] == 0) return;
    ++result.dims[0];
    result.values.insert(result.values.end(), i.begin(), i.end());
  });
  return result.as(DType::kInt64);
}

}  // namespace

void add_indexing_cases(Subjects& t) {
  t.op("GatherV2", gather)
      .on({any({4, 19}), list({3, 0, 3}), scalar(0)})
      .on({any({2, 4, 3}), given({2, 2}, {1, 1, 0, 3}), scalar(1)})
      .on({any({2, 3, 4}), scalar(2), scalar(-1)})
      .on({any({5}), given({2, 1}, {4, 2}), scalar(-1)})
      .on({any({3, 2}), list({}), scalar(0)})
      .on({any({0, 2}), list({1}), scalar(1)})
      .refuses("indices", {any({3, 2}), list({0, 3}), scalar(0)})
      .refuses("indices", {any({3, 2}), list({-1}), scalar(1)})
      .refuses("indices", {any({0}), list({0}), scalar(0)})
      .refuses("out of range", {any({3}), list({0}), scalar(1)});
  t.op("ResourceGather", [](const Call& c) { return gathered(c[0], c[1], 0); })
      .on({any({4, 3}), given({2, 2}, {3, 0, 3, 1})})
      .on({any({4}), scalar(1)})
      .on({any({4, 3}), list({})})
      .refuses("indices", {any({4, 3}), list({4})});
  t.op("UnsortedSegmentSum", unsorted_segment_sum, kAbsolute)
      .on({any({5, 19}), list({2, 0, -1, 2, 2}), scalar(4)})
      .on({any({2, 2}), given({2, 2}, {1, 0, 1, -7}), scalar(2)})
      .on({any({3}), scalar(1), scalar(2)})
      .on({any({0, 2}), list({}), scalar(2)})
      .on({any({1, 2}), list({-1}), scalar(0)})
      .refuses("segment_ids", {any({2}), list({0, 2}), scalar(2)})
      .refuses("must start with", {any({2}), list({0}), scalar(2)})
      .refuses("cannot be -1", {any({1}), list({0}), scalar(-1)});
  t.op("OneHot", one_hot)
      .without_gradient()
      .on({list({0, 18, -1, 19}), scalar(19), any({}), any({})})
      .on({given({2, 2}, {1, 0, 2, 1}), scalar(3), any({}), any({})}, {{"axis", 1}})
      .on({scalar(1), scalar(3), any({}), any({})}, {{"axis", 0}})
      .on({list({1}), scalar(0), any({}), any({})})
      .refuses("cannot be -2", {list({1}), scalar(-2), any({}), any({})})
      .refuses("must have rank 0", {list({1}), scalar(2), any({2}), any({})});
  t.op("Where", where)
      .data_dependent()
      .on({any({3, 2, 4})})
      .on({list({0, 0})})
      .on({scalar(1)})
      .on({any({2, 0})});
}

}  // namespace shardloop::trial
