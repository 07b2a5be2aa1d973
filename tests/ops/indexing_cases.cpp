#include <cmath>

#include "ops/cases.h"

namespace shardloop::trial {
namespace {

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

Array gather(const Call& c) {
  return gathered(c[0], c[1], c[0].axis(c[2].integer()), c[1].axis(c.integer("batch_dims")));
}

Arrays top_k(const Call& c) {
  const int last = c[0].rank() - 1;
  const Array all = sorting_positions(c[0], last, true);
  const Array first =
      generate(replaced(all.dims, last, c[1].integer()), [&](const Dims& i) { return all[i]; });
  return {take_along(c[0], first, last), first.as(DType::kInt32)};
}

Array in_top_k(const Call& c) {
  const auto inside = [&](const Dims& i) {
    const std::int64_t target = c[1].ints()[i[0]];
    if (target < 0 || target >= c[0].dims[1]) return false;
    int better = 0;
    for (std::int64_t j = 0; j < c[0].dims[1]; ++j) {
      if (!std::isfinite(c[0][{i[0], j}])) return false;
      if (c[0][{i[0], j}] > c[0][{i[0], target}]) ++better;
    }
    return better < c[2].integer();
  };
  return generate(c[1].dims, inside).as(DType::kBool);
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
      .on({any({2, 4, 3}), given({2, 3}, {3, 0, 3, 1, 2, 2}), scalar(1)}, {{"batch_dims", 1}})
      .on({any({2, 3, 4}), given({2, 2}, {3, 0, 1, 1}), scalar(2)}, {{"batch_dims", -1}})
      .on({any({2, 3}), list({2, 0}), scalar(1)}, {{"batch_dims", 1}})
      .refuses("batch axes", {any({2, 3}), list({0, 0, 0}), scalar(1)}, {{"batch_dims", 1}})
      .refuses("batch axes", {any({2, 3}), list({0, 0}), scalar(0)}, {{"batch_dims", 1}})
      .refuses("indices", {any({2, 3}), list({3, 0}), scalar(1)}, {{"batch_dims", 1}})
      .refuses("indices", {any({3, 2}), list({0, 3}), scalar(0)})
      .refuses("indices", {any({3, 2}), list({-1}), scalar(1)})
      .refuses("indices", {any({0}), list({0}), scalar(0)})
      .refuses("out of range", {any({3}), list({0}), scalar(1)});
  t.op("ResourceGather", [](const Call& c) { return gathered(c[0], c[1], 0); })
      .on({any({4, 3}), given({2, 2}, {3, 0, 3, 1})})
      .on({any({4}), scalar(1)})
      .on({any({4, 3}), list({})})
      .refuses("indices", {any({4, 3}), list({4})});
  t.op("OneHot", one_hot)
      .without_gradient()
      .on({list({0, 18, -1, 19}), scalar(19), any({}), any({})})
      .on({given({2, 2}, {1, 0, 2, 1}), scalar(3), any({}), any({})}, {{"axis", 1}})
      .on({scalar(1), scalar(3), any({}), any({})}, {{"axis", 0}})
      .on({list({1}), scalar(0), any({}), any({})})
      .refuses("cannot be -2", {list({1}), scalar(-2), any({}), any({})})
      .refuses("must have rank 0", {list({1}), scalar(2), any({2}), any({})});
  t.op("TopKV2", top_k)
      .on({any({2, kOdd}), scalar(5)})
      .on({any({2, 1, 7}), scalar(7)}, {{"sorted", false}})
      .on({any({3}), scalar(0)})
      .on({any({0, 3}), scalar(2)})
      .at_edge({list({1, 3, 1, 3, 2, 3}), scalar(5)})
      .at_edge({list({1, kNan, kInf, -kInf, kNan, 0}), scalar(4)})
      .refuses("fewer than 4", {any({3}), scalar(4)})
      .refuses("cannot be -1", {any({3}), scalar(-1)});
  t.op("InTopKV2", in_top_k)
      .on({any({6, 5}), list({0, 1, 2, 4, 5, -1}), scalar(3)})
      .on({given({3, 3}, {1, 1, 1, 2, 1, kNan, 1, 2, 2}), list({2, 0, 0}), scalar(1)})
      .on({any({0, 2}), list({}), scalar(1)})
      .refuses("one target for each row", {any({2, 2}), list({0}), scalar(1)});
  t.op("Where", where)
      .data_dependent()
      .on({any({3, 2, 4})})
      .on({list({0, 0})})
      .on({scalar(1)})
      .on({any({2, 0})});
}

}  // namespace shardloop::trial
