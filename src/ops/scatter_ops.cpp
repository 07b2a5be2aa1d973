// Ops that update chosen parts of a value or variable, and the gather by coordinates. Repeated
// indices apply in order. An index out of range fails the run before anything is changed.

#include <utility>

#include "ops/rules.h"

namespace shardloop {
namespace ops {
namespace {

// The shape of what the coordinates in input `indices` pick from a value of shape `whole`.
Shape picked_shape(const OpUse& op, const Shape& whole, int indices) {
  op.expect_rank(indices, 1, Shape::kMaxRank);
  const Shape& given = op.shape(indices);
  if (!whole.has_rank() || !given.has_rank() || given[-1] == kUnknown) return Shape::unknown();
  if (given[-1] > whole.rank()) {
    invalid("indices of shape {} have more coordinates than shape {} has axes", given, whole);
  }
  return concatenate(without_axis(given, given.rank() - 1),
                     Dims(whole.dims().begin() + given[-1], whole.dims().end()));
}

void expect_updates(const OpUse& op, const Shape& wanted, int updates) {
  if (op.shape(updates).is_compatible_with(wanted)) return;
  invalid("'updates' must have shape {}, not {}", wanted, op.shape(updates));
}

// `x` as a matrix, and the rows of it that the coordinates name.
std::pair<Val, Val> as_rows(Val x, Val indices) {
  const int last = indices.shape().rank() - 1;
  const int depth = static_cast<int>(indices.dims()[last]);
  Val rows = ir::zeros(x.builder(), DType::kInt64, without_axis(indices.shape(), last));
  for (int axis = 0; axis < depth; ++axis) {
    const std::int64_t size = x.dims()[axis];
    rows = rows * ir::index_constant(x.builder(), size) +
           ir::check_range(ir::pick(indices, last, axis), 0, size,
                           fmt::format("indices[...,{}]", axis));
  }
  const Val cube = ir::as_three_axes(x, 0, depth);
  return {ir::reshape(cube, without_axis(cube.shape(), 0)), rows};
}

Val scatter_at_coordinates(Prim combine, Val x, Val indices, Val updates) {
  const auto [table, rows] = as_rows(x, indices);
  return ir::reshape(ir::scatter(combine, table, rows, updates), x.shape());
}

Gradients gather_nd_gradient(const GradientContext& c) {
  const Value indices = c.input(1);
  if (indices.shape().has_rank() && indices.shape().rank() == 2 && indices.shape()[1] == 1) {
    return {sparse_gradient(c.grad(), squeeze(indices, {1}), c.input(0))};
  }
  return {scatter_nd(indices, c.grad(), shape_of(c.input(0)))};
}

Gradients update_gradient(const GradientContext& c, Prim combine) {
  const Value indices = c.input(1);
  if (combine == Prim::kMax || combine == Prim::kMin) {
    // Ties share the gradient equally.
    const DType dtype = c.output().dtype();
    const Value kept = cast(equal(c.input(0), c.output()), dtype);
    const Value taken = cast(equal(c.input(2), gather_nd(c.output(), indices)), dtype);
    const Value share = c.grad() / call("TensorScatterAdd", {kept, indices, taken});
    return {share * kept, {}, gather_nd(share, indices) * taken};
  }
  const Value taken = gather_nd(c.grad(), indices);
  return {
      combine == Prim::kSelect ? repeat_op(c, {c.grad(), indices, zeros_like(taken)}) : c.grad(),
      {},
      combine == Prim::kSub ? -taken : taken};
}

TypeSet types_for(Prim combine) {
  if (combine == Prim::kSelect) return kTensors;
  return combine == Prim::kDiv ? kFloats : kNumbers;
}

void define_by_coordinates(OpTable& table, std::string_view name, Prim combine, Role role) {
  const bool variable = role != Role::kData;
  table.push_back({
      .name = name,
      .inputs = {{.name = variable ? "ref" : "tensor", .types = types_for(combine), .role = role},
                 own_type("indices", kIndices),
                 {"updates"}},
      .infer =
          [variable](const OpUse& op) {
            expect_updates(op, picked_shape(op, op.shape(0), 1), 2);
            return variable ? ValueInfos() : like_first_input(op);
          },
      .gradient = [=](const GradientContext& c) { return update_gradient(c, combine); },
      .lower = [combine](const Lowering& op) -> Vals {
        return {scatter_at_coordinates(combine, op[0], op[1], op[2])};
      },
  });
}

Shape rows_shape(const OpUse& op) { return concatenate(op.shape(1), without_axis(op.shape(0), 0)); }

void define_by_rows(OpTable& table, std::string_view name, Prim combine) {
  table.push_back({
      .name = name,
      .inputs = {{.name = "resource", .types = types_for(combine), .role = Role::kUpdate},
                 own_type("indices", kIndices),
                 {"updates"}},
      .infer = [](const OpUse& op) -> ValueInfos {
        op.expect_rank(0, 1, Shape::kMaxRank);
        if (op.shape(2) != Shape()) expect_updates(op, rows_shape(op), 2);
        return {};
      },
      .gradient = no_gradient,
      .lower = [combine](const Lowering& op) -> Vals {
        return {ir::scatter(combine, op[0], ir::check_range(op[1], 0, op.shape(0)[0], "indices"),
                            ir::broadcast(op[2], rows_shape(op)))};
      },
  });
}

}  // namespace

void define_scatter_ops(OpTable& table) {
  table.push_back({
      .name = "GatherNd",
      .inputs = {{"params"}, own_type("indices", kIndices)},
      .infer = [](const OpUse& op) -> ValueInfos {
        op.expect_rank(0, 1, Shape::kMaxRank);
        return {{op.dtype(0), picked_shape(op, op.shape(0), 1)}};
      },
      .gradient = gather_nd_gradient,
      .lower = [](const Lowering& op) -> Vals {
        const auto [matrix, rows] = as_rows(op[0], op[1]);
        return {ir::reshape(ir::gather(matrix, rows, 0), op.output_shape())};
      },
  });
  table.push_back({
      .name = "ScatterNd",
      .inputs = {own_type("indices", kIndices), {"updates", kNumbers}, static_input("shape")},
      .infer = [](const OpUse& op) -> ValueInfos {
        const Shape shape = op.as_shape(2);
        expect_updates(op, picked_shape(op, shape, 0), 1);
        return {{op.dtype(1), shape}};
      },
      .gradient = [](const GradientContext& c) -> Gradients {
        return {{}, gather_nd(c.grad(), c.input(0))};
      },
      .lower = [](const Lowering& op) -> Vals {
        const Val zeros = ir::zeros(*op.builder, op.dtype(1), op.output_shape());
        return {scatter_at_coordinates(Prim::kAdd, zeros, op[0], op[1])};
      },
  });
  define_by_coordinates(table, "TensorScatterUpdate", Prim::kSelect, Role::kData);
  define_by_coordinates(table, "TensorScatterAdd", Prim::kAdd, Role::kData);
  define_by_coordinates(table, "TensorScatterSub", Prim::kSub, Role::kData);
  define_by_coordinates(table, "TensorScatterMin", Prim::kMin, Role::kData);
  define_by_coordinates(table, "TensorScatterMax", Prim::kMax, Role::kData);
  define_by_coordinates(table, "ResourceScatterNdUpdate", Prim::kSelect, Role::kUpdate);
  define_by_coordinates(table, "ResourceScatterNdAdd", Prim::kAdd, Role::kUpdate);
  define_by_coordinates(table, "ResourceScatterNdSub", Prim::kSub, Role::kUpdate);
  define_by_rows(table, "ResourceScatterUpdate", Prim::kSelect);
  define_by_rows(table, "ResourceScatterAdd", Prim::kAdd);
  define_by_rows(table, "ResourceScatterSub", Prim::kSub);
  define_by_rows(table, "ResourceScatterMul", Prim::kMul);
  define_by_rows(table, "ResourceScatterDiv", Prim::kDiv);
  define_by_rows(table, "ResourceScatterMin", Prim::kMin);
  define_by_rows(table, "ResourceScatterMax", Prim::kMax);
}

}  // namespace ops

Value gather_nd(const Operand& params, const Operand& indices, const Name& name) {
  return ops::call("GatherNd", {params, indices}, {}, name);
}

Value scatter_nd(const Operand& indices, const Operand& updates, const Operand& shape,
                 const Name& name) {
  return ops::call("ScatterNd", {indices, updates, shape}, {}, name);
}

}  // namespace shardloop
