// Diagonals and bands. The Matrix ops work on the last two axes.

#include <algorithm>
#include <limits>

#include "ops/rules.h"

namespace shardloop::ops {
namespace {

// For each element of a matrix, how far it lies above the main diagonal.
Val heights(Val matrices) {
  const Shape plane{matrices.shape()[-2], matrices.shape()[-1]};
  return ir::coordinates(matrices.builder(), plane, 1) -
         ir::coordinates(matrices.builder(), plane, 0);
}

Shape diagonal_shape(const OpUse& op) {
  op.expect_rank(0, 2, Shape::kMaxRank);
  const Shape& shape = op.shape(0);
  if (!shape.has_rank()) return shape;
  const int last = shape.rank() - 1;
  return with_size(without_axis(shape, last), last - 1, std::min(shape[-2], shape[-1]));
}

Val diagonal_of(Val x) {
  const int rank = x.shape().rank();
  const std::int64_t columns = x.shape()[-1];
  return ir::take_every(ir::as_three_axes(x, rank - 2, rank), 1, 0,
                        std::min(x.shape()[-2], columns), columns + 1);
}

Val with_diagonal(Val x, Val diagonal) {
  const Val full = ir::pad(diagonal, diagonal.shape().rank() - 1, 0,
                           x.shape()[-2] - diagonal.shape()[-1], ir::zero_like(x));
  const Val column = ir::reshape(full, concatenate(full.shape(), {1}));
  return ir::select(ir::binary(Prim::kEq, heights(x), 0.0), column, x);
}

Val diagonal_matrices(Val diagonal) {
  const Shape shape = concatenate(diagonal.shape(), {diagonal.shape()[-1]});
  return with_diagonal(ir::broadcast(ir::zero_like(diagonal), shape), diagonal);
}

ValueInfos infer_diag_part(const OpUse& op) {
  const Shape& shape = op.shape(0);
  if (!shape.has_rank()) return like_first_input(op);
  const auto middle = shape.dims().begin() + shape.rank() / 2;
  const Shape front = Dims(shape.dims().begin(), middle);
  const Shape back = Dims(middle, shape.dims().end());
  if (shape.rank() == 0 || !front.is_compatible_with(back)) {
    invalid("shape {} does not consist of two equal halves", shape);
  }
  return {{op.dtype(0), merge_shapes(front, back)}};
}

Vals lower_band(const Lowering& op) {
  const Val height = heights(op[0]);
  const auto within = [&](Val distance, int input, std::int64_t size) {
    const Val limit = ir::check_range(op[input], std::numeric_limits<std::int64_t>::min(), size + 1,
                                      std::string(op.input_def(input).name));
    return ir::binary(Prim::kOr, limit < 0.0, ir::binary(Prim::kLe, distance, limit));
  };
  const Val kept = ir::binary(Prim::kAnd, within(-height, 1, op.shape(0)[-2]),
                              within(height, 2, op.shape(0)[-1]));
  return {ir::select(kept, op[0], ir::zero_like(op[0]))};
}

graph::GradientRule gradient_by(std::string_view type) {
  return [type](const GradientContext& c) -> Gradients { return {call(type, {c.grad()})}; };
}

}  // namespace

void define_diagonal_ops(OpTable& table) {
  table.push_back({
      .name = "Diag",
      .inputs = {{"diagonal", kNumbers}},
      .infer = [](const OpUse& op) -> ValueInfos {
        op.expect_rank(0, 1, Shape::kMaxRank / 2);
        return {{op.dtype(0), concatenate(op.shape(0), op.shape(0))}};
      },
      .gradient = gradient_by("DiagPart"),
      .lower = [](const Lowering& op) -> Vals {
        const Val square = diagonal_matrices(ir::reshape(op[0], {op[0].elements()}));
        return {ir::reshape(square, op.output_shape())};
      },
  });
  table.push_back({
      .name = "DiagPart",
      .inputs = {{"input", kNumbers}},
      .infer = infer_diag_part,
      .gradient = gradient_by("Diag"),
      .lower = [](const Lowering& op) -> Vals {
        const std::int64_t size = op.output_shape().elements();
        return {ir::reshape(diagonal_of(ir::reshape(op[0], {size, size})), op.output_shape())};
      },
  });
  table.push_back({
      .name = "MatrixDiag",
      .inputs = {{"diagonal"}},
      .infer = [](const OpUse& op) -> ValueInfos {
        op.expect_rank(0, 1, Shape::kMaxRank - 1);
        const Shape& shape = op.shape(0);
        return {{op.dtype(0), shape.has_rank() ? concatenate(shape, {shape[-1]}) : shape}};
      },
      .gradient = gradient_by("MatrixDiagPart"),
      .lower = [](const Lowering& op) -> Vals { return {diagonal_matrices(op[0])}; },
  });
  table.push_back({
      .name = "MatrixDiagPart",
      .inputs = {{"input"}},
      .infer = [](const OpUse& op) -> ValueInfos { return {{op.dtype(0), diagonal_shape(op)}}; },
      .gradient = [](const GradientContext& c) -> Gradients {
        return {call("MatrixSetDiag", {zeros_like(c.input(0)), c.grad()})};
      },
      .lower = [](const Lowering& op) -> Vals {
        return {ir::reshape(diagonal_of(op[0]), op.output_shape())};
      },
  });
  table.push_back({
      .name = "MatrixSetDiag",
      .inputs = {{"input"}, {"diagonal"}},
      .infer =
          [](const OpUse& op) {
            if (!diagonal_shape(op).is_compatible_with(op.shape(1))) {
              invalid("the diagonal of shape {} cannot have shape {}", op.shape(0), op.shape(1));
            }
            return like_first_input(op);
          },
      .gradient =
          [](const GradientContext& c) {
            return c.each({[&] { return repeat_op(c, {c.grad(), zeros_like(c.input(1))}); },
                           [&] { return call("MatrixDiagPart", {c.grad()}); }});
          },
      .lower = [](const Lowering& op) -> Vals { return {with_diagonal(op[0], op[1])}; },
  });
  table.push_back({
      .name = "MatrixBandPart",
      .inputs = {{"input"}, own_type("num_lower", kIndices), own_type("num_upper", kIndices)},
      .infer =
          [](const OpUse& op) {
            op.expect_rank(0, 2, Shape::kMaxRank);
            op.expect_rank(1, 0);
            op.expect_rank(2, 0);
            return like_first_input(op);
          },
      .gradient = [](const GradientContext& c) -> Gradients {
        return {repeat_op(c, {c.grad(), c.input(1), c.input(2)})};
      },
      .lower = lower_band,
  });
}

}  // namespace shardloop::ops
