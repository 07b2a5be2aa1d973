#include <algorithm>

#include "compiler/passes.h"
#include "compiler/rewrite.h"
#include "shardloop/error.h"

namespace shardloop::compiler {

ir::Val folded(ir::Builder& builder, const ir::Instr& instr, Evaluator evaluator) {
  // A result may outgrow its operands only up to this many elements.
  constexpr std::int64_t kSmall = 256;
  const ir::Program& program = builder.program();
  // A broadcast is cheaper to read than its result, and tells other passes more.
  if (!is_foldable(instr.prim) || instr.prim == ir::Prim::kBroadcast) return {};
  std::vector<Tensor> operands;
  std::int64_t elements = 0;
  for (const ir::ValueId operand : instr.operands) {
    if (!program.is_constant(operand)) return {};
    elements += operands.emplace_back(program.values[operand].constant).size();
  }
  if (builder[instr.results[0]].elements() > std::max(elements, kSmall)) return {};
  try {
    return builder.constant(evaluator(program, instr, operands));
  } catch (const InvalidArgumentError&) {
    // The run reports it, if it gets that far.
    return {};
  }
}

void fold(ir::Program& program, Evaluator evaluator) {
  rewrite(program, [&](ir::Builder& builder, const ir::Instr& instr, const Enclosures&) {
    return replace_by(folded(builder, instr, evaluator));
  });
}

}  // namespace shardloop::compiler
