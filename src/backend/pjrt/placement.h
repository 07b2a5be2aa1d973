#pragma once

// Decides where each instruction of a program runs.

#include <cstdint>
#include <string>
#include <unordered_map>
#include <vector>

#include "ir/program.h"

namespace shardloop::pjrt {

enum class Side : std::uint8_t {
  kDevice,
  kHost,
  /// A branch or loop whose predicate the host reads, and whose blocks are placed in their turn.
  kDriven,
};

inline constexpr int kNoSlot = -1;

struct Placement {
  /// For the instructions of the main block and of driven ones.
  std::unordered_map<const ir::Instr*, Side> sides;
  /// For those blocks: the state slot that each result is the new value of, or kNoSlot.
  std::unordered_map<const ir::Block*, std::vector<int>> result_slots;
  /// For each value that an instruction gives: the state slots that it is the new value of.
  std::unordered_map<ir::ValueId, std::vector<int>> written;
  /// The state slot that a value is a version of.
  std::unordered_map<ir::ValueId, int> versions;
  /// The loops that run in bursts, each with the int32 value that says how many steps to take.
  std::unordered_map<const ir::Instr*, ir::ValueId> burst_lengths;

  bool writes(const ir::Instr& instr) const;
};

/// A device cannot be stopped, so each outermost loop that it could run alone, and that may be
/// long, is first rewritten as a driven loop around a burst of steps.
Placement place(ir::Program& program, int devices);

/// Whether it is, or holds, a product, a convolution, a pooling or a recurrent layer.
bool is_heavy(const ir::Instr& instr);

/// The origin of some heavy work that falls to the host, or "".
std::string heavy_work_on_host(const ir::Program& program, const Placement& placement);

}  // namespace shardloop::pjrt
