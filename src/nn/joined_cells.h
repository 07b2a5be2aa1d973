#pragma once

// The cells of TensorFlow 1, whose one kernel multiplies the input and the state side by side.
// States are ordered as in recurrent.h: the output comes before an LSTM's memory.

#include <optional>
#include <vector>

#include "shardloop/ops.h"
#include "shardloop/recurrent.h"

namespace shardloop::nn {

struct JoinedCell {
  CellKind kind = CellKind::kSimple;  ///< A GRU is kGruResetBefore.
  /// [features + outputs, gates * units]. An LSTM's gates are input, candidate, forget and output.
  /// A GRU has two kernels: one for reset and update, and one for the candidate.
  std::vector<Value> kernels;
  std::vector<Value> biases;  ///< One for each kernel, or none.
  Activation activation;      ///< tanh if empty.

  // The rest is an LSTM's, and each part may be empty.
  double forget_bias = 0;
  std::vector<Value> peepholes;  ///< Of the input, forget and output gates.
  std::optional<double> memory_clip;
  Value projection;
  std::optional<double> projection_clip;
  /// A scale and an offset for the layer normalisation of each gate, and then of the memory.
  std::vector<Value> norms;
  Value candidate_dropout;  ///< A rate.
  Seed seed;
};

/// The states after one step on `x` of [batch, features].
std::vector<Value> step_joined_cell(const Value& x, const JoinedCell& cell,
                                    const std::vector<Value>& states);

/// The same cell for `run_cells`. Of an LSTM's parts it may have only the forget bias.
Cell separated(const JoinedCell& cell);

/// One step of the cell that Zoph and Le's architecture search found. It has eight gates, and
/// separate kernels. `bias` and `projection` may be empty.
std::vector<Value> step_searched_cell(const Value& x, const Value& kernel,
                                      const Value& recurrent_kernel, const Value& bias,
                                      const Value& projection, const std::vector<Value>& states);

}  // namespace shardloop::nn
