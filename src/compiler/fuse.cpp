// Groups grow backwards from their last instruction, which also gives them their place. An
// instruction joins the first group that reads it in order, provided nothing needs it sooner; if
// something needs it later, it is one of the group's outputs. Reshapes mean nothing in a group's
// flat index space, and other changes of layout become the strides that it reads with. A gather of
// long rows that only one group reads is done by that group, a tile at a time.

#include <algorithm>
#include <limits>
#include <memory>
#include <unordered_map>
#include <unordered_set>
#include <utility>
#include <vector>

#include "compiler/indirect_input.h"
#include "compiler/passes.h"
#include "compiler/patterns.h"

namespace shardloop::compiler {
namespace {

using ir::Instr;
using ir::Prim;
using ir::ValueId;

// More steps than this would crowd their tiles out of the first-level cache.
constexpr std::size_t kMaxSteps = 64;
constexpr std::size_t kMaxLayoutChain = 8;
// Shorter rows take longer to find than to copy.
constexpr std::int64_t kMinLookupWidth = 16;
constexpr int kNever = std::numeric_limits<int>::max();

bool is_layout(Prim prim) { return prim == Prim::kReshape || is_strided(prim); }

// Who reads a value. Groups are named by their position.
struct Demand {
  int group = kNever;  // The first group to read it in order.
  int other = kNever;  // The first position at which it is read otherwise.

  void add_group(int position) {
    if (position != group) other = std::min(other, std::max(group, position));
    group = std::min(group, position);
  }
  void add_other(int position) { other = std::min(other, position); }
};

class Fuser {
 public:
  Fuser(ir::Program& program, ir::Block& block)
      : program_(program), block_(block), groups_(block.instrs.size()) {}

  void run() {
    const int count = static_cast<int>(block_.instrs.size());
    for (const ValueId result : block_.results) demands_[result].add_other(count);
    for (int position = count - 1; position >= 0; --position) place(position);

    // A change of layout waits for its operand, if that has moved to a later group.
    std::vector<std::vector<Instr*>> waiting(count);
    std::vector<Instr*> instrs;
    for (int position = 0; position < count; ++position) {
      Instr* instr = block_.instrs[position];
      const auto moved = is_layout(instr->prim) ? moved_.find(instr->operands[0]) : moved_.end();
      if (moved != moved_.end() && moved->second > position) {
        const int later = moved->second;
        waiting[later].push_back(instr);
        moved_.emplace(instr->results[0], later);
      } else if (!groups_[position].empty()) {
        instrs.push_back(build(groups_[position], position));
      } else if (!is_elementwise(instr->prim)) {
        instrs.push_back(instr);
      }
      instrs.insert(instrs.end(), waiting[position].begin(), waiting[position].end());
    }
    block_.instrs = std::move(instrs);
  }

 private:
  // An error has to name its own op, so such an instruction ends its group.
  bool may_fail(const Instr& instr) const {
    return (instr.prim == Prim::kFloorDiv || instr.prim == Prim::kFloorMod ||
            instr.prim == Prim::kPow) &&
           is_integer(program_.type(instr.results[0]).dtype);
  }

  bool is_lookup(const Instr& instr) {
    if (instr.prim != Prim::kGather) return false;
    const ir::Type& rows = program_.type(instr.results[0]);
    const Demand& demand = demands_[instr.results[0]];
    // If the table were changed before the group ran, all of it would have to be copied.
    const auto next = changes_.find(unshaped(instr.operands[0]));
    return rows.shape[0] == 1 && rows.shape[1] > 1 && rows.shape[2] >= kMinLookupWidth &&
           is_floating(rows.dtype) && demand.group != kNever && demand.other == kNever &&
           (next == changes_.end() || next->second > demand.group);
  }

  // Element-wise work changes a value in place only if that is a variable's or a loop's.
  void note_changes(const Instr& instr, int position) {
    if (is_layout(instr.prim) || instr.prim == Prim::kGather || instr.prim == Prim::kReduce) return;
    for_each_use(instr, [&](ValueId value) {
      const ValueId root = unshaped(value);
      if (!is_elementwise(instr.prim) || program_.def(root) == nullptr) changes_[root] = position;
    });
  }

  void place(int position) {
    Instr& instr = *block_.instrs[position];
    if (is_lookup(instr)) lookups_.insert(&instr);
    note_changes(instr, position);
    if (!is_elementwise(instr.prim) && !is_layout(instr.prim) && instr.prim != Prim::kReduce) {
      for_each_use(instr, [&](ValueId value) { demands_[value].add_other(position); });
      return;
    }
    const Demand demand = demands_[instr.results[0]];
    if (is_layout(instr.prim)) {
      Demand& source = demands_[instr.operands[0]];
      source.add_other(demand.other);
      if (instr.prim == Prim::kReshape) {
        source.add_group(demand.group);
      } else {
        source.add_other(demand.group);
      }
      return;
    }
    const bool joins = is_elementwise(instr.prim) && !may_fail(instr) &&
                       demand.group < demand.other && groups_[demand.group].size() < kMaxSteps &&
                       groups_[demand.group][0]->replicas == instr.replicas;
    const int group = joins ? demand.group : position;
    groups_[group].push_back(&instr);
    moved_[instr.results[0]] = group;
    for (const ValueId operand : instr.operands) demands_[operand].add_group(group);
  }

  // The furthest value that `value` can be read from through strides alone.
  std::pair<ValueId, ir::Access> input_for(ValueId value) const {
    std::vector<const Instr*> chain;
    for (const Instr* def = program_.def(value);
         def != nullptr && is_layout(def->prim) && chain.size() < kMaxLayoutChain;
         def = program_.def(def->operands[0])) {
      chain.push_back(def);
    }
    for (;; chain.pop_back()) {
      const ValueId source = chain.empty() ? value : chain.back()->operands[0];
      std::optional access = ir::Access::whole(program_.type(source).shape.dims());
      for (auto link = chain.rbegin(); access && link != chain.rend(); ++link) {
        access = access_after(program_, **link, *access);
      }
      if (access) return {source, access->collapsed()};
    }
  }

  ValueId unshaped(ValueId value) const { return compiler::unshaped(program_, value); }

  Instr* build(std::vector<Instr*> members, int position) {
    std::ranges::reverse(members);
    const Instr& last = *members.back();
    Instr& fused = program_.storage.emplace_back(
        Instr{.prim = Prim::kFused, .replicas = last.replicas, .origin = last.origin});
    auto fusion = std::make_shared<ir::Fusion>();
    fusion->elements = program_.type(last.operands[0]).shape.elements();

    std::unordered_map<ValueId, int> arguments;
    std::unordered_map<ValueId, int> steps;
    for (const Instr* member : members) {
      for (const ValueId operand : member->operands) {
        if (steps.contains(unshaped(operand)) || arguments.contains(operand)) continue;
        const int input = arguments[operand] = static_cast<int>(fused.operands.size());
        if (const Instr* gather = program_.def(unshaped(operand)); lookups_.contains(gather)) {
          const Shape& rows = program_.type(gather->results[0]).shape;
          fused.operands.insert(fused.operands.end(), {gather->operands[0], gather->operands[1]});
          const IndirectInput picked(rows[1], rows[2]);
          fusion->inputs.insert(fusion->inputs.end(), {picked.matrix, picked.companion});
          fusion->lookups.push_back({input, input + 1});
          continue;
        }
        auto [source, access] = input_for(operand);
        fused.operands.push_back(source);
        fusion->inputs.push_back(std::move(access));
      }
      steps.emplace(member->results[0], static_cast<int>(steps.size()));
    }
    const auto argument = [&](ValueId value) {
      const auto step = steps.find(unshaped(value));
      return step == steps.end() ? arguments.at(value)
                                 : static_cast<int>(fused.operands.size()) + step->second;
    };

    for (const Instr* member : members) {
      const ValueId result = member->results[0];
      if (member->prim == Prim::kReduce) {
        const Dims& dims = program_.type(member->operands[0]).shape.dims();
        fusion->reduction = {static_cast<Prim>(member->ints[0]),
                             argument(member->operands[0]),
                             {dims[0], dims[1], dims[2]}};
      } else {
        ir::Fusion::Step& step = fusion->steps.emplace_back(
            ir::Fusion::Step{member->prim, program_.type(result).dtype, {}});
        for (const ValueId operand : member->operands) step.arguments.push_back(argument(operand));
        const Demand& demand = demands_.at(result);
        if (demand.group == position && demand.other == kNever) continue;
        fusion->outputs.push_back(argument(result));
      }
      fused.results.push_back(result);
      program_.values[result].def = &fused;
    }
    fused.fusion = std::move(fusion);
    return &fused;
  }

  ir::Program& program_;
  ir::Block& block_;
  std::vector<std::vector<Instr*>> groups_;  // By position; each from its last member back.
  std::unordered_map<ValueId, Demand> demands_;
  std::unordered_map<ValueId, int> changes_;  // The first position so far that might change it.
  std::unordered_set<const Instr*> lookups_;
  std::unordered_map<ValueId, int> moved_;  // Where each member's result is now computed.
};

void fuse_block(ir::Program& program, ir::Block& block) {
  for (Instr* instr : block.instrs) {
    for (ir::Block& inner : instr->blocks) fuse_block(program, inner);
  }
  Fuser(program, block).run();
}

}  // namespace

void fuse(ir::Program& program) {
  fuse_block(program, program.main);
  prune(program);
}

}  // namespace shardloop::compiler
