#include "ops/cases.h"

namespace shardloop::trial {
namespace {

Array slice(const Call& c) {
  const Dims begin = c[1].ints();
  Dims dims = c[2].ints();
  for (int axis = 0; axis < c[0].rank(); ++axis) {
    if (dims[axis] == -1) dims[axis] = c[0].dims[axis] - begin[axis];
  }
  return generate(dims, [&](Dims index) {
    for (int axis = 0; axis < c[0].rank(); ++axis) index[axis] += begin[axis];
    return c[0][index];
  });
}

Array pad(const Call& c) {
  const Dims amounts = c[1].ints();
  Dims dims = c[0].dims;
  for (std::size_t i = 0; i < amounts.size(); ++i) dims[i / 2] += amounts[i];
  Array result(dims, c.inputs.size() > 2 ? c[2].values[0] : 0);
  for_each_index(c[0].dims, [&](const Dims& from) {
    Dims to = from;
    for (std::size_t axis = 0; axis < to.size(); ++axis) to[axis] += amounts[2 * axis];
    result[to] = c[0][from];
  });
  return result;
}

Array concat(const Call& c) {
  const int axis = c[0].axis(c.inputs.back().integer());
  Dims dims = c[0].dims;
  for (int i = 1; i + 1 < std::ssize(c.inputs); ++i) dims[axis] += c[i].dims[axis];
  return generate(dims, [&](Dims index) {
    int i = 0;
    while (index[axis] >= c[i].dims[axis]) index[axis] -= c[i++].dims[axis];
    return c[i][index];
  });
}

Array pack(const Call& c) {
  const int axis = c[0].axis(c.integer("axis")) + (c.integer("axis") < 0 ? 1 : 0);
  return generate(inserted(c[0].dims, axis, std::ssize(c.inputs)),
                  [&](const Dims& i) { return c.inputs[i[axis]][erased(i, axis)]; });
}

Arrays cut(const Array& x, int axis, const Dims& sizes) {
  Arrays parts;
  std::int64_t start = 0;
  for (const std::int64_t size : sizes) {
    parts.push_back(generate(replaced(x.dims, axis, size),
                             [&](const Dims& i) { return x[replaced(i, axis, start + i[axis])]; }));
    start += size;
  }
  return parts;
}

Arrays unpack(const Call& c) {
  const int axis = c[0].axis(c.integer("axis"));
  Arrays parts = cut(c[0], axis, Dims(c[0].dims[axis], 1));
  for (Array& each : parts) each.dims = erased(each.dims, axis);
  return parts;
}

Arrays split(const Call& c) {
  const int axis = c[1].axis(c[0].integer());
  return cut(c[1], axis, Dims(c.integer("num_split"), c[1].dims[axis] / c.integer("num_split")));
}

}  // namespace

void add_slicing_cases(Subjects& t) {
  t.op("Slice", slice)
      .on({any({4, 5, 3}), list({1, 2, 0}), list({2, -1, 2})})
      .on({any({3, kOdd}), list({1, 0}), list({2, -1})})
      .on({any({3}), list({3}), list({0})})
      .on({any({}), list({}), list({})})
      .refuses("does not fit", {any({3}), list({2}), list({2})})
      .refuses("does not fit", {any({3}), list({-1}), list({1})})
      .refuses("entries", {any({3, 2}), list({0}), list({1})});
  t.op("Pad", pad)
      .on({any({2, 3}), given({2, 2}, {1, 0, 2, 3})})
      .on({any({0, 2}), given({2, 2}, {1, 1, 0, 0})})
      .on({any({}), given({0, 2}, {})})
      .refuses("negative", {any({2}), given({1, 2}, {-1, 0})})
      .refuses("must have shape", {any({2, 2}), given({1, 2}, {1, 0})});
  t.op("ConcatV2", concat)
      .on({any({2, 3}), any({2, 0}), any({2, 19}), scalar(-1)})
      .on({any({1, 2, 3}), any({2, 2, 3}), scalar(0)})
      .on({any({0, 1}), any({0, 2}), scalar(1)})
      .on({any({3}), scalar(0)})
      .refuses("does not match", {any({2, 3}), any({3, 3}), scalar(1)})
      .refuses("out of range", {any({2}), any({2}), scalar(1)})
      .refuses("rank at least 1", {any({}), any({}), scalar(0)});
  t.op("Pack", pack)
      .on({any({2, 3}), any({2, 3})}, {{"axis", -1}})
      .on({any({}), any({}), any({})})
      .on({any({2, 0})}, {{"axis", 1}})
      .refuses("must be equal", {any({2}), any({3})})
      .refuses("out of range", {any({2})}, {{"axis", 2}});
  t.op("Unpack", unpack)
      .on({any({2, 3, 2})}, {{"num", 3}, {"axis", -2}})
      .on({any({2})}, {{"num", 2}})
      .on({any({2, 0})}, {{"num", 2}})
      .on({any({0, 2})}, {{"num", 0}})
      .refuses("does not have size 3", {any({2})}, {{"num", 3}})
      .refuses("the limit", {any({2})}, {{"num", 1 << 30}});
  t.op("Split", split)
      .on({scalar(-1), any({2, 6})}, {{"num_split", 3}})
      .on({scalar(0), any({4, 3})}, {{"num_split", 2}})
      .on({scalar(0), any({0})}, {{"num_split", 2}})
      .refuses("does not divide", {scalar(0), any({5})}, {{"num_split", 2}})
      .refuses("no parts", {scalar(0), any({5})}, {{"num_split", 0}});
}

}  // namespace shardloop::trial
