// Updates at indices, and reductions over segments.

#include <cmath>
#include <limits>

#include "ops/cases.h"

namespace shardloop::trial {
namespace {

using enum Accuracy;
using Combine = double (*)(double, double);

double replace(double /*old*/, double update) { return update; }
double minus(double x, double y) { return x - y; }

// The shape of what `indices` pick from `x`, and where in `x` an element of that lies.
Dims picked_dims(const Array& x, const Array& indices) {
  return joined(erased(indices.dims, indices.rank() - 1), part(x.dims, indices.dims.back()));
}

Dims locate(const Array& indices, const Dims& i) {
  const Dims row = part(i, 0, indices.rank() - 1);
  const Array front =
      generate({indices.dims.back()}, [&](const Dims& axis) { return indices[joined(row, axis)]; });
  return joined(front.ints(), part(i, indices.rank() - 1));
}

Array gather_nd(const Call& c) {
  return generate(picked_dims(c[0], c[1]), [&](const Dims& i) { return c[0][locate(c[1], i)]; });
}

// Negative indices are dropped.
Array scatter(Array x, const Array& indices, const Array& updates, Combine combine) {
  for_each_index(picked_dims(x, indices), [&](const Dims& i) {
    const Dims at = locate(indices, i);
    if (at.empty() || at[0] >= 0) x[at] = combine(x[at], updates[i]);
  });
  return x;
}

Array scatter_rows(const Array& x, const Array& rows, const Array& updates, Combine combine) {
  return scatter(x, {joined(rows.dims, {1}), rows.values}, updates, combine);
}

void by_coordinates(Subjects& t, std::string_view type, Combine combine) {
  const bool variable = type.starts_with("Resource");
  const auto add = variable ? &Subject::at_edge : &Subject::on;
  Subject& s = t.op(
      type, [=](const Call& c) { return scatter(c[0], c[1], c[2], combine); },
      combine == plus || combine == minus ? kAbsolute : kExact);
  (s.*add)({any({4, 19}), given({2, 1}, {3, 0}), any({2, 19})}, {});
  (s.*add)({any({2, 3}), given({2, 1, 2}, {1, 2, 0, 0}), any({2, 1})}, {});
  (s.*add)({any({3}), given({0, 1}, {}), any({0})}, {});
  // TensorFlow gives every update at one place a gradient, even one that is overwritten.
  (s.*(combine == replace ? &Subject::at_edge : add))(
      {any({3, 2}), given({3, 1}, {1, 2, 1}), any({3, 2})}, {});
  s.refuses("indices[...,1]", {any({2, 3}), given({1, 2}, {0, 3}), any({1})})
      .refuses("must have shape", {any({2, 3}), given({1, 1}, {0}), any({1, 2})});
}

void by_rows(Subjects& t, std::string_view type, Combine combine, Accuracy accuracy) {
  t.op(
       type, [=](const Call& c) { return scatter_rows(c[0], c[1], c[2], combine); }, accuracy)
      .at_edge({any({4, 19}), list({3, 0, 3}), nonzero({3, 19})})
      .at_edge({any({4}), given({2, 1}, {1, 2}), nonzero({})})
      .at_edge({any({2, 2}), list({}), any({0, 2})})
      .at_edge({list({kNan, 1, 2}), list({0, 1, 2}), list({1, kNan, kInf})})
      .refuses("indices", {any({2}), list({0, 2}), any({2})})
      .refuses("indices", {any({2}), list({-1}), any({1})})
      .refuses("must have shape", {any({2, 3}), list({0}), any({3})});
}

// The largest finite number. Integers saturate by themselves.
double largest(DType dtype) {
  if (dtype == DType::kBFloat16) return 0x1.fep127;
  if (dtype == DType::kFloat32) return std::numeric_limits<float>::max();
  return dtype == DType::kFloat64 ? std::numeric_limits<double>::max() : kInf;
}

// An infinite start stands for the type's extreme.
Subject& unsorted(Subjects& t, std::string_view type, double start, Combine combine) {
  const auto reference = [=](const Call& c) {
    const double first = std::isinf(start) ? std::copysign(largest(c.dtype), start) : start;
    const Array table(joined({c[2].integer()}, part(c[0].dims, c[1].rank())), first);
    return scatter_rows(table, c[1], c[0], combine);
  };
  return t.op(type, reference, std::isinf(start) ? kExact : kAbsolute)
      .on({any({5, 19}), list({1, 0, -1, 1, 1}), scalar(2)})
      .on({any({2, 2}), given({2, 2}, {1, 0, 1, -7}), scalar(2)})
      .on({any({1, 2}), list({-1}), scalar(0)})
      .at_edge({any({3}), scalar(1), scalar(3)})
      .at_edge({any({0, 2}), list({}), scalar(2)})
      .refuses("segment_ids", {any({2}), list({0, 2}), scalar(2)})
      .refuses("must start with", {any({2}), list({0}), scalar(2)})
      .refuses("cannot be -1", {any({1}), list({0}), scalar(-1)});
}

// Each segment's result is divided by its size to the power `scaling`.
Array segments(const Array& data, const Array& ids, double start, Combine combine, double scaling) {
  const std::int64_t count = ids.size() == 0 ? 0 : ids.ints().back() + 1;
  const Array sizes = scatter_rows(Array({count}), ids, Array({}, 1), plus);
  const Array totals =
      scatter_rows(Array(replaced(data.dims, 0, count), start), ids, data, combine);
  return generate(totals.dims, [&](const Dims& i) {
    if (sizes[{i[0]}] == 0) return std::isinf(start) ? 0 : start;
    return totals[i] / std::pow(sizes[{i[0]}], scaling);
  });
}

void sorted(Subjects& t, std::string_view type, double start, Combine combine, double scaling = 0) {
  t.op(
       type, [=](const Call& c) { return segments(c[0], c[1], start, combine, scaling); },
       kAbsolute)
      .data_dependent()
      .on({any({5, 3}), list({0, 0, 0, 2, 3})})
      .on({any({2}), list({1, 1})})
      .on({any({0, 2}), list({})})
      .refuses("must be sorted", {any({2}), list({1, 0})})
      .refuses("cannot hold -1", {any({2}), list({-1, 0})})
      .refuses("must start with", {any({2}), list({0})});
}

void sparse(Subjects& t, std::string_view type, double scaling) {
  const auto reference = [=](const Call& c) {
    const Array rows = generate(replaced(c[0].dims, 0, c[1].size()), [&](const Dims& i) {
      return c[0][replaced(i, 0, c[1].ints()[i[0]])];
    });
    return segments(rows, c[2], 0, plus, scaling);
  };
  t.op(type, reference, kAbsolute)
      .data_dependent()
      .on({any({4, 3}), list({3, 0, 3, 1}), list({0, 0, 0, 2})})
      .on({any({4}), list({}), list({})})
      .refuses("indices", {any({4}), list({4}), list({0})})
      .refuses("[2]", {any({4}), list({0, 1}), list({0})});
}

Array bincount(const Call& c) {
  Array counts({c[1].integer()});
  for_each_index(c[0].dims, [&](const Dims& i) {
    const auto bin = static_cast<std::int64_t>(c[0][i]);
    if (bin < counts.size()) counts[{bin}] += c[2].size() > 0 ? c[2][i] : 1;
  });
  return counts;
}

}  // namespace

void add_scatter_cases(Subjects& t) {
  t.op("GatherNd", gather_nd)
      .rank_from_sizes()
      .on({any({3, 4, 2}), given({3, 2}, {2, 3, 0, 1, 2, 3})})
      .on({any({3, 19}), given({2, 1}, {2, 2})})
      .on({any({3, 2}), list({1, 1})})
      .on({any({2}), given({3, 0}, {})})
      .on({any({3, 2}), given({0, 2}, {})})
      .refuses("indices[...,1][0] = 2", {any({3, 2}), given({1, 2}, {0, 2})})
      .refuses("more coordinates", {any({3}), list({0, 0})});
  t.op(
       "ScatterNd", [](const Call& c) { return scatter(Array(c[2].ints()), c[0], c[1], plus); },
       kAbsolute)
      .on({given({3, 2}, {2, 3, 0, 1, 2, 3}), any({3, 2}), list({3, 4, 2})})
      .on({given({0, 1}, {}), any({0}), list({2})})
      .refuses("indices", {given({1, 1}, {-1}), any({1}), list({2})})
      .refuses("must have shape", {given({1, 1}, {0}), any({2}), list({2})});
  by_coordinates(t, "TensorScatterUpdate", replace);
  by_coordinates(t, "TensorScatterAdd", plus);
  by_coordinates(t, "TensorScatterSub", minus);
  by_coordinates(t, "TensorScatterMin", smaller);
  by_coordinates(t, "TensorScatterMax", larger);
  by_coordinates(t, "ResourceScatterNdUpdate", replace);
  by_coordinates(t, "ResourceScatterNdAdd", plus);
  by_coordinates(t, "ResourceScatterNdSub", minus);
  by_rows(t, "ResourceScatterUpdate", replace, kExact);
  by_rows(t, "ResourceScatterAdd", plus, kAbsolute);
  by_rows(t, "ResourceScatterSub", minus, kAbsolute);
  by_rows(t, "ResourceScatterMul", times, kRelative);
  by_rows(t, "ResourceScatterDiv", [](double x, double y) { return x / y; }, kRelative);
  by_rows(t, "ResourceScatterMin", smaller, kExact);
  by_rows(t, "ResourceScatterMax", larger, kExact);
  unsorted(t, "UnsortedSegmentSum", 0, plus).on({any({3}), scalar(1), scalar(3)});
  unsorted(t, "UnsortedSegmentProd", 1, times)
      .on({list({0, 2, 3, 0, 0, 2}), list({0, 0, 0, 1, 1, 1}), scalar(3)});
  unsorted(t, "UnsortedSegmentMax", -kInf, larger);
  unsorted(t, "UnsortedSegmentMin", kInf, smaller);
  sorted(t, "SegmentSum", 0, plus);
  sorted(t, "SegmentMean", 0, plus, 1);
  sorted(t, "SegmentProd", 1, times);
  sorted(t, "SegmentMax", -kInf, larger);
  sorted(t, "SegmentMin", kInf, smaller);
  sparse(t, "SparseSegmentSum", 0);
  sparse(t, "SparseSegmentMean", 1);
  sparse(t, "SparseSegmentSqrtN", 0.5);
  t.op("Bincount", bincount, kAbsolute)
      .without_gradient()
      .on({list({1, 3, 1, 9, 0}), scalar(4), any({0})})
      .on({given({2, 2}, {1, 3, 1, 0}), scalar(3), any({2, 2})})
      .on({list({}), scalar(2), any({0})})
      .refuses("arr", {list({-1}), scalar(2), any({0})})
      .refuses("must be empty or", {list({0, 1}), scalar(2), any({3})});
}

}  // namespace shardloop::trial
