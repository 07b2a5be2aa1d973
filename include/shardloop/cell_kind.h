#pragma once

#include <cstdint>

namespace shardloop {

/// The formula of a recurrent cell. Its weights have a block of columns for each gate.
enum class CellKind : std::uint8_t {
  kSimple,
  /// Update, reset and candidate. The reset gate applies after the recurrent product, which has a
  /// second row of biases.
  kGru,
  /// The same gates, but the reset gate applies to the state.
  kGruResetBefore,
  /// Input, forget, candidate and output. It has two states: the output and the memory.
  kLstm,
};

}  // namespace shardloop
