// Matrix products, single and batched.

#include <algorithm>

#include "ops/rules.h"

namespace shardloop {
namespace ops {
namespace {

// Whether each operand is transposed, under either op's names for that.
MatMulOptions turns(const Attrs& attrs) {
  const bool batched = attrs.contains("adj_x");
  return {std::get<bool>(attrs.at(batched ? "adj_x" : "transpose_a")),
          std::get<bool>(attrs.at(batched ? "adj_y" : "transpose_b"))};
}

Shape batch_of(const Shape& shape) { return Dims(shape.dims().begin(), shape.dims().end() - 2); }

ValueInfos infer_matmul(const OpUse& op) {
  const bool batched = op.def().name != "MatMul";
  for (const int i : {0, 1}) op.expect_rank(i, 2, batched ? Shape::kMaxRank : 2);
  const Shape a = op.shape(0).has_rank() ? op.shape(0) : shape_of_rank(2);
  const Shape b = op.shape(1).has_rank() ? op.shape(1) : shape_of_rank(2);
  const auto [ta, tb] = turns(op.attrs());
  if (!Shape{a[ta ? -2 : -1]}.is_compatible_with({b[tb ? -1 : -2]})) {
    invalid("inner sizes differ, {}{} and {}{}", a, ta ? " transposed" : "", b,
            tb ? " transposed" : "");
  }
  if (batched && !(op.shape(0).has_rank() && op.shape(1).has_rank())) {
    return {{op.dtype(0), Shape::unknown()}};
  }
  const Shape batch = broadcast_shapes(batch_of(a), batch_of(b));
  return {{op.dtype(0), concatenate(batch, {a[ta ? -1 : -2], b[tb ? -2 : -1]})}};
}

Vals lower_matmul(const Lowering& op) {
  const auto [ta, tb] = turns(op.attrs());
  const Shape batch = batch_of(op.output_shape());
  const auto stacked = [&](Val x) {
    const Shape matrix{x.shape()[-2], x.shape()[-1]};
    return ir::reshape(ir::broadcast(x, concatenate(batch, matrix)),
                       with_axis(matrix, 0, batch.elements()));
  };
  Val a = stacked(op[0]);
  Val b = stacked(op[1]);
  if (!is_floating(op.dtype(0))) {
    // Integer products are rare, so they are left to a fused sum over [batch, rows, inner,
    // columns].
    a = ta ? ir::transpose(a, {0, 2, 1}) : a;
    b = tb ? ir::transpose(b, {0, 2, 1}) : b;
    const Val terms =
        ir::reshape(a, with_axis(a.shape(), 3, 1)) * ir::reshape(b, with_axis(b.shape(), 1, 1));
    return {ir::reshape(ir::reduce(Prim::kAdd, terms, {2}), op.output_shape())};
  }
  // Rows that all meet one matrix are one tall matrix.
  if (batch.elements() == 1 || (!ta && batch_of(op.shape(1)).elements() == 1)) {
    a = ir::reshape(op[0], {a.dims()[0] * a.dims()[1], a.dims()[2]});
    b = ir::reshape(op[1], without_axis(b.shape(), 0));
  }
  return {ir::reshape(ir::matmul(a, b, ta, tb), op.output_shape())};
}

Gradients matmul_gradient(const GradientContext& c) {
  const bool ta = turns(c.node().attrs).transpose_a;
  const bool tb = turns(c.node().attrs).transpose_b;
  const Value a = c.input(0);
  const Value b = c.input(1);
  const Value g = c.grad();
  const auto summed = [&](const Value& all, const Value& x) {
    return c.node().def->name == "MatMul" ? all : sum_to_shape_of(all, x);
  };
  const auto by_b = [&] {
    Value left = a;
    Value right = g;
    // One product over all the rows, rather than a sum of one for each matrix.
    if (!ta && b.shape().has_rank() && b.shape().rank() == 2 && a.shape().has_rank() &&
        a.shape().rank() > 2) {
      const Value rows = reduce_prod(slice(shape_of(a), {0}, {a.shape().rank() - 1}));
      left = reshape(a, stack({rows, gather(shape_of(b), tb ? 1 : 0)}));
      right = reshape(g, stack({rows, gather(shape_of(b), tb ? 0 : 1)}));
    }
    return summed(tb ? matmul(right, left, {true, ta}) : matmul(left, right, {!ta, false}), b);
  };
  return c.each(
      {[&] { return summed(ta ? matmul(b, g, {tb, true}) : matmul(g, b, {false, !tb}), a); },
       by_b});
}

bool is_matrix(const Operand& operand) {
  Shape shape;
  if (const auto* tensor = std::get_if<Tensor>(&operand.content())) shape = tensor->shape();
  if (const auto* value = std::get_if<Value>(&operand.content())) {
    const bool handle = value->dtype() == DType::kResource;
    shape = handle ? graph::Access::node(value->op()).state_info().shape : value->shape();
  }
  return shape.has_rank() && shape.rank() <= 2;
}

}  // namespace

void define_matrix_ops(OpTable& table) {
  for (const bool batched : {false, true}) {
    table.push_back({
        .name = batched ? "BatchMatMulV2" : "MatMul",
        .inputs = {{batched ? "x" : "a", kSigned}, {batched ? "y" : "b", kSigned}},
        .attrs = {{batched ? "adj_x" : "transpose_a", false},
                  {batched ? "adj_y" : "transpose_b", false}},
        .infer = infer_matmul,
        .gradient = matmul_gradient,
        .lower = lower_matmul,
    });
  }
}

}  // namespace ops

Value matmul(const Operand& a, const Operand& b, MatMulOptions options, const Name& name) {
  const auto [ta, tb] = options;
  if (ops::is_matrix(a) && ops::is_matrix(b)) {
    return ops::call("MatMul", {a, b}, {{"transpose_a", ta}, {"transpose_b", tb}}, name);
  }
  return ops::call("BatchMatMulV2", {a, b}, {{"adj_x", ta}, {"adj_y", tb}}, name, "MatMul");
}

}  // namespace shardloop
