#include <algorithm>

#include "compiler/passes.h"
#include "compiler/rewrite.h"
#include "ir/emit.h"

namespace shardloop::compiler {

void expand_collectives(ir::Program& program) {
  rewrite(program, [](ir::Builder& builder, const ir::Instr& instr, const Enclosures& enclosures) {
    const auto may_diverge = [](const Enclosure& around) {
      return around.owner != nullptr && around.owner->replicas > 1;
    };
    if (instr.prim == ir::Prim::kConverge && std::ranges::none_of(enclosures, may_diverge)) {
      return std::optional(ir::Vals());
    }
    if (instr.prim != ir::Prim::kAllReduce) return replace_by({});
    const ir::Val x = builder[instr.operands[0]];
    const ir::Val all = ir::collect(x, static_cast<int>(instr.ints[0]));
    return replace_by(ir::reshape(ir::reduce(ir::Prim::kAdd, all, {0}), x.shape()));
  });
}

}  // namespace shardloop::compiler
