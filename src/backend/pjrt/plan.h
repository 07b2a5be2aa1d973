#pragma once

// A placed program, cut into segments that each run on one side.

#include <cstdint>
#include <utility>
#include <vector>

#include "backend/pjrt/placement.h"

namespace shardloop::pjrt {

struct Routine;

struct Step {
  enum class Kind : std::uint8_t { kDevice, kHost, kIf, kWhile, kPush, kRow };

  Kind kind = Kind::kHost;
  /// Its parameters are what the step takes, and its results what later steps need of it. Only a
  /// segment has instructions here.
  ir::Block block;
  /// Numbers the steps of a plan from 0.
  int index = 0;
  bool has_effect = false;
  /// For each result, the parameter whose memory it may take over, or -1: an earlier version of
  /// the same variable, which nothing later uses.
  std::vector<int> aliases;
  /// A result's position, and the state slot that it is the new value of.
  std::vector<std::pair<int, int>> writes;
  /// The values that can be dropped: once the step has its parameters, and once it has ended.
  ir::ValueIds consumed;
  ir::ValueIds finished;

  /// Of a branch or loop.
  std::vector<Routine> routines;
  /// Its routine takes the length of a burst as one more parameter.
  bool in_bursts = false;
};

struct Routine {
  ir::ValueIds params;
  std::vector<Step> steps;
  ir::ValueIds results;
  /// The state slot that each result is the new value of, or kNoSlot.
  std::vector<int> result_slots;
  ir::ValueIds unused_params;
  /// Its own values that last until it ends.
  ir::ValueIds finished;
};

/// Cuts each block into as few segments as the order of its effects and writes allows.
Routine make_plan(const ir::Program& program, const Placement& placement);

/// Visits the steps of `routine` and of those inside it.
void for_each_step(const Routine& routine, FunctionRef<void(const Step&)> visit);

}  // namespace shardloop::pjrt
