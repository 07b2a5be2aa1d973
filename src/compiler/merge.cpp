#include <algorithm>
#include <string>
#include <unordered_map>

#include "compiler/passes.h"
#include "compiler/rewrite.h"
#include "core/key.h"

namespace shardloop::compiler {
namespace {

std::string key_of(const ir::Program& program, const ir::Instr& instr) {
  const ir::Type& type = program.type(instr.results[0]);
  Key key;
  key.add(instr.prim).add(type.dtype).add(type.replicas).add(type.shape);
  key.add_list(instr.operands).add_list(instr.ints).add_list(instr.text);
  return key.bytes();
}

}  // namespace

void merge(ir::Program& program) {
  struct Known {
    ir::ValueIds values;
    const ir::Block* block;
  };
  std::unordered_map<std::string, Known> known;
  std::unordered_map<ir::ValueId, ir::ValueId> constants;
  rewrite(program, [&](ir::Builder& builder, ir::Instr& instr, const Enclosures& enclosures) {
    if (instr.prim >= ir::Prim::kCall || instr.fusion != nullptr) return replace_by({});
    // Earlier passes each made their own copies of small constants.
    for (ir::ValueId& operand : instr.operands) {
      if (!program.is_constant(operand)) continue;
      if (!constants.contains(operand)) {
        constants.emplace(operand, builder.constant(program.values[operand].constant).id());
      }
      operand = constants.at(operand);
    }
    Known& earlier = known[key_of(program, instr)];
    if (std::ranges::count(enclosures, earlier.block, &Enclosure::block) > 0) {
      ir::Vals values;
      for (const ir::ValueId value : earlier.values) values.push_back(builder[value]);
      return std::optional(values);
    }
    earlier = {instr.results, enclosures.back().block};
    return replace_by({});
  });
}

}  // namespace shardloop::compiler
