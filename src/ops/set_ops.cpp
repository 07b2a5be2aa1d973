// Ops that group elements by their values, and so have shapes that depend on the data.

#include <algorithm>
#include <cmath>
#include <string_view>
#include <unordered_map>
#include <unordered_set>

#include "core/dtypes.h"
#include "ops/host_rules.h"

namespace shardloop::ops {
namespace {

// Bytes that are the same just for equal elements. None for NaN, which equals nothing.
std::optional<std::string_view> key_of(const Tensor& x, std::int64_t i) {
  if (x.dtype() == DType::kString) return x.data<std::string>()[i];
  if (is_floating(x.dtype())) {
    const double value = element_as_double(x, i);
    if (std::isnan(value)) return std::nullopt;
    if (value == 0) return std::string_view();
  }
  const std::size_t size = size_of(x.dtype());
  return std::string_view(reinterpret_cast<const char*>(x.bytes()) + i * size, size);
}

Tensor index_vector(const OpUse& op, const Dims& values) {
  return index_tensor(op.attr<DType>("out_idx"), {std::ssize(values)}, values);
}

Tensors unique(const OpUse& op, const Tensor& x, bool with_counts) {
  std::unordered_map<std::string_view, std::int64_t> groups;
  Dims firsts;
  Dims counts;
  Dims group_of(x.size());
  for (std::int64_t i = 0; i < x.size(); ++i) {
    const std::int64_t fresh = std::ssize(firsts);
    const auto key = key_of(x, i);
    group_of[i] = key ? groups.emplace(*key, fresh).first->second : fresh;
    if (group_of[i] == fresh) {
      firsts.push_back(i);
      counts.push_back(0);
    }
    ++counts[group_of[i]];
  }
  Tensors results{take_rows(x, firsts), index_vector(op, group_of)};
  if (with_counts) results.push_back(index_vector(op, counts));
  return results;
}

Tensors difference(const OpUse& op, const Tensors& in) {
  std::unordered_set<std::string_view> removed;
  for (std::int64_t i = 0; i < in[1].size(); ++i) {
    if (const auto key = key_of(in[1], i)) removed.insert(*key);
  }
  Dims kept;
  for (std::int64_t i = 0; i < in[0].size(); ++i) {
    if (const auto key = key_of(in[0], i); !key || !removed.contains(*key)) kept.push_back(i);
  }
  return {take_rows(in[0], kept), index_vector(op, kept)};
}

ValueInfos infer_partition(const OpUse& op) {
  const auto count = op.attr<std::int64_t>("num_partitions");
  expect_part_count(count);
  if (count == 0) invalid("cannot split into no parts");
  return ValueInfos(count, {op.dtype(0), with_axis(shape_after(op, 0, 1), 0, kUnknown)});
}

Tensors partition(const OpUse& op, const Tensors& in) {
  std::vector<Dims> rows(op.attr<std::int64_t>("num_partitions"));
  const Dims ids = index_values(in[1]);
  for (std::int64_t i = 0; i < std::ssize(ids); ++i) {
    if (ids[i] < 0 || ids[i] >= std::ssize(rows)) {
      invalid("partitions[{}] = {} is not in [0, {})", i, ids[i], rows.size());
    }
    rows[ids[i]].push_back(i);
  }
  Tensors parts(rows.size());
  for (std::size_t i = 0; i < rows.size(); ++i) {
    parts[i] = take_rows(in[0], rows[i], shape_after(op, 0, 1));
  }
  return parts;
}

// Stitches the gradients by the same partition of the rows' numbers.
Gradients partition_gradient(const GradientContext& c) {
  const Value ids = c.input(1);
  std::vector<Value> inputs =
      add_op(c.graph(), "DynamicPartition", {positions_in(ids), ids}, c.node().attrs).outputs();
  for (int i = 0; i < c.attr<std::int64_t>("num_partitions"); ++i) inputs.push_back(c.grad(i));
  return {reshape(add_op(c.graph(), "DynamicStitch", inputs).output(0), shape_of(c.input(0)))};
}

// The inputs are all the indices, then all the data.
ValueInfos infer_stitch(const OpUse& op) {
  const int count = op.input_count() / 2;
  if (count == 0 || op.input_count() % 2 != 0) invalid("each list of indices needs its data");
  Shape row = Shape::unknown();
  std::optional<std::int64_t> rows = 0;
  for (int i = 0; i < count; ++i) {
    if (!is_index(op.dtype(i))) invalid("'indices' must be int32 or int64, not {}", op.dtype(i));
    if (op.dtype(count + i) != op.dtype(count)) {
      invalid("the data is both {} and {}; cast some of it", op.dtype(count), op.dtype(count + i));
    }
    row = merge_shapes(row, shape_after(op, count + i, i));
    const std::optional<Dims> indices = op.ints(i);
    if (!indices) rows.reset();
    for (const std::int64_t index : indices.value_or(Dims())) {
      if (index < 0) invalid("'indices' cannot hold {}", index);
      if (rows) rows = std::max(*rows, add_sizes(index, 1));
    }
  }
  return {{op.dtype(count), with_axis(row, 0, rows.value_or(kUnknown))}};
}

// Later rows replace earlier ones, and rows that nothing names are zeros.
Tensors stitch(const OpUse& op, const Tensors& in) {
  const int count = op.input_count() / 2;
  ValueInfos known = op.infos();
  for (int i = 0; i < count; ++i) known[i] = ValueInfo::of(in[i], in[i].size());
  Tensor result(in[count].dtype(), infer_stitch({op.def(), op.attrs(), known})[0].shape);
  for (int i = 0; i < count; ++i) {
    const Dims rows = index_values(in[i]);
    for (std::int64_t j = 0; j < std::ssize(rows); ++j) copy_row(result, rows[j], in[count + i], j);
  }
  return {result};
}

Gradients stitch_gradient(const GradientContext& c) {
  const int count = c.input_count() / 2;
  Gradients result(c.input_count());
  for (int i = 0; i < count; ++i) {
    if (c.needs(count + i)) result[count + i] = gather(c.grad(), c.input(i));
  }
  return result;
}

}  // namespace

void define_set_ops(OpTable& table) {
  for (const bool with_counts : {false, true}) {
    table.push_back({
        .name = with_counts ? "UniqueWithCounts" : "Unique",
        .inputs = {{"x"}},
        .attrs = {{"out_idx", DType::kInt32}},
        .infer =
            [=](const OpUse& op) {
              op.expect_rank(0, 1);
              const DType index = dtype_attr(op, "out_idx", kIndices);
              ValueInfos results{{op.dtype(0), {kUnknown}},
                                 {index, merge_shapes(op.shape(0), {kUnknown})}};
              if (with_counts) results.push_back({index, {kUnknown}});
              return results;
            },
        .gradient = no_gradient,
        .host = [=](const OpUse& op, const Tensors& in) { return unique(op, in[0], with_counts); },
    });
  }
  table.push_back({
      .name = "ListDiff",
      .inputs = {{"x"}, {"y"}},
      .attrs = {{"out_idx", DType::kInt32}},
      .infer = [](const OpUse& op) -> ValueInfos {
        op.expect_rank(0, 1);
        op.expect_rank(1, 1);
        return {{op.dtype(0), {kUnknown}}, {dtype_attr(op, "out_idx", kIndices), {kUnknown}}};
      },
      .gradient = no_gradient,
      .host = difference,
  });
  table.push_back({
      .name = "DynamicPartition",
      .inputs = {{"data"}, own_type("partitions", kIndices)},
      .attrs = {required("num_partitions", std::int64_t{0})},
      .infer = infer_partition,
      .gradient = partition_gradient,
      .host = partition,
  });
  table.push_back({
      .name = "DynamicStitch",
      .inputs = {list_of("inputs", kTensors, false)},
      .infer = infer_stitch,
      .gradient = stitch_gradient,
      .host = stitch,
  });
}

}  // namespace shardloop::ops
