// The sum over replicas of a'b is the product of all their a's and b's laid end to end, which is
// how they are stored. That saves writing, and then reading, a whole product for each replica.

#include "compiler/passes.h"
#include "compiler/patterns.h"
#include "compiler/rewrite.h"
#include "ir/emit.h"

namespace shardloop::compiler {

void sum_products(ir::Program& program) {
  const UseCounts uses(program);
  rewrite(program, [&](ir::Builder& builder, const ir::Instr& instr, const Enclosures&) {
    if (instr.prim != ir::Prim::kAllReduce) return replace_by({});
    const ir::ValueId summed = instr.operands[0];
    const ir::Instr* product = program.def(summed, ir::Prim::kMatMul);
    if (product == nullptr || product->ints != Dims{1, 0} || !uses.is_one(summed)) {
      return replace_by({});
    }
    const ir::Val a = builder[product->operands[0]];
    const ir::Val b = builder[product->operands[1]];
    // The operands have to outlive their replica's task instead, so they must be the smaller.
    if (a.shape().rank() != 2 || a.type().replicas == 1 || b.type().replicas == 1 ||
        a.elements() + b.elements() >= builder[summed].elements()) {
      return replace_by({});
    }
    const int replicas = product->replicas;
    const auto all_rows = [&](ir::Val x) {
      return ir::reshape(ir::collect(x, replicas), {replicas * x.dims()[0], x.dims()[1]});
    };
    builder.set_origin(product->origin);
    return replace_by(ir::matmul(all_rows(a), all_rows(b), true, false));
  });
}

}  // namespace shardloop::compiler
