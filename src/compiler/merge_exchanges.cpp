// An instruction's level is the number of exchanges that it has to wait for in turn. Each level's
// work comes first, and then its exchanges, as one. So a step sends all its gradients together.

#include <algorithm>
#include <unordered_map>
#include <utility>
#include <vector>

#include "compiler/host_passes.h"

namespace shardloop::compiler {
namespace {

bool is_exchange(const ir::Instr* instr) { return instr->prim == ir::Prim::kExchange; }

void absorb_exchange(ir::Program& program, ir::Instr& into, const ir::Instr& other) {
  into.operands.insert(into.operands.end(), other.operands.begin(), other.operands.end());
  into.ints.insert(into.ints.end(), other.ints.begin() + 1, other.ints.end());
  for (const ir::ValueId result : other.results) {
    into.results.push_back(result);
    program.values[result].def = &into;
  }
}

void merge_exchanges_of_block(ir::Program& program, ir::Block& block) {
  for (ir::Instr* instr : block.instrs) {
    for (ir::Block& inner : instr->blocks) merge_exchanges_of_block(program, inner);
  }
  if (std::ranges::count_if(block.instrs, is_exchange) < 2) return;

  std::unordered_map<const ir::Instr*, int> levels;
  int of_effects = 0;
  for (const ir::Instr* instr : block.instrs) {
    const bool effect = has_effect(*instr);
    int level = effect ? of_effects : 0;
    for_each_use(*instr, [&](ir::ValueId value) {
      const auto found = levels.find(program.def(value));
      if (found == levels.end()) return;
      level = std::max(level, found->second + (is_exchange(found->first) ? 1 : 0));
    });
    levels.emplace(instr, level);
    // An exchange follows the effects before it, but those after it need only its results.
    if (effect && !is_exchange(instr)) of_effects = level;
  }

  std::vector<ir::Instr*> instrs = std::exchange(block.instrs, {});
  std::ranges::stable_sort(instrs, {}, [&](const ir::Instr* instr) {
    return std::pair(levels.at(instr), is_exchange(instr));
  });
  for (ir::Instr* instr : instrs) {
    ir::Instr* last = block.instrs.empty() ? nullptr : block.instrs.back();
    if (last != nullptr && is_exchange(last) && is_exchange(instr) &&
        levels.at(last) == levels.at(instr)) {
      absorb_exchange(program, *last, *instr);
    } else {
      block.instrs.push_back(instr);
    }
  }
}

}  // namespace

void merge_exchanges(ir::Program& program) { merge_exchanges_of_block(program, program.main); }

}  // namespace shardloop::compiler
