// Matrix products.

#include "ops/rules.h"

namespace shardloop {
namespace ops {
namespace {

ValueInfos infer_matmul(const OpUse& op) {
  op.expect_rank(0, 2);
  op.expect_rank(1, 2);
  const Shape a = merge_shapes(op.shape(0), shape_of_rank(2));
  const Shape b = merge_shapes(op.shape(1), shape_of_rank(2));
  const int a_inner = op.attr<bool>("transpose_a") ? 0 : 1;
  const int b_inner = op.attr<bool>("transpose_b") ? 1 : 0;
  if (!Shape{a[a_inner]}.is_compatible_with({b[b_inner]})) {
    invalid("inner sizes differ, {}{} and {}{}", a, a_inner == 0 ? " transposed" : "", b,
            b_inner == 1 ? " transposed" : "");
  }
  return {{op.dtype(0), {a[1 - a_inner], b[1 - b_inner]}}};
}

Vals lower_matmul(const Lowering& op) {
  const bool ta = op.attr<bool>("transpose_a");
  const bool tb = op.attr<bool>("transpose_b");
  if (is_floating(op.dtype(0))) return {ir::matmul(op[0], op[1], ta, tb)};
  // Integer products are rare, so they are left to a fused sum over [rows, inner, columns].
  const Val a = ta ? ir::transpose(op[0], {1, 0}) : op[0];
  const Val b = tb ? ir::transpose(op[1], {1, 0}) : op[1];
  const Val terms = ir::reshape(a, with_axis(a.shape(), 2, 1)) * b;
  return {ir::reshape(ir::reduce(Prim::kAdd, terms, {1}), op.output_shape())};
}

Gradients matmul_gradient(const GradientContext& c) {
  const bool ta = c.attr<bool>("transpose_a");
  const bool tb = c.attr<bool>("transpose_b");
  const Value a = c.input(0);
  const Value b = c.input(1);
  const Value g = c.grad();
  return c.each({[&] { return ta ? matmul(b, g, {tb, true}) : matmul(g, b, {false, !tb}); },
                 [&] { return tb ? matmul(g, a, {true, ta}) : matmul(a, g, {!ta, false}); }});
}

}  // namespace

void define_matrix_ops(OpTable& table) {
  table.push_back({
      .name = "MatMul",
      .inputs = {{"a", kSigned}, {"b", kSigned}},
      .attrs = {{"transpose_a", false}, {"transpose_b", false}},
      .infer = infer_matmul,
      .gradient = matmul_gradient,
      .lower = lower_matmul,
  });
}

}  // namespace ops

Value matmul(const Operand& a, const Operand& b, MatMulOptions options, const Name& name) {
  return ops::call("MatMul", {a, b},
                   {{"transpose_a", options.transpose_a}, {"transpose_b", options.transpose_b}},
                   name);
}

}  // namespace shardloop
