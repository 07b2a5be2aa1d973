#include <algorithm>
#include <vector>

#include "compiler/passes.h"
#include "compiler/patterns.h"
#include "compiler/rewrite.h"
#include "ir/emit.h"
#include "ir/recurrence.h"

namespace shardloop::compiler {
namespace {

// `gradient` without its repetition over rows or steps, if it has any. Pooling leaves such a one.
ir::Val unrepeated(ir::Val gradient) {
  const ir::Val small = source_of(gradient, ir::Prim::kBroadcast);
  if (!small) return {};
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

  const UseCounts uses(program);
  for (ir::Instr* layer : layers) {
    if (uses.is_zero(layer->results.back())) layer->results.pop_back();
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
