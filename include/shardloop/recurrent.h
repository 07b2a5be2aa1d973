#pragma once

// Recurrent layers, over inputs of [batch, steps, features]. The terms of ops.h apply.
//
// In float32, with the default activations or hard gates and without dropout in the cell, a layer
// is one kernel forward and one back. Any other is a While loop over the same formulas.

#include <cstdint>
#include <functional>
#include <vector>

#include "shardloop/cell_kind.h"
#include "shardloop/graph.h"
#include "shardloop/layers.h"
#include "shardloop/operand.h"

namespace shardloop {

struct RecurrentLayerOptions {
  CellKind kind = CellKind::kGru;
  /// Whether to give [batch, steps, units], or only the last output.
  bool return_sequences = false;
  /// Adds a cell that goes the other way, whose outputs follow on the last axis.
  bool bidirectional = false;
  /// As for `RecurrenceOptions`.
  Value mask;
};

/// A layer with Keras's variables and initialisers: `<name>/kernel`, `<name>/recurrent_kernel` and
/// `<name>/bias`, under `forward` and `backward` if there are two cells. Unnamed layers are `gru`,
/// `lstm` or `simple_rnn`, then `gru_1` and so on. The number of features must be known.
Value recurrent(const Operand& x, std::int64_t units, const RecurrentLayerOptions& options = {},
                const Name& name = {});

// What such layers compute, from weights that the caller has made.

/// A cell's weights, in Keras's layout, and how it uses them.
struct Cell {
  CellKind kind = CellKind::kGru;
  Value kernel;            ///< [features, gates * units]
  Value recurrent_kernel;  ///< [units, gates * units], which must be known.
  Value bias;              ///< [gates * units], or two such rows for kGru. It may be empty.
  /// Whether gates are `0.2 x + 0.5`, clipped to [0, 1], rather than the sigmoid.
  bool hard_gates = false;
  Activation activation;       ///< tanh if empty.
  Activation gate_activation;  ///< If given, it replaces either sigmoid.
  /// Factors of [batch, features] and [batch, units] that apply at every step: none, or one for
  /// each gate.
  std::vector<Value> input_dropout;
  std::vector<Value> state_dropout;
};

struct RecurrenceOptions {
  /// Bools of [batch, steps]. Where false, the states pass a step unchanged, and its output is the
  /// one before, or zeros if there was none.
  Value mask;
  /// Makes the output of every masked step zeros.
  bool zero_output_for_mask = false;
  /// Starts at the last step. Each output still has the place of its input.
  bool backwards = false;
  /// Each of [batch, units]; zeros if there are none.
  std::vector<Value> initial_states;
};

struct Recurrence {
  std::vector<Value> sequences;  ///< Each output at all steps, as [batch, steps, ...].
  std::vector<Value> outputs;    ///< Each at the step that was taken last.
  std::vector<Value> states;
};

/// Runs one cell, or two in opposite directions. There is one output, in which the second cell's
/// units follow the first's. So do its states.
Recurrence run_cells(const Operand& x, const std::vector<Cell>& cells,
                     const RecurrenceOptions& options = {}, const Name& name = {});

/// The states after one step on `x` of [batch, features]. The first is also the output.
std::vector<Value> step_cell(const Operand& x, const Cell& cell, const std::vector<Value>& states,
                             const Name& name = {});

/// Gives a step's outputs and then the new states, from its inputs and the states.
using RecurrentStep =
    std::function<std::vector<Value>(const std::vector<Value>&, const std::vector<Value>&)>;

/// Runs any `step` along the second axis of `inputs`, from `options.initial_states`. Ranks must be
/// known. `step` is called twice: once to learn its outputs' shapes, and once to build the loop.
Recurrence run_steps(const std::vector<Value>& inputs, const RecurrentStep& step,
                     const RecurrenceOptions& options, const Name& name = {});

}  // namespace shardloop
