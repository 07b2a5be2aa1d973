// Ops that group elements by their values.

#include <algorithm>

#include "ops/cases.h"

namespace shardloop::trial {
namespace {

Array numbers_of(const std::vector<double>& values) { return {{std::ssize(values)}, values}; }

Arrays unique_with_counts(const Call& c) {
  std::vector<double> values;
  std::vector<double> groups;
  std::vector<double> counts;
  for (const double value : c[0].values) {
    const auto group = std::ranges::find(values, value) - values.begin();
    if (group == std::ssize(values)) values.push_back(value);
    counts.resize(values.size());
    ++counts[group];
    groups.push_back(static_cast<double>(group));
  }
  const DType index = c.attr<DType>("out_idx");
  return {numbers_of(values), numbers_of(groups).as(index), numbers_of(counts).as(index)};
}

Arrays unique(const Call& c) {
  Arrays results = unique_with_counts(c);
  results.pop_back();
  return results;
}

Arrays list_diff(const Call& c) {
  std::vector<double> values;
  std::vector<double> positions;
  for (int i = 0; i < c[0].size(); ++i) {
    if (std::ranges::count(c[1].values, c[0].values[i]) > 0) continue;
    values.push_back(c[0].values[i]);
    positions.push_back(i);
  }
  return {numbers_of(values), numbers_of(positions).as(c.attr<DType>("out_idx"))};
}

Arrays partition(const Call& c) {
  const Dims row = part(c[0].dims, c[1].rank());
  Arrays parts(c.integer("num_partitions"), Array(joined({0}, row)));
  for_each_index(c[1].dims, [&](const Dims& i) {
    Array& to = parts[static_cast<std::size_t>(c[1][i])];
    ++to.dims[0];
    for_each_index(row, [&](const Dims& j) { to.values.push_back(c[0][joined(i, j)]); });
  });
  return parts;
}

Array stitch(const Call& c) {
  const int count = static_cast<int>(c.inputs.size()) / 2;
  std::int64_t rows = 0;
  for (int k = 0; k < count; ++k) {
    for (const std::int64_t index : c[k].ints()) rows = std::max(rows, index + 1);
  }
  Array result(joined({rows}, part(c[count].dims, c[0].rank())));
  for (int k = 0; k < count; ++k) {
    for_each_index(c[count + k].dims, [&](const Dims& i) {
      const auto row = static_cast<std::int64_t>(c[k][part(i, 0, c[k].rank())]);
      result[joined({row}, part(i, c[k].rank()))] = c[count + k][i];
    });
  }
  return result;
}

Input indices(Numbers values) { return list(values).as(DType::kInt32); }

}  // namespace

void add_grouping_cases(Subjects& t) {
  for (Subject* subject :
       {&t.op("Unique", unique), &t.op("UniqueWithCounts", unique_with_counts)}) {
    subject->data_dependent()
        .without_gradient()
        .on({list({3, 1, 3, 0, 1, 3})})
        .on({any({kOdd})}, {{"out_idx", DType::kInt64}})
        .on({list({kNan, 0, kNan, -0.0})})
        .on({any({0})})
        .refuses("must have rank 1", {any({2, 2})});
  }
  t.op("ListDiff", list_diff)
      .data_dependent()
      .without_gradient()
      .on({list({3, 1, 3, 0, 2, 2}), list({1, 7, 0})})
      .on({list({kNan, 1}), list({kNan})}, {{"out_idx", DType::kInt64}})
      .on({any({0}), any({2})})
      .refuses("must have rank 1", {any({2}), any({})});
  t.op("DynamicPartition", partition)
      .data_dependent()
      .on({any({4, 3}), list({2, 0, 2, 2})}, {{"num_partitions", 3}})
      .on({any({2, 2}), given({2, 2}, {1, 0, 0, 1})}, {{"num_partitions", 2}})
      .on({any({3}), scalar(1)}, {{"num_partitions", 2}})
      .on({any({0, 2}), list({})}, {{"num_partitions", 1}})
      .refuses("partitions[1] = 2", {any({2}), list({0, 2})}, {{"num_partitions", 2}})
      .refuses("must start with", {any({2}), list({0})}, {{"num_partitions", 2}});
  t.op("DynamicStitch", stitch)
      .data_dependent()
      .on({indices({3, 0}), scalar(1).as(DType::kInt32), indices({2}), any({2, 3}), any({3}),
           any({1, 3})})
      .on({indices({}), any({0, 2})})
      .at_edge({indices({1, 0}), indices({1}), any({2}), any({1})})
      .refuses("cannot hold -1", {indices({-1}), any({1})})
      .refuses("must be equal", {indices({0}), indices({1}), any({1, 2}), any({1, 3})})
      .refuses("needs its data", {indices({0})});
}

}  // namespace shardloop::trial
