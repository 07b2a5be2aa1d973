#include <algorithm>

#include "ops/cases.h"

namespace shardloop::trial {
namespace {

Array fitted(const Array& x, const Dims& dims) {
  return generate(dims, [&](const Dims& i) {
    return x.size() > 0 && std::ranges::equal(i, x.dims, std::less()) ? x[i] : 0;
  });
}

Array write(const Call& c) {
  Dims dims = replaced(c[2].dims, 0, c[0].dims[0]);
  for (int axis = 1; c[0].size() > 0 && axis < c[0].rank(); ++axis) {
    dims[axis] = std::max(dims[axis], c[0].dims[axis]);
  }
  Array result = fitted(c[0], dims);
  const Array rows = fitted(c[2], replaced(dims, 0, c[2].dims[0]));
  for_each_index(rows.dims,
                 [&](const Dims& i) { result[replaced(i, 0, c[1].ints()[i[0]])] = rows[i]; });
  return result;
}

}  // namespace

void add_tensor_array_cases(Subjects& t) {
  t.op("ArrayBlank", [](const Call& c) { return Array({c[0].integer(), 0}).as(DType::kInt64); })
      .data_dependent()
      .rank_from_sizes()
      .at_edge({scalar(3)}, {{"dtype", DType::kInt64}})
      .refuses("cannot be -1", {scalar(-1)}, {{"dtype", DType::kInt64}});
  t.op("ArrayFit", [](const Call& c) { return fitted(c[0], c[1].ints()); })
      .on({any({2, 3}), list({3, 2})})
      .on({any({0}), list({2, 2})})
      .on({any({2, 1, 3}), list({2, 0})})
      .refuses("cannot be given shape", {any({2}), list({2, 1})});
  t.op("ArrayWrite", write)
      .on({any({3, 2}), list({2, 0}), any({2, 2})})
      .on({any({3, 0}), list({1}), any({1, 2, 2})})
      .on({any({2, 1, 3}), list({1}), any({1, 2, 2})})
      .refuses("not in [0, 3)", {any({3}), list({3}), any({1})})
      .refuses("cannot join", {any({3, 2}), list({0}), any({1})});
}

}  // namespace shardloop::trial
