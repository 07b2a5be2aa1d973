// Stages alternate: the even ones run once, and the odd ones on each replica. Replicas' work and
// effects come as early as they can. The rest comes as late, so that variables are updated after
// their last use.

#include <algorithm>
#include <numeric>
#include <unordered_map>
#include <vector>

#include "compiler/passes.h"

namespace shardloop::compiler {
namespace {

using ir::Instr;

// For each instruction, the positions of those that it must follow.
std::vector<std::vector<int>> find_predecessors(const ir::Program& program,
                                                const std::vector<Instr*>& instrs) {
  std::unordered_map<const Instr*, int> positions;
  std::vector<std::vector<int>> predecessors(instrs.size());
  int last_effect = -1;
  for (int i = 0; i < std::ssize(instrs); ++i) {
    for_each_use(*instrs[i], [&](ir::ValueId value) {
      const auto found = positions.find(program.def(value));
      if (found != positions.end()) predecessors[i].push_back(found->second);
    });
    if (has_effect(*instrs[i])) {
      if (last_effect >= 0) predecessors[i].push_back(last_effect);
      last_effect = i;
    }
    positions.emplace(instrs[i], i);
  }
  return predecessors;
}

void schedule_block(const ir::Program& program, ir::Block& block) {
  for (Instr* instr : block.instrs) {
    for (ir::Block& inner : instr->blocks) schedule_block(program, inner);
  }
  const std::vector<Instr*> instrs = block.instrs;
  if (std::ranges::none_of(instrs, &Instr::is_per_replica)) return;
  const std::vector<std::vector<int>> predecessors = find_predecessors(program, instrs);

  std::vector<int> stages(instrs.size());
  for (std::size_t i = 0; i < instrs.size(); ++i) {
    int stage = 0;
    for (const int before : predecessors[i]) stage = std::max(stage, stages[before]);
    stages[i] = stage + ((stage % 2 == 1) != instrs[i]->is_per_replica() ? 1 : 0);
  }
  std::vector<int> latest(instrs.size(), (std::ranges::max(stages) + 1) / 2 * 2);
  for (std::size_t i = instrs.size(); i-- > 0;) {
    if (!instrs[i]->is_per_replica() && !has_effect(*instrs[i])) stages[i] = latest[i];
    for (const int before : predecessors[i]) {
      latest[before] = std::min(latest[before], stages[i] / 2 * 2);
    }
  }

  std::vector<int> order(instrs.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](int i) { return stages[i]; });
  std::ranges::transform(order, block.instrs.begin(), [&](int i) { return instrs[i]; });
}

}  // namespace

void schedule(ir::Program& program) { schedule_block(program, program.main); }

}  // namespace shardloop::compiler
