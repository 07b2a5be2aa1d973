// Ops that take or give positions.

#include "ops/rules.h"

namespace shardloop {
namespace ops {
namespace {

// How many leading axes the indices share with what they index.
int batch_axes(const OpUse& op) {
  if (!op.attrs().contains("batch_dims")) return 0;
  const auto given = op.attr<std::int64_t>("batch_dims");
  const int rank = op.shape(1).rank();
  if (given < -rank || given > rank) {
    invalid("'batch_dims' cannot be {} for indices of shape {}", given, op.shape(1));
  }
  return static_cast<int>(given < 0 ? given + rank : given);
}

ValueInfo gathered(const OpUse& op, std::optional<std::int64_t> given_axis) {
  op.expect_rank(0, 1, Shape::kMaxRank);
  const Shape& params = op.shape(0);
  const Shape& indices = op.shape(1);
  if (!params.has_rank() || !indices.has_rank()) return {op.dtype(0), Shape::unknown()};
  const int batch = batch_axes(op);
  if (!given_axis) return {op.dtype(0), shape_of_rank(params.rank() + indices.rank() - batch - 1)};
  const int axis = normalize_axis(*given_axis, params.rank());
  if (axis < batch) invalid("axis {} is one of the {} batch axes", axis, batch);
  Dims dims = params.dims();
  for (int i = 0; i < batch; ++i) {
    if (!Shape{dims[i]}.is_compatible_with({indices[i]})) {
      invalid("the batch axes of shapes {} and {} differ", params, indices);
    }
    dims[i] = std::max(dims[i], indices[i]);
  }
  dims.insert(dims.erase(dims.begin() + axis), indices.dims().begin() + batch,
              indices.dims().end());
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
  const Val indices = ir::check_range(op[1], 0, op.shape(0)[axis], "indices");
  const int batch = batch_axes(op);
  if (batch == 0) return {ir::gather(op[0], indices, axis)};
  return {ir::reshape(ir::gather_batched(op[0], indices, axis, batch), op.output_shape())};
}

Gradients gather_gradient(const GradientContext& c) {
  if (c.attr<std::int64_t>("batch_dims") != 0) return selection_gradient(c);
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
  const Dims& dims = op.shape(0).dims();
  const Dims strides = row_major_strides(dims);
  Dims coordinates;
  std::int64_t count = 0;
  for (std::int64_t i = 0; i < inputs[0].size(); ++i) {
    if (element_as_double(inputs[0], i) == 0) continue;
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
      .attrs = {{"batch_dims", std::int64_t{0}}},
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
      .inputs = {{"input", kNumbers | kBools}},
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

Value one_hot(const Operand& indices, const Operand& depth, DType dtype, const Name& name) {
  return call("OneHot", {indices, depth, scalar_tensor(dtype, 1.0), Tensor(dtype, {})}, {}, name,
              "one_hot");
}

Value where(const Operand& condition, const Name& name) {
  return call("Where", {condition}, {}, name);
}

}  // namespace shardloop
