#include <algorithm>
#include <vector>

#include "compiler/passes.h"
#include "compiler/rewrite.h"
#include "ir/emit.h"
#include "ir/recurrence.h"

namespace shardloop::compiler {
namespace {

// `gradient` without its repetition over rows or steps, if it has any. Pooling leaves such a one.
ir::Val unrepeated(ir::Val gradient) {
  const ir::Instr* repeat = gradient.builder().program().def(gradient.id(), ir::Prim::kBroadcast);
  if (repeat == nullptr) return {};
  const ir::Val small = gradient.builder()[repeat->operands[0]];
  Dims dims = small.dims();
  dims.insert(dims.begin(), gradient.dims().size() - dims.size(), 1);
  dims.back() = gradient.dims().back();
  return dims == gradient.dims() ? ir::Val() : ir::broadcast(small, dims);
}

}  // namespace

void trim_recurrences(ir::Program& program) {
  std::vector<ir::Instr*> layers;
  for_each_instr(program.main, [&](ir::Instr& instr) {
    if (instr.prim == ir::Prim::kRecur || instr.prim == ir::Prim::kRecurBack) {
      layers.push_back(&instr);
    }
  });
  if (layers.empty()) return;

  std::vector<bool> used(program.values.size());
  const auto use = [&](ir::ValueId value) { used[value] = true; };
  for (const ir::Instr* instr : program.main.instrs) for_each_use(*instr, use);
  std::ranges::for_each(program.main.results, use);
  for (ir::Instr* layer : layers) {
    if (!used[layer->results.back()]) layer->results.pop_back();
  }

  rewrite(program, [&](ir::Builder& builder, const ir::Instr& instr, const Enclosures&) {
    if (instr.prim != ir::Prim::kRecurBack) return replace_by({});
    const ir::Val small = unrepeated(builder[instr.operands[ir::kRecurSequenceGradient]]);
    if (!small) return replace_by({});
    ir::Instr leaner = instr;
    leaner.operands[ir::kRecurSequenceGradient] = small.id();
    std::vector<ir::Type> types;
    types.reserve(instr.results.size());
    for (const ir::ValueId result : instr.results) types.push_back(program.type(result));
    return std::optional(builder.emit_exactly(leaner, types));
  });
}

}  // namespace shardloop::compiler
