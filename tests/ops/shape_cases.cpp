// Ops that make values, pass them on, or change only their shapes.

#include <algorithm>
#include <cmath>

#include "ops/cases.h"

namespace shardloop::trial {
namespace {

using enum Accuracy;

Arrays unchanged(const Call& c) { return c.inputs; }
Arrays nothing(const Call& /*c*/) { return {}; }

Subject& on_any_shape(Subject& subject) {
  return subject.on({any({3, 5})}).on({any({})}).on({any({2, 0})});
}

Array range(const Call& c) {
  const double start = c[0].values[0];
  const double delta = c[2].values[0];
  const auto count = static_cast<std::int64_t>(std::ceil((c[1].values[0] - start) / delta));
  return generate({count}, [&](const Dims& i) { return start + delta * i[0]; });
}

Array lin_space(const Call& c) {
  const double start = c[0].values[0];
  const double step = (c[1].values[0] - start) / std::max(c[2].values[0] - 1, 1.0);
  return generate({c[2].integer()}, [&](const Dims& i) { return start + step * i[0]; });
}

Arrays shapes(const Call& c) {
  Arrays all;
  for (const Array& x : c.inputs) all.push_back(vector_of(x.dims).as(c.attr<DType>("out_type")));
  return all;
}

Array reshape(const Call& c) {
  Dims dims = c[1].ints();
  if (const auto rest = std::ranges::find(dims, -1); rest != dims.end()) {
    *rest = 1;
    *rest = c[0].size() / Shape(dims).elements();
  }
  return {dims, c[0].values};
}

Array expand_dims(const Call& c) {
  const int axis = c[0].axis(c[1].integer()) + (c[1].integer() < 0 ? 1 : 0);
  return {inserted(c[0].dims, axis, 1), c[0].values};
}

Array squeeze(const Call& c) {
  Dims dims = c[0].dims;
  for (const std::int64_t axis : c.attr<Dims>("squeeze_dims")) dims[c[0].axis(axis)] = -1;
  std::erase(dims, c.attr<Dims>("squeeze_dims").empty() ? 1 : -1);
  return {dims, c[0].values};
}

Array transpose(const Call& c) {
  const Dims order = c[1].ints();
  Dims dims;
  for (const std::int64_t axis : order) dims.push_back(c[0].dims[c[0].axis(axis)]);
  return generate(dims, [&](const Dims& index) {
    Dims from(index.size());
    for (std::size_t i = 0; i < index.size(); ++i) from[c[0].axis(order[i])] = index[i];
    return c[0][from];
  });
}

Array invert_permutation(const Call& c) {
  Array result(c[0].dims);
  for (int i = 0; i < c[0].size(); ++i) result[{c[0].ints()[i]}] = i;
  return result;
}

Array broadcast_to(const Call& c) {
  return generate(c[1].ints(), [&](const Dims& i) { return c[0][i]; });
}

Arrays broadcast_gradient_args(const Call& c) {
  const Dims whole = broadcast_dims({Array(c[0].ints()), Array(c[1].ints())});
  Arrays result;
  for (const Array& shape : c.inputs) {
    const Dims dims = joined(Dims(whole.size() - shape.size(), -1), shape.ints());
    Dims axes;
    for (int axis = 0; axis < std::ssize(whole); ++axis) {
      if (dims[axis] != whole[axis]) axes.push_back(axis);
    }
    result.push_back(vector_of(axes));
  }
  return result;
}

void add_sources(Subjects& t) {
  const auto constant = [](const Call& c) {
    const auto& value = c.attr<Tensor>("value");
    return to_array(value).as(value.dtype());
  };
  t.op("Const", constant)
      .on({}, {{"value", Tensor::of<double>({2, 1}, {1.5, kNan})}})
      .on({}, {{"value", Tensor(DType::kString, {2})}})
      .on({}, {{"value", Tensor(DType::kInt32, {0})}})
      .refuses("no value", {}, {{"value", Tensor()}})
      .refuses("needs the attribute 'value'", {});
  t.op("PlaceholderWithDefault", unchanged)
      .on({any({2, 3})}, {{"shape", Shape{2, 3}}})
      .refuses("[2,3]", {any({2, 3})}, {{"shape", Shape{3, kUnknown}}});
  on_any_shape(t.op("Identity", unchanged))
      .refuses("no attribute 'axis'", {any({})}, {{"axis", 0}});
  on_any_shape(t.op("StopGradient", unchanged)).without_gradient();
  on_any_shape(t.op("ZerosLike", [](const Call& c) {
    return Array(c[0].dims);
  })).at_edge({list({kNan, kInf})});
  on_any_shape(t.op("OnesLike", [](const Call& c) { return Array(c[0].dims, 1); }));
  t.op("IdentityN", [](const Call& c) {
     return Arrays{c[0].as(DType::kInt32), c[1], c[2]};
   }).on({any({2}).as(DType::kInt32), any({2, 3}), any({0})});
  t.op("CheckNumerics", unchanged)
      .on({any({kOdd})}, {{"message", "loss"}})
      .on({any({0})}, {{"message", "loss"}})
      .refuses("loss : Tensor had NaN", {list({1, kNan})}, {{"message", "loss"}})
      .refuses("loss : Tensor had Inf", {scalar(-kInf)}, {{"message", "loss"}});
  t.op("LinSpace", lin_space, kAbsolute)
      .without_gradient()
      .on({any({}), any({}), scalar(kOdd)})
      .on({any({}), any({}), scalar(1)})
      .refuses("must be positive", {any({}), any({}), scalar(0)});
  t.op("NoOp", nothing).on({});
  t.op("Assert", nothing)
      .on({scalar(1), any({2})})
      .refuses("assertion failed", {scalar(0), any({2}), any({}).as(DType::kString)})
      .refuses("shape", {list({1, 1})});
  t.op("Fill", [](const Call& c) { return Array(c[0].ints(), c[1].values[0]); })
      .on({list({2, kOdd}), any({})})
      .on({list({}), any({})})
      .on({list({0, 2}), any({})})
      .refuses("negative size", {list({2, -1}), any({})})
      .refuses("must have rank 0", {list({2}), any({2})});
  t.op("Range", range)
      .without_gradient()
      .on({scalar(2), scalar(2 + kOdd), scalar(1)})
      .on({scalar(5), scalar(-6), scalar(-3)})
      .on({scalar(3), scalar(3), scalar(1)})
      .on({scalar(0.5), scalar(2), scalar(0.25)})
      .refuses("cannot be zero", {scalar(0), scalar(3), scalar(0)})
      .refuses("cannot reach", {scalar(3), scalar(0), scalar(1)})
      .refuses("too long", {scalar(0), scalar(kInf), scalar(1)});
}

void add_queries(Subjects& t) {
  const auto query = [&](std::string_view type, Array (*answer)(const Array&)) {
    on_any_shape(
        t.op(type, [answer](const Call& c) { return answer(c[0]).as(c.attr<DType>("out_type")); }))
        .on({any({4})}, {{"out_type", DType::kInt64}})
        .refuses("cannot be float32", {any({4})}, {{"out_type", DType::kFloat32}});
  };
  query("Shape", [](const Array& x) { return vector_of(x.dims); });
  query("Size", [](const Array& x) { return Array({}, 1.0 * x.size()); });
  query("Rank", [](const Array& x) { return Array({}, x.rank()); });
  t.op("ShapeN", shapes)
      .on({any({2, 0}), any({}), any({3})})
      .on({any({2})}, {{"out_type", DType::kInt64}});
  t.op("BroadcastGradientArgs", broadcast_gradient_args)
      .on({list({2, 1, 3}), list({4, 1})})
      .on({list({}), list({0, 2})})
      .on({list({2, 3}), list({2, 3})})
      .refuses("do not broadcast", {list({2}), list({3})});
  t.op("InvertPermutation", invert_permutation)
      .on({list({2, 0, 3, 1})})
      .on({list({})})
      .refuses("not a permutation", {list({1, 1})})
      .refuses("out of range", {list({0, 2})});
}

void add_reshapes(Subjects& t) {
  t.op("Reshape", reshape)
      .on({any({2, 3, 4}), list({4, -1})})
      .on({any({1, 1}), list({})})
      .on({any({}), list({1, -1})})
      .on({any({0, 3}), list({-1, 2})})
      .refuses("cannot reshape", {any({2, 3}), list({4, -1})})
      .refuses("only one size", {any({2, 3}), list({-1, -1})})
      .refuses("negative", {any({2, 3}), list({-2, -3})});
  t.op("ExpandDims", expand_dims)
      .on({any({2, 3}), scalar(-1)})
      .on({any({2, 0}), list({1})})
      .on({any({}), scalar(0)})
      .refuses("out of range", {any({2}), scalar(2)})
      .refuses("one number", {any({2}), list({0, 1})});
  t.op("Squeeze", squeeze)
      .rank_from_sizes()
      .on({any({1, 3, 1, 2})})
      .on({any({1, 0, 1})}, {{"squeeze_dims", Dims{-1}}})
      .on({any({1})})
      .refuses("does not have size 1", {any({1, 3})}, {{"squeeze_dims", Dims{1}}});
  t.op("EnsureShape", unchanged)
      .on({any({2, 3})}, {{"shape", Shape{kUnknown, 3}}})
      .on({any({})}, {{"shape", Shape::unknown()}})
      .refuses("must be equal", {any({2, 3})}, {{"shape", Shape{3, kUnknown}}});
  t.op("Transpose", transpose)
      .on({any({19, 21}), list({1, 0})})
      .on({any({2, 3, 4, 2}), list({2, 0, 1, 3})})
      .on({any({2, 1, 3}), list({-1, 1, 0})})
      .on({any({2, 0}), list({1, 0})})
      .on({any({}), list({})})
      .refuses("not a permutation", {any({2, 3}), list({0, 0})})
      .refuses("cannot be transposed", {any({2, 3}), list({0})});
  t.op("BroadcastTo", broadcast_to)
      .on({any({3, 1}), list({2, 3, 5})})
      .on({any({}), list({kOdd})})
      .on({any({1, 2}), list({0, 2})})
      .refuses("broadcast", {any({3}), list({1})})
      .refuses("broadcast", {any({2, 3}), list({3})});
}

}  // namespace

void add_shape_cases(Subjects& t) {
  add_sources(t);
  add_queries(t);
  add_reshapes(t);
}

}  // namespace shardloop::trial
