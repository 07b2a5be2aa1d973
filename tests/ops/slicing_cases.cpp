#include <numeric>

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

Arrays uneven_split(const Call& c) {
  const int axis = c[0].axis(c[2].integer());
  Dims sizes = c[1].ints();
  const std::int64_t rest = c[0].dims[axis] - std::reduce(sizes.begin(), sizes.end()) - 1;
  for (std::int64_t& size : sizes) size = size == -1 ? rest : size;
  return cut(c[0], axis, sizes);
}

// The indices that subscript `i` takes from an axis, as Python's slices define them.
Dims subscript(const Call& c, int i, std::int64_t size) {
  const auto has = [&](const char* mask) { return (c.integer(mask) >> i) % 2 == 1; };
  const auto bound = [&](int input) { return c[input].ints()[i] + (c[input][{i}] < 0 ? size : 0); };
  if (has("shrink_axis_mask")) return {bound(1)};
  const std::int64_t step = c[3].ints()[i];
  Dims passed;
  for (std::int64_t n = 0; n < size; ++n) {
    const std::int64_t at = step > 0 ? n : size - 1 - n;
    const bool begun = has("begin_mask") || (step > 0 ? at >= bound(1) : at <= bound(1));
    const bool ended = !has("end_mask") && (step > 0 ? at >= bound(2) : at <= bound(2));
    if (begun && !ended) passed.push_back(at);
  }
  Dims taken;
  for (std::int64_t n = 0; n < std::ssize(passed); n += std::abs(step)) taken.push_back(passed[n]);
  return taken;
}

// Applies the subscripts one at a time.
Array strided_slice(const Call& c, Array x) {
  const auto has = [&](const char* mask, int i) { return (c.integer(mask) >> i) % 2 == 1; };
  int axis = 0;
  for (int i = 0; i < c[1].size(); ++i) {
    if (has("ellipsis_mask", i)) {
      axis = x.rank();
      for (int later = i + 1; later < c[1].size(); ++later) {
        if (!has("new_axis_mask", later)) --axis;
      }
    } else if (has("new_axis_mask", i)) {
      x.dims = inserted(x.dims, axis++, 1);
    } else {
      const Dims taken = subscript(c, i, x.dims[axis]);
      x = generate(replaced(x.dims, axis, std::ssize(taken)),
                   [&](const Dims& at) { return x[replaced(at, axis, taken[at[axis]])]; });
      if (has("shrink_axis_mask", i)) x.dims = erased(x.dims, axis--);
      ++axis;
    }
  }
  return x;
}

Array assign_slice(const Call& c, Array x) {
  Array numbers = x;
  std::iota(numbers.values.begin(), numbers.values.end(), 0);
  const Array places = strided_slice(c, numbers);
  for_each_index(places.dims,
                 [&](const Dims& i) { x.values[static_cast<std::size_t>(places[i])] = c[4][i]; });
  return x;
}

void add_strided_slices(Subjects& t) {
  t.op("StridedSlice", [](const Call& c) { return strided_slice(c, c[0]); })
      // [1:3, -4:100]
      .on({any({4, 5}), list({1, -4}), list({3, 100}), list({1, 1})})
      // [::2, ::-1]
      .on({any({5, 19}), list({0, 0}), list({0, 0}), list({2, -1})},
          {{"begin_mask", 3}, {"end_mask", 3}})
      // [7:-100:-3, 1]
      .on({any({7, 2, 2}), list({7, 1}), list({-100, 2}), list({-3, 1})}, {{"shrink_axis_mask", 2}})
      // [None, -1, ..., None, 1::2]
      .on({any({2, 3, 2, 6}), list({0, -1, 0, 0, 1}), list({0, 0, 0, 0, 0}), list({1, 1, 1, 1, 2})},
          {{"new_axis_mask", 9}, {"shrink_axis_mask", 2}, {"ellipsis_mask", 4}, {"end_mask", 16}})
      // [..., None]
      .on({any({}), list({0, 0}), list({0, 0}), list({1, 1})},
          {{"ellipsis_mask", 1}, {"new_axis_mask", 2}})
      // [3:1, 1:1000000:1000000]
      .on({any({4, 3}), list({3, 1}), list({1, 1e6}), list({1, 1e6})})
      // [::-1]
      .on({any({0, 2}), list({0}), list({0}), list({-1})}, {{"begin_mask", 1}, {"end_mask", 1}})
      // [3:0:-2]
      .on({any({4}), list({3}), list({0}), list({-2})})
      .refuses("out of range", {any({3}), list({3}), list({4}), list({1})},
               {{"shrink_axis_mask", 1}})
      .refuses("cannot be zero", {any({3}), list({0}), list({1}), list({0})})
      .refuses("too many", {any({3}), list({0, 0}), list({1, 1}), list({1, 1})})
      .refuses("one length", {any({3, 3}), list({0, 0}), list({1}), list({1, 1})})
      .refuses("one ellipsis", {any({3}), list({0, 0}), list({0, 0}), list({1, 1})},
               {{"ellipsis_mask", 3}});
  t.op("StridedSliceGrad", [](const Call& c) { return assign_slice(c, Array(c[0].ints())); })
      .on({list({7, 5}), list({6, 1}), list({0, 5}), list({-2, 3}), any({3, 2})})
      .on({list({3, 2}), list({1}), list({2}), list({1}), any({2})}, {{"shrink_axis_mask", 1}})
      .on({list({3}), list({2}), list({1}), list({1}), any({0})})
      .refuses("must be equal", {list({3}), list({0}), list({2}), list({1}), any({3})});
  t.op("ResourceStridedSliceAssign", [](const Call& c) { return assign_slice(c, c[0]); })
      .at_edge({any({7, 5}), list({6, 1}), list({0, 5}), list({-2, 3}), any({3, 2})})
      .at_edge({any({3, 2}), list({-1}), list({0}), list({1}), any({})}, {{"shrink_axis_mask", 1}})
      .at_edge({any({3}), list({2}), list({1}), list({1}), any({0})})
      .refuses("broadcast", {any({3}), list({0}), list({2}), list({1}), any({3})});
}

}  // namespace

void add_slicing_cases(Subjects& t) {
  add_strided_slices(t);
  t.op("SplitV", uneven_split)
      .on({any({2, 7}), list({2, -1, 0, 1}), scalar(-1)}, {{"num_split", 4}})
      .on({any({3, 2}), list({3}), scalar(0)}, {{"num_split", 1}})
      .refuses("do not fit", {any({5}), list({2, 2}), scalar(0)}, {{"num_split", 2}})
      .refuses("do not fit", {any({5}), list({6, -1}), scalar(0)}, {{"num_split", 2}})
      .refuses("only one size", {any({5}), list({-1, -1}), scalar(0)}, {{"num_split", 2}})
      .refuses("must hold 3", {any({5}), list({2, 3}), scalar(0)}, {{"num_split", 3}});
  t.op("PadV2", pad)
      .on({any({2, 3}), given({2, 2}, {1, 0, 2, 3}), any({})})
      .on({any({0}), given({1, 2}, {1, 1}), any({})})
      .refuses("must have rank 0", {any({2}), given({1, 2}, {1, 0}), any({1})});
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
