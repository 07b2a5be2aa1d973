#include "backend/pjrt/placement.h"

#include <algorithm>
#include <array>
#include <optional>
#include <unordered_set>
#include <utility>

#include "backend/hlo/module.h"
#include "ir/emit.h"
#include "ir/ranges.h"

namespace shardloop::pjrt {
namespace {

using ir::Instr;
using ir::Prim;
using ir::ValueId;

// Makes `loop` hold one inner loop, which takes up to a given number of its steps.
ValueId rewrite_as_bursts(ir::Program& program, Instr& loop) {
  ir::Builder builder(program);
  builder.set_origin(loop.origin);
  const ir::Type count{DType::kInt32, Shape()};
  const ir::Type flag = program.type(loop.operands[0]);
  ir::Block steps = std::move(loop.blocks[0]);
  ir::Block& burst = loop.blocks[0] = {};
  std::vector<ir::Type> types{flag};
  for (const ValueId operand : loop.operands) {
    burst.params.push_back(builder.new_value(types.emplace_back(program.type(operand))).id());
  }
  types.push_back(count);
  {
    const ir::Builder::InBlock inside(builder, steps);
    const ir::Val left = builder.new_value(count);
    const ir::Val next = left - 1.0;
    const ir::Val goes_on = ir::elementwise(Prim::kAnd, {builder[steps.results[0]], 0.0 < next});
    steps.params.insert(steps.params.begin(), builder.new_value(flag).id());
    steps.params.push_back(left.id());
    steps.results.insert(steps.results.begin(), goes_on.id());
    steps.results.push_back(next.id());
  }
  const ValueId length = builder.new_value(count).id();
  Instr inner{.prim = Prim::kWhile, .operands = burst.params, .blocks = {std::move(steps)}};
  inner.operands.insert(inner.operands.begin(), burst.params[0]);
  inner.operands.push_back(length);
  const ir::Builder::InBlock inside(builder, burst);
  const ir::ValueIds results = ids_of(builder.emit_exactly(std::move(inner), types));
  burst.results.assign(results.begin() + 1, results.end() - 1);
  return length;
}

bool is_or_holds(const Instr& instr, bool (*test)(const Instr&)) {
  bool found = test(instr);
  for (const ir::Block& block : instr.blocks) {
    for_each_instr(block, [&](const Instr& inner) { found = found || test(inner); });
  }
  return found;
}

bool is_recurrent(const Instr& instr) {
  return instr.prim == Prim::kRecur || instr.prim == Prim::kRecurBack ||
         (instr.prim == Prim::kCall && instr.text.starts_with("Recurrence"));
}

bool holds_recurrence(const Instr& instr) { return is_or_holds(instr, is_recurrent); }

bool is_product_or_window(const Instr& instr) {
  const auto names = [&](const char* part) { return instr.text.find(part) != std::string::npos; };
  constexpr std::array kHeavyOps{"MatMul", "Conv2", "Einsum", "BatchFunction"};
  return instr.prim == Prim::kMatMul ||
         (instr.prim >= Prim::kConvolve && instr.prim <= Prim::kMaxUnpool) ||
         (instr.prim == Prim::kCall && std::ranges::any_of(kHeavyOps, names));
}

// Each back end lays out what a recurrent layer saves for its gradient in its own way, so if any
// such work falls to the host, all does.
bool host_has_recurrences(const ir::Program& program) {
  bool any = false;
  for_each_instr(program.main, [&](const Instr& instr) {
    const bool stays_whole = instr.blocks.empty() || instr.replicas > 1;
    any = any || (stays_whole && holds_recurrence(instr) && !hlo::runs_on_device(program, instr));
  });
  return any;
}

class Placer {
 public:
  Placer(ir::Program& program, int devices)
      : program_(program),
        devices_(devices),
        ranges_(program),
        host_recurs_(host_has_recurrences(program)) {}

  Placement run() {
    ir::Block& main = program_.main;
    choose_sides(main);
    std::vector<int> slots(program_.fetch_count(), kNoSlot);
    for (int slot = 0; slot < std::ssize(program_.state); ++slot) {
      placement_.versions[main.params[program_.feed_count() + slot]] = slot;
      if (program_.state[slot].written) slots.push_back(slot);
    }
    follow_state(main, slots);
    at_hand_.insert(main.params.begin(), main.params.begin() + program_.feed_count());
    find_movable(main);
    while (!wanted_.empty()) {
      const ValueId value = wanted_.back();
      wanted_.pop_back();
      if (served_.insert(value).second) serve(value);
    }
    return std::move(placement_);
  }

 private:
  // Such as one over the positions of a sequence.
  bool is_short(const Instr& loop) {
    constexpr std::int64_t kMostStepsAtOnce = 1024;
    const std::optional<ir::Trips> trips = ranges_.trips(loop);
    return trips && trips->count <= kMostStepsAtOnce;
  }

  void choose_sides(const ir::Block& block) {
    for (Instr* instr : block.instrs) {
      const bool fits =
          hlo::runs_on_device(program_, *instr) && !(host_recurs_ && holds_recurrence(*instr));
      Side& side = placement_.sides[instr] = fits ? Side::kDevice : Side::kHost;
      // Replicas that may go different ways stay together, on one side.
      if (instr->blocks.empty() || instr->replicas > 1) continue;
      if (!fits) {
        side = Side::kDriven;
        for (const ir::Block& inner : instr->blocks) choose_sides(inner);
      } else if (instr->prim == Prim::kWhile && !is_short(*instr)) {
        side = Side::kDriven;
        placement_.burst_lengths[instr] = rewrite_as_bursts(program_, *instr);
        placement_.sides[instr->blocks[0].instrs[0]] = Side::kDevice;
      }
    }
  }

  void note_write(ValueId value, int slot) {
    if (slot == kNoSlot || program_.def(value) == nullptr) return;
    std::vector<int>& slots = placement_.written[value];
    if (std::ranges::count(slots, slot) == 0) slots.push_back(slot);
    placement_.versions.emplace(value, slot);
  }

  // A variable that a driven loop carries is updated by each step, as on the native back end.
  void follow_state(const ir::Block& block, const std::vector<int>& slots) {
    placement_.result_slots[&block] = slots;
    const std::unordered_set<const Instr*> own(block.instrs.begin(), block.instrs.end());
    const auto note = [&](ValueId value, int slot) {
      if (own.contains(program_.def(value))) note_write(value, slot);
    };
    for (std::size_t i = 0; i < slots.size(); ++i) note(block.results[i], slots[i]);
    for (std::size_t at = block.instrs.size(); at-- > 0;) {
      const Instr& instr = *block.instrs[at];
      if (placement_.sides.at(&instr) != Side::kDriven) continue;
      std::vector<int> inner_slots(instr.results.size(), kNoSlot);
      for (std::size_t i = 0; i < instr.operands.size(); ++i) {
        const auto found = placement_.written.find(instr.results[i]);
        if (found == placement_.written.end()) continue;
        inner_slots[i] = found->second[0];
        note(instr.operands[i], inner_slots[i]);
        for (const ir::Block& inner : instr.blocks) {
          placement_.versions[inner.params[i]] = inner_slots[i];
        }
      }
      for (const ir::Block& inner : instr.blocks) follow_state(inner, inner_slots);
    }
  }

  bool is_tiny(ValueId value) const {
    constexpr std::int64_t kTinyElements = 16;
    const ir::Type& type = program_.type(value);
    return !type.is_dynamic() && type.shape.elements() <= kTinyElements;
  }

  // Light work may move to the host if that has its operands, or can have them without waiting for
  // the same block's work on the device.
  void find_movable(const ir::Block& block) {
    std::unordered_set<ValueId> from_device;
    const auto is_at_hand = [&](ValueId value) {
      return program_.is_constant(value) || at_hand_.contains(value) ||
             (is_tiny(value) && !from_device.contains(value));
    };
    for (const Instr* instr : block.instrs) {
      const Side side = placement_.sides.at(instr);
      if (side == Side::kDriven) {
        follow_driven(*instr);
      } else if (side == Side::kHost) {
        at_hand_.insert(instr->results.begin(), instr->results.end());
        // A stack's rows stay where they are.
        if (instr->prim != Prim::kPush) for_each_use(*instr, [&](ValueId v) { want(v); });
      } else if (instr->blocks.empty() && !is_heavy(*instr) && !placement_.writes(*instr) &&
                 std::ranges::all_of(instr->operands, is_at_hand)) {
        movable_.insert(instr);
        at_hand_.insert(instr->results.begin(), instr->results.end());
        // Each device is then sent only its own replicas' rows.
        if (instr->prim == Prim::kDistribute && devices_ > 1 && !is_tiny(instr->operands[0])) {
          want(instr->results[0]);
        }
      } else {
        from_device.insert(instr->results.begin(), instr->results.end());
      }
    }
  }

  void follow_driven(const Instr& instr) {
    want(instr.operands[0]);
    if (instr.prim == Prim::kWhile) want(instr.blocks[0].results[0]);
    for (const ir::Block& inner : instr.blocks) {
      for (std::size_t i = 0; i < inner.params.size(); ++i) {
        sources_[inner.params[i]].push_back(instr.operands[i]);
        if (instr.prim == Prim::kWhile) sources_[inner.params[i]].push_back(inner.results[i]);
      }
      find_movable(inner);
    }
  }

  void want(ValueId value) { wanted_.push_back(value); }

  // What the host needs is computed there if it can be, so a loop's counter costs no wait.
  void serve(ValueId value) {
    if (const auto found = sources_.find(value); found != sources_.end()) {
      for (const ValueId source : found->second) want(source);
    }
    const Instr* def = program_.def(value);
    if (!movable_.contains(def)) return;
    placement_.sides[def] = Side::kHost;
    for (const ValueId operand : def->operands) want(operand);
  }

  ir::Program& program_;
  int devices_;
  ir::Ranges ranges_;
  bool host_recurs_;
  Placement placement_;
  std::unordered_set<ValueId> at_hand_;
  std::unordered_set<const Instr*> movable_;
  /// What a driven block's parameter is given.
  std::unordered_map<ValueId, ir::ValueIds> sources_;
  ir::ValueIds wanted_;
  std::unordered_set<ValueId> served_;
};

}  // namespace

bool Placement::writes(const ir::Instr& instr) const {
  return std::ranges::any_of(instr.results, [&](ValueId value) { return written.contains(value); });
}

Placement place(ir::Program& program, int devices) { return Placer(program, devices).run(); }

bool is_heavy(const ir::Instr& instr) {
  return is_or_holds(instr, is_product_or_window) || holds_recurrence(instr);
}

std::string heavy_work_on_host(const ir::Program& program, const Placement& placement) {
  std::string origin;
  for_each_instr(program.main, [&](const Instr& instr) {
    const auto side = placement.sides.find(&instr);
    if (origin.empty() && side != placement.sides.end() && side->second == Side::kHost &&
        is_heavy(instr)) {
      origin = program.origins[instr.origin];
      if (origin.empty()) origin = to_string(instr.prim);
    }
  });
  return origin;
}

}  // namespace shardloop::pjrt
