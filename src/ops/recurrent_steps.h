#pragma once

// Recurrent layers in terms of ordinary ops and a While loop: what the Recurrence op means, and
// what runs where it does not apply.

#include <string_view>
#include <vector>

#include "shardloop/recurrent.h"

namespace shardloop::ops {

/// As the ops' attribute "cell" spells it.
std::string_view cell_name(CellKind kind);
CellKind cell_kind(std::string_view name);

/// Keras's straight stand-in for the sigmoid.
Value hard_sigmoid(const Value& x);

/// Each gate's share of the inputs, side by side. `x` has one step or all of them.
Value project_inputs(const Cell& cell, const Value& x);
/// The states after a step whose inputs were projected.
std::vector<Value> advance_cell(const Cell& cell, const Value& projected,
                                const std::vector<Value>& states);

Recurrence loop_over_steps(const std::vector<Value>& inputs, const RecurrentStep& step,
                           const RecurrenceOptions& options);

/// One direction of the Recurrence op. Its sequence holds the first state, at masked steps too.
Recurrence loop_over_cell(const Cell& cell, const Value& x, const Value& mask, bool backwards,
                          const std::vector<Value>& states);

/// The sequence and the last state of the Recurrence op, by way of loops.
std::vector<Value> recurrence_as_loops(const std::vector<Value>& in, const Attrs& attrs);

}  // namespace shardloop::ops
