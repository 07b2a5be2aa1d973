#pragma once

// A recurrent layer in float32, in one direction or two, as kRecur and kRecurBack.
//
// Both start with the same operands. With D directions, G gates and S states:
//
//   x          [batch, steps, features]
//   mask       [batch, steps], false where a step leaves the states as they were
//   kernel     [D, features, G units]
//   recurrent  [D, units, G units]
//   bias       [D, 1 or 2, G units]
//   state      [D, S, batch, units]
//
// kRecur gives `sequence` [batch, steps, D units], which holds the first state after each step at
// that step's place in `x`; the last `state`; and what it `saved`, in an order of its own.
// kRecurBack also takes `sequence`, `saved` and the gradients of the first two results. That of the
// sequence may have size 1 on its first two axes. It gives the gradients of the three weights, in
// one part for each group of rows; that of the state; and that of `x`, in one for each direction.
//
// Either may lack its last result, and then does less work.

#include <cstdint>

#include "ir/builder.h"
#include "shardloop/cell_kind.h"

namespace shardloop::ir {

enum RecurOperand : std::uint8_t {
  kRecurX,
  kRecurMask,
  kRecurKernel,
  kRecurRecurrent,
  kRecurBias,
  kRecurState,
  kRecurSequence,
  kRecurSaved,
  kRecurSequenceGradient,
  kRecurStateGradient,
};

struct RecurrentCell {
  CellKind kind = CellKind::kSimple;
  bool hard_gates = false;
  /// Whether the first direction starts at the last step. The second goes the other way.
  bool backwards = false;

  std::int64_t gates() const;
  std::int64_t states() const { return kind == CellKind::kLstm ? 2 : 1; }
  std::int64_t biases() const { return kind == CellKind::kGru ? 2 : 1; }
  /// The numbers kept of each unit at each step: its gates, and perhaps one more.
  std::int64_t saved() const;
};

struct Recurrence {
  RecurrentCell cell;
  std::int64_t directions = 1;
  std::int64_t batch = 0;
  std::int64_t steps = 0;
  std::int64_t features = 0;
  std::int64_t units = 0;
  /// Each group of this many rows goes through all steps by itself.
  std::int64_t group_rows = 0;

  std::int64_t width() const { return cell.gates() * units; }
  std::int64_t groups() const;

  /// As an instruction holds it.
  Dims ints() const;
  static Recurrence of(const Dims& ints);
};

/// Gives the sequence, the last state and what is saved.
Vals recur(const RecurrentCell& cell, const Vals& operands);
/// Gives the gradients of x, the three weights and the state.
Vals recur_back(const RecurrentCell& cell, const Vals& operands);

}  // namespace shardloop::ir
