// Ops that take or give positions.

#include <limits>

#include "ops/rules.h"

namespace shardloop {
namespace ops {
namespace {

ValueInfo gathered(const OpUse& op, std::optional<std::int64_t> given_axis) {
  op.expect_rank(0, 1, Shape::kMaxRank);
  const Shape& params = op.shape(0);
  const Shape& indices = op.shape(1);
  if (!params.has_rank() || !indices.has_rank()) return {op.dtype(0), Shape::unknown()};
  if (!given_axis) return {op.dtype(0), shape_of_rank(params.rank() + indices.rank() - 1)};
  Dims dims = params.dims();
  const auto place = dims.erase(dims.begin() + normalize_axis(*given_axis, params.rank()));
  dims.insert(place, indices.dims().begin(), indices.dims().end());
  ValueInfo info{op.dtype(0), dims};
  const std::optional<Dims> chosen = op.ints(1);
  if (const auto& all = op.info(0).ints; all && chosen && params.rank() == 1) {
    info.ints.emplace();
    for (const std::int64_t index : *chosen) {
      info.ints->push_back(index >= 0 && index < params[0] ? (*all)[index] : std::nullopt);
    }
  }
  return info;
}

Vals lower_gather(const Lowering& op, std::int64_t given_axis) {
  const int axis = normalize_axis(given_axis, op.shape(0).rank());
  return {ir::gather(op[0], ir::check_range(op[1], 0, op.shape(0)[axis], "indices"), axis)};
}

Gradients gather_gradient(const GradientContext& c) {
  const Value params = c.input(0);
  const Value indices = c.input(1);
  const auto& given = c.node().inputs[2].info().ints;
  const std::optional<std::int64_t> known = given ? given->front() : std::nullopt;
  if (known == 0 || (known && params.shape().has_rank() && *known == -params.shape().rank())) {
    return {sparse_gradient(c.grad(), indices, params)};
  }
  // Seen as [before, index, after], with the index brought to the front and back again.
  const Value sizes = shape_of(params);
  const Value flat = reshape(c.grad(), along_axis(params, c.input(2), size(indices), sizes));
  const Value axis = floor_mod(cast(reshape(c.input(2), {}), DType::kInt32), rank(params));
  const Value order = range(0, rank(params));
  const Value swap = select(equal(order, 0), axis, along_axis(params, axis, 0, order));
  const Value sums =
      unsorted_segment_sum(transpose(flat, swap), reshape(indices, {-1}), gather(sizes, axis));
  return {reshape(transpose(sums, swap), sizes)};
}

ValueInfos infer_segment_sum(const OpUse& op) {
  const Shape& data = op.shape(0);
  const Shape& ids = op.shape(1);
  const std::optional<std::int64_t> count = op.integer(2);
  if (count && *count < 0) invalid("'num_segments' cannot be {}", *count);
  if (!data.has_rank() || !ids.has_rank()) return {{op.dtype(0), Shape::unknown()}};
  const auto rest = data.dims().begin() + std::min(ids.rank(), data.rank());
  if (!ids.is_compatible_with(Dims(data.dims().begin(), rest))) {
    invalid("the shape of 'data', {}, must start with that of 'segment_ids', {}", data, ids);
  }
  return {{op.dtype(0), with_axis(Dims(rest, data.dims().end()), 0, count.value_or(kUnknown))}};
}

Gradients segment_sum_gradient(const GradientContext& c) {
  // Dropped rows read a row of zeros, which is put in front.
  const Value g = c.grad();
  const Value margin = along_axis(g, constant(c.graph(), 0), 1, 0);
  const Value padded = pad(g, stack({margin, zeros_like(margin)}, 1));
  return {reshape(gather(padded, maximum(c.input(1), -1) + 1), shape_of(c.input(0)))};
}

int hot_axis(const OpUse& op) {
  return normalize_axis(op.attr<std::int64_t>("axis"), op.shape(0).rank() + 1);
}

ValueInfos infer_one_hot(const OpUse& op) {
  op.expect_rank(2, 0);
  op.expect_rank(3, 0);
  const std::optional<std::int64_t> depth = op.integer(1);
  if (depth && *depth < 0) invalid("'depth' cannot be {}", *depth);
  if (!op.shape(0).has_rank()) return {{op.dtype(2), Shape::unknown()}};
  return {{op.dtype(2), with_axis(op.shape(0), hot_axis(op), depth.value_or(kUnknown))}};
}

Vals lower_one_hot(const Lowering& op) {
  const int axis = hot_axis(op);
  const std::int64_t depth = op.output_shape()[axis];
  const Shape along = with_axis(Dims(op.shape(0).rank(), 1), axis, depth);
  const Val indices = ir::reshape(ir::cast(op[0], DType::kInt64), with_axis(op.shape(0), axis, 1));
  const Val hot = ir::binary(Prim::kEq, indices, ir::reshape(ir::iota(*op.builder, depth), along));
  return {ir::select(hot, op[2], op[3])};
}

std::vector<Tensor> true_coordinates(const OpUse& op, const std::vector<Tensor>& inputs) {
  const auto flags = inputs[0].data<bool>();
  const Dims& dims = op.shape(0).dims();
  const Dims strides = row_major_strides(dims);
  Dims coordinates;
  std::int64_t count = 0;
  for (std::int64_t i = 0; i < std::ssize(flags); ++i) {
    if (!flags[i]) continue;
    ++count;
    for (std::size_t axis = 0; axis < dims.size(); ++axis) {
      coordinates.push_back(i / strides[axis] % dims[axis]);
    }
  }
  return {Tensor::of({count, std::ssize(dims)}, coordinates)};
}

}  // namespace

void define_indexing_ops(OpTable& table) {
  table.push_back({
      .name = "GatherV2",
      .inputs = {{"params"}, own_type("indices", kIndices), static_input("axis")},
      .infer = [](const OpUse& op) { return ValueInfos{gathered(op, op.integer(2))}; },
      .gradient = gather_gradient,
      .lower = [](const Lowering& op) { return lower_gather(op, op.static_ints(2)[0]); },
  });
  table.push_back({
      .name = "ResourceGather",
      .inputs = {{.name = "resource", .role = Role::kRead}, own_type("indices", kIndices)},
      .infer = [](const OpUse& op) { return ValueInfos{gathered(op, 0)}; },
      .gradient = [](const GradientContext& c) -> Gradients {
        return {sparse_gradient(c.grad(), c.input(1), c.input(0))};
      },
      .lower = [](const Lowering& op) { return lower_gather(op, 0); },
  });
  table.push_back({
      .name = "UnsortedSegmentSum",
      .inputs = {{"data", kNumbers},
                 own_type("segment_ids", kIndices),
                 static_input("num_segments")},
      .infer = infer_segment_sum,
      .gradient = segment_sum_gradient,
      .lower = [](const Lowering& op) -> Vals {
        const Val ids = ir::check_range(op[1], std::numeric_limits<std::int64_t>::min(),
                                        op.output_shape()[0], "segment_ids");
        return {
            ir::scatter_add(ir::zeros(*op.builder, op.dtype(0), op.output_shape()), ids, op[0])};
      },
  });
  table.push_back({
      .name = "OneHot",
      .inputs =
          {own_type("indices", kIntegers), static_input("depth"), {"on_value"}, {"off_value"}},
      .attrs = {{"axis", std::int64_t{-1}}},
      .infer = infer_one_hot,
      .gradient = no_gradient,
      .lower = lower_one_hot,
  });
  table.push_back({
      .name = "Where",
      .inputs = {{"input", kBools}},
      .infer = [](const OpUse& op) -> ValueInfos {
        const Shape& shape = op.shape(0);
        return {{DType::kInt64, {kUnknown, shape.has_rank() ? shape.rank() : kUnknown}}};
      },
      .gradient = no_gradient,
      .host = true_coordinates,
  });
}

}  // namespace ops

using ops::call;

Value gather(const Operand& params, const Operand& indices, std::int64_t axis, const Name& name) {
  const auto* value = std::get_if<Value>(&params.content());
  if (axis == 0 && value != nullptr && value->dtype() == DType::kResource) {
    return call("ResourceGather", {params, indices}, {}, name, "Gather");
  }
  return call("GatherV2", {params, indices, axis}, {}, name);
}

Value unsorted_segment_sum(const Operand& data, const Operand& segment_ids,
                           const Operand& num_segments, const Name& name) {
  return call("UnsortedSegmentSum", {data, segment_ids, num_segments}, {}, name);
}

Value one_hot(const Operand& indices, const Operand& depth, DType dtype, const Name& name) {
  return call("OneHot", {indices, depth, scalar_tensor(dtype, 1.0), Tensor(dtype, {})}, {}, name,
              "one_hot");
}

Value where(const Operand& condition, const Name& name) {
  return call("Where", {condition}, {}, name);
}

}  // namespace shardloop
