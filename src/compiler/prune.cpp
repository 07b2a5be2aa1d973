#include <unordered_map>
#include <utility>
#include <vector>

#include "compiler/passes.h"

namespace shardloop::compiler {
namespace {

using ir::Block;
using ir::Instr;
using ir::ValueId;

// The operand, parameters, block results and result at one position of an If or While live or die
// together.
class Pruner {
 public:
  explicit Pruner(ir::Program& program) : program_(program), live_(program.values.size()) {}

  void run() {
    find_effects(program_.main);
    for (const ValueId result : program_.main.results) keep(result);
    while (!pending_.empty()) {
      const ValueId value = pending_.back();
      pending_.pop_back();
      if (const auto found = positions_.find(value); found != positions_.end()) {
        keep_position(*found->second.first, found->second.second);
      }
      if (const Instr* def = program_.def(value)) keep(*def);
    }
    sweep(program_.main);
  }

 private:
  bool find_effects(const Block& block) {
    bool any = false;
    for (const Instr* instr : block.instrs) {
      bool effect = instr->blocks.empty() && has_effect(*instr);
      for (const Block& inner : instr->blocks) {
        effect = find_effects(inner) || effect;
        for (std::size_t i = 0; i < instr->results.size(); ++i) {
          positions_[instr->results[i]] = {instr, i};
          if (i < inner.params.size()) positions_[inner.params[i]] = {instr, i};
        }
      }
      if (effect) keep(*instr);
      any = any || effect;
    }
    return any;
  }

  void keep(ValueId value) {
    if (!live_[value]) pending_.push_back(value);
    live_[value] = true;
  }

  void keep(const Instr& instr) {
    if (is_control_flow(instr.prim)) {
      keep(instr.results[0]);
      return;
    }
    for (const ValueId operand : instr.operands) keep(operand);
    // Its first result stands for the instruction.
    if (!instr.results.empty()) live_[instr.results[0]] = true;
  }

  void keep_position(const Instr& instr, std::size_t index) {
    keep(instr.results[index]);
    if (index < instr.operands.size()) keep(instr.operands[index]);
    for (const Block& block : instr.blocks) keep(block.results[index]);
  }

  void sweep(Block& block) {
    std::erase_if(block.instrs, [&](const Instr* instr) {
      return instr->results.empty() ? !has_effect(*instr) : !live_[instr->results[0]];
    });
    for (Instr* instr : block.instrs) {
      if (instr->blocks.empty()) continue;
      const ir::ValueIds results = instr->results;
      const auto filter = [&](ir::ValueIds& values) {
        std::size_t kept = 0;
        for (std::size_t i = 0; i < values.size(); ++i) {
          if (live_[results[i]]) values[kept++] = values[i];
        }
        values.resize(kept);
      };
      filter(instr->operands);
      filter(instr->results);
      for (Block& inner : instr->blocks) {
        filter(inner.params);
        filter(inner.results);
        sweep(inner);
      }
    }
  }

  ir::Program& program_;
  std::vector<bool> live_;
  ir::ValueIds pending_;
  std::unordered_map<ValueId, std::pair<const Instr*, std::size_t>> positions_;
};

}  // namespace

void prune(ir::Program& program) { Pruner(program).run(); }

}  // namespace shardloop::compiler
