// Branches and loops.
//
// Replicas that may disagree on a predicate all go through the region if any wants to, on every
// device, and those that did not want to drop its results. So no device waits for another in vain.

#include <algorithm>
#include <optional>
#include <utility>

#include "backend/hlo/emitter.h"

namespace shardloop::hlo {
namespace {

using ir::Prim;

// The status passes through a region as its last value.
Hlos with_status(const Emitter& emitter, Hlos values) {
  if (emitter.status) values.push_back(emitter.status->words);
  return values;
}

Hlos without_status(Emitter& emitter, Hlos values, bool local) {
  if (!emitter.status) return values;
  emitter.status = Status{values.back(), local};
  values.pop_back();
  return values;
}

bool is_local(const Emitter& emitter) { return emitter.status && emitter.status->local; }

Hlos carried_in(const Site& op) {
  Hlos values;
  for (const ir::ValueId operand : op.instr.operands) values.push_back(op.emitter.value(operand));
  return values;
}

// The replicas that are here, and for which `predicate` holds.
Hlo entering(const Emitter& emitter, const Hlo& predicate) {
  return emitter.active ? *emitter.active & predicate : predicate;
}

Hlos lower_block(Emitter& emitter, const ir::Block& block, const Hlos& params,
                 const std::optional<Hlo>& active) {
  const std::optional<Hlo> outer = std::exchange(emitter.active, active);
  for (std::size_t i = 0; i < block.params.size(); ++i) emitter.values[block.params[i]] = params[i];
  for (const ir::Instr* instr : block.instrs) emitter.lower(*instr);
  emitter.active = outer;
  Hlos results;
  for (const ir::ValueId result : block.results) results.push_back(emitter.value(result));
  if (const auto found = emitter.guarded_results.find(&block);
      found != emitter.guarded_results.end()) {
    const Hlo well = emitter.all_is_well();
    for (const std::size_t i : found->second) results[i] = select(well, results[i], params[i]);
  }
  return results;
}

// Runs one of two ways. Each starts from the status as it is now.
Hlos either(Emitter& emitter, const Hlo& condition, FunctionRef<Hlos()> if_true,
            FunctionRef<Hlos()> if_false) {
  const std::optional<Status> before = emitter.status;
  bool local = false;
  const auto way = [&](FunctionRef<Hlos()> inside) {
    emitter.status = before;
    Hlos results = inside();
    local = local || is_local(emitter);
    return with_status(emitter, std::move(results));
  };
  Hlos results = branch(condition, [&] { return way(if_true); }, [&] { return way(if_false); });
  return without_status(emitter, std::move(results), local);
}

Hlos counted_while(const Site& op, std::int64_t count) {
  Emitter& emitter = op.emitter;
  // A step does not know what the one before it did to the status, unless it cannot fail.
  const bool local = is_local(emitter) || may_fail(emitter, op.instr, emitter.active.has_value());
  Hlos results = counted_loop(
      op.writer(), count, with_status(emitter, carried_in(op)), [&](const Hlo&, const Hlos& all) {
        const Hlos params = without_status(emitter, all, local);
        Hlos next = lower_block(emitter, op.instr.blocks[0], params, emitter.active);
        return with_status(emitter, std::move(next));
      });
  return without_status(emitter, std::move(results), local);
}

}  // namespace

Hlos lower_if(const Site& op) {
  Emitter& emitter = op.emitter;
  const std::vector<ir::Block>& blocks = op.instr.blocks;
  const Hlos params = carried_in(op);
  if (op.instr.replicas == 1) {
    const std::optional<Hlo> active = emitter.active;
    return either(
        emitter, params[0], [&] { return lower_block(emitter, blocks[0], params, active); },
        [&] { return lower_block(emitter, blocks[1], params, active); });
  }
  const auto nothing = [&] {
    Hlos zeros;
    for (const ir::ValueId result : op.instr.results) {
      zeros.push_back(op.writer().full(emitter.type_of(result), 0));
    }
    return zeros;
  };
  const auto taken_by = [&](const Hlo& predicate, const ir::Block& block) {
    const Hlo active = entering(emitter, predicate);
    return either(
        emitter, anywhere(emitter, active),
        [&] { return lower_block(emitter, block, params, active); }, nothing);
  };
  Hlos results = taken_by(params[0], blocks[0]);
  const Hlos others = taken_by(~params[0], blocks[1]);
  for (std::size_t i = 0; i < results.size(); ++i) {
    results[i] = select(params[0], results[i], others[i]);
  }
  return results;
}

Hlos lower_while(const Site& op) {
  Emitter& emitter = op.emitter;
  if (const std::optional<ir::Trips> trips = emitter.ranges.trips(op.instr);
      trips && trips->exact) {
    return counted_while(op, trips->count);
  }
  const bool diverges = op.instr.replicas > 1;
  // Whether to go on is carried last. After a failure the predicate means nothing.
  const auto decided = [&](const Hlos& values) {
    Hlo more = diverges ? anywhere(emitter, entering(emitter, values[0])) : values[0];
    if (emitter.status) more = more & emitter.all_is_well();
    Hlos all = with_status(emitter, values);
    all.push_back(more);
    return all;
  };
  const auto undecided = [&](const Hlos& all) {
    return without_status(emitter, {all.begin(), all.end() - 1}, false);
  };
  return undecided(loop(
      decided(carried_in(op)), [](const Hlos& all) { return Hlos{all.back()}; },
      [&](const Hlos& all) {
        const Hlos params = undecided(all);
        const std::optional<Hlo> active = diverges ? entering(emitter, params[0]) : emitter.active;
        Hlos next = lower_block(emitter, op.instr.blocks[0], params, active);
        for (std::size_t i = 0; diverges && i < next.size(); ++i) {
          next[i] = select(*active, next[i], params[i]);
        }
        return decided(next);
      }));
}

// Choosing at the end would keep the old value alive, and so copy a whole table for a few rows of
// it, or every variable for a loop.
bool protect(Emitter& emitter, ir::ValueId result, ir::ValueId param) {
  if (result == param) return true;
  const ir::Instr* def = emitter.program.def(result);
  if (!emitter.lowered.contains(def)) return false;
  if (def->prim == Prim::kReshape || def->prim == Prim::kScatter ||
      def->prim == Prim::kScatterAdd) {
    if (!protect(emitter, def->operands[0], param)) return false;
    if (def->prim != Prim::kReshape) emitter.guarded_scatters.insert(def);
    return true;
  }
  if (!is_control_flow(def->prim)) return false;
  const std::size_t place = std::ranges::find(def->results, result) - def->results.begin();
  if (place >= def->operands.size() || !protect(emitter, def->operands[place], param)) return false;
  for (const ir::Block& block : def->blocks) {
    if (!protect(emitter, block.results[place], block.params[place])) {
      emitter.guarded_results[&block].push_back(place);
    }
  }
  return true;
}

}  // namespace shardloop::hlo
