#pragma once

// The questions that passes ask about a value.

#include <vector>

#include "ir/builder.h"

namespace shardloop::compiler {

/// The instruction that defines `value`, if it is a `prim`.
const ir::Instr* def_of(ir::Val value, ir::Prim prim);
/// The first operand of the `prim` that defines `value`, if one does.
ir::Val source_of(ir::Val value, ir::Prim prim);

/// `value` before any reshapes.
ir::ValueId unshaped(const ir::Program& program, ir::ValueId value);
ir::Val unshaped(ir::Val value);
/// `value` before a broadcast, if there was one.
ir::Val unbroadcast(ir::Val value);

/// Whether every element is `number`, with its sign.
bool is_all(ir::Val value, double number);

/// How often each value was used when this was made.
class UseCounts {
 public:
  explicit UseCounts(const ir::Program& program);

  /// False for a value that was made since, unless it was passed another's uses.
  bool is_one(ir::ValueId value) const;
  /// For a value that was there at the time.
  bool is_zero(ir::ValueId value) const { return counts_[value] == 0; }
  /// Notes that `to` replaces `from`.
  void pass_on(ir::ValueId from, ir::ValueId to);

 private:
  std::vector<int> counts_;
};

}  // namespace shardloop::compiler
