// Stages alternate: the even ones are the host's, and the odd ones the device's. Each instruction
// goes into the earliest stage that it can.

#include "backend/pjrt/plan.h"

#include <algorithm>
#include <map>
#include <optional>
#include <ranges>
#include <set>
#include <unordered_set>

namespace shardloop::pjrt {
namespace {

using ir::Instr;
using ir::Prim;
using ir::ValueId;

// Such a value is made again in each segment that uses it, since it costs nothing there.
bool is_remade(const ir::Program& program, const Instr* instr) {
  return instr != nullptr && (instr->prim == Prim::kBroadcast || instr->prim == Prim::kIota) &&
         !program.type(instr->results[0]).is_dynamic();
}

// A step, with what its routines use of the blocks around them.
struct Draft {
  Step step;
  ir::ValueIds captures;
};

class BlockCutter {
 public:
  BlockCutter(const ir::Program& program, const Placement& placement, int& step_count)
      : program_(program), placement_(placement), step_count_(step_count) {}

  Routine cut(const ir::Block& block, ir::ValueIds params) {
    Routine routine{.params = std::move(params),
                    .results = block.results,
                    .result_slots = placement_.result_slots.at(&block)};
    own_.insert(routine.params.begin(), routine.params.end());
    for (Instr* instr : block.instrs) add(*instr);
    for (const ValueId result : block.results) need(result, routine.finished);
    for (auto& [stage, drafts] : std::views::reverse(stages_)) {
      for (auto& draft : std::views::reverse(drafts)) {
        if (finish(draft)) routine.steps.push_back(std::move(draft.step));
      }
    }
    std::ranges::reverse(routine.steps);
    for (const ValueId param : routine.params) {
      if (!needed_.contains(param)) routine.unused_params.push_back(param);
    }
    return routine;
  }

  /// After `cut`: the values of enclosing blocks that it uses.
  const ir::ValueIds& captures() const { return captures_; }

 private:
  // Gives the step of an instruction that is no part of a segment.
  std::optional<Draft> by_itself(const Instr& instr, Side side) const {
    Draft draft{{.block = {.params = instr.operands, .results = instr.results}}};
    if (side == Side::kDriven) {
      draft.step.kind = instr.prim == Prim::kIf ? Step::Kind::kIf : Step::Kind::kWhile;
    } else if (instr.prim == Prim::kPush) {
      draft.step.kind = Step::Kind::kPush;
    } else if (instr.prim == Prim::kRow && program_.type(instr.operands[1]).replicas == 1) {
      draft.step.kind = Step::Kind::kRow;
    } else {
      return std::nullopt;
    }
    for (const ir::Block& inner : instr.blocks) {
      ir::ValueIds params = inner.params;
      const auto length = placement_.burst_lengths.find(&instr);
      draft.step.in_bursts = length != placement_.burst_lengths.end();
      if (draft.step.in_bursts) params.push_back(length->second);
      BlockCutter cutter(program_, placement_, step_count_);
      draft.step.routines.push_back(cutter.cut(inner, std::move(params)));
      draft.captures.insert(draft.captures.end(), cutter.captures().begin(),
                            cutter.captures().end());
    }
    return draft;
  }

  static int stage_of(const std::unordered_map<ValueId, int>& stages, ValueId value) {
    const auto found = stages.find(value);
    return found != stages.end() ? found->second : 0;
  }

  void add(Instr& instr) {
    const Side side = placement_.sides.at(&instr);
    std::optional<Draft> alone = by_itself(instr, side);
    int earliest = 0;
    for_each_use(instr, [&](ValueId value) {
      earliest = std::max(earliest, stage_of(alone ? made_ : usable_, value));
    });
    // An effect sees the writes before it, and a write waits for whatever may fail before it.
    const bool effect = has_effect(instr);
    const bool writes = placement_.writes(instr);
    int stage = earliest;
    if (effect) stage = std::max({stage, last_effect_, last_write_});
    if (writes) stage = std::max(stage, last_fallible_);
    if ((stage % 2 == 1) != (side == Side::kDevice)) ++stage;
    if (effect) last_effect_ = stage;
    if (writes) last_write_ = std::max(last_write_, stage);
    if (effect || instr.prim == Prim::kCall || instr.prim == Prim::kCheckRange) {
      last_fallible_ = std::max(last_fallible_, stage);
    }
    for (const ValueId result : instr.results) {
      own_.insert(result);
      made_[result] = stage;
      usable_[result] = is_remade(program_, &instr) ? earliest : stage;
    }

    std::vector<Draft>& drafts = stages_[stage];
    // A dequeue can then be done ahead, and a write in place.
    const bool is_apart =
        alone || (side == Side::kHost && (instr.prim == Prim::kDequeue || writes));
    if (is_apart || !open_stages_.contains(stage)) {
      const Step::Kind kind = side == Side::kDevice ? Step::Kind::kDevice : Step::Kind::kHost;
      drafts.push_back(alone ? std::move(*alone) : Draft{{.kind = kind}});
    }
    if (is_apart) {
      open_stages_.erase(stage);
    } else {
      open_stages_.insert(stage);
    }
    if (!alone) drafts.back().step.block.instrs.push_back(&instr);
    drafts.back().step.has_effect |= effect;
  }

  // Going backwards, the first use that is met is the last.
  void need(ValueId value, ir::ValueIds& last_uses) {
    if (program_.is_constant(value) || !needed_.insert(value).second) return;
    (own_.contains(value) ? last_uses : captures_).push_back(value);
  }

  void include(Instr& instr, ir::Block& segment, std::unordered_set<ValueId>& known) const {
    for (const ir::Block& inner : instr.blocks) {
      known.insert(inner.params.begin(), inner.params.end());
      for_each_instr(inner, [&](const Instr& nested) {
        known.insert(nested.results.begin(), nested.results.end());
        for (const ir::Block& in : nested.blocks) known.insert(in.params.begin(), in.params.end());
      });
    }
    for_each_use(instr, [&](ValueId value) {
      if (program_.is_constant(value) || !known.insert(value).second) return;
      Instr* def = program_.values[value].def;
      if (is_remade(program_, def)) {
        include(*def, segment, known);
      } else {
        segment.params.push_back(value);
      }
    });
    known.insert(instr.results.begin(), instr.results.end());
    segment.instrs.push_back(&instr);
  }

  ir::Block segment_of(const std::vector<Instr*>& instrs) const {
    ir::Block segment;
    std::unordered_set<ValueId> known;
    for (Instr* instr : instrs) {
      if (!is_remade(program_, instr) || needed_.contains(instr->results[0])) {
        include(*instr, segment, known);
      }
      for (const ValueId result : instr->results) {
        if (needed_.contains(result)) segment.results.push_back(result);
      }
    }
    return segment;
  }

  void find_writes(Step& step) const {
    const ir::Block& block = step.block;
    std::map<int, int> spent_versions;
    const std::unordered_set<ValueId> consumed(step.consumed.begin(), step.consumed.end());
    for (int i = 0; i < std::ssize(block.params); ++i) {
      const auto version = placement_.versions.find(block.params[i]);
      if (version != placement_.versions.end() && consumed.contains(block.params[i])) {
        spent_versions[version->second] = i;
      }
    }
    // An effect lets other runs at the variable, so the host must not be half way through it then.
    const bool may_alias =
        step.kind == Step::Kind::kDevice || (step.kind == Step::Kind::kHost && !step.has_effect);
    step.aliases.assign(block.results.size(), -1);
    for (int i = 0; i < std::ssize(block.results); ++i) {
      const auto written = placement_.written.find(block.results[i]);
      if (written == placement_.written.end()) continue;
      for (const int slot : written->second) step.writes.emplace_back(i, slot);
      const auto spent = spent_versions.extract(written->second[0]);
      if (may_alias && spent &&
          program_.type(block.params[spent.mapped()]) == program_.type(block.results[i])) {
        step.aliases[i] = spent.mapped();
      }
    }
  }

  // Says whether the step has anything to do.
  bool finish(Draft& draft) {
    Step& step = draft.step;
    if (!step.block.instrs.empty()) {
      step.block = segment_of(step.block.instrs);
      if (step.block.instrs.empty()) return false;
    }
    for (const ValueId result : step.block.results) need(result, step.finished);
    for (const ValueId capture : draft.captures) need(capture, step.finished);
    for (const ValueId param : step.block.params) need(param, step.consumed);
    find_writes(step);
    step.index = step_count_++;
    return true;
  }

  const ir::Program& program_;
  const Placement& placement_;
  int& step_count_;

  std::map<int, std::vector<Draft>> stages_;
  /// Those whose last draft is a segment that takes more instructions.
  std::set<int> open_stages_;
  /// The stage that gives a value, and the first whose segments can use it.
  std::unordered_map<ValueId, int> made_;
  std::unordered_map<ValueId, int> usable_;
  int last_effect_ = 0;
  int last_write_ = 0;
  int last_fallible_ = 0;

  std::unordered_set<ValueId> own_;
  std::unordered_set<ValueId> needed_;
  ir::ValueIds captures_;
};

}  // namespace

Routine make_plan(const ir::Program& program, const Placement& placement) {
  int step_count = 0;
  return BlockCutter(program, placement, step_count).cut(program.main, program.main.params);
}

void for_each_step(const Routine& routine, FunctionRef<void(const Step&)> visit) {
  for (const Step& step : routine.steps) {
    visit(step);
    for (const Routine& inner : step.routines) for_each_step(inner, visit);
  }
}

}  // namespace shardloop::pjrt
