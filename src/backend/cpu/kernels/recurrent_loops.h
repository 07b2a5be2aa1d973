#pragma once

// The vectorised parts of a recurrent layer: products with a matrix that is packed once, and cells.

#include <array>
#include <cstdint>

#include "backend/cpu/gemm_kernels.h"
#include "shardloop/cell_kind.h"

namespace shardloop::cpu {

/// A matrix in the order in which products read it.
struct PackedMatrix {
  float* data = nullptr;
  std::int64_t rows = 0;
  std::int64_t columns = 0;
};

/// Rows of memory that whatever follows a product will need.
struct Upcoming {
  const float* data = nullptr;
  std::int64_t rows = 0;
  std::int64_t columns = 0;
  std::int64_t row_stride = 0;
};

/// c = start + a b. The rows of each are contiguous. A row's bits do not depend on the others.
struct PackedProduct {
  std::int64_t rows = 0;
  MatrixView<const float> a;
  PackedMatrix b;
  /// It may be `c`, or one row with a stride of 0. Without data it is zero.
  MatrixView<const float> start;
  MatrixView<float> c;
  /// Fetched a little at a time, behind the arithmetic.
  std::array<Upcoming, 3> upcoming{};
};

/// One row at one step. `gates` has a block of `units` for each number that the cell saves.
struct CellRow {
  using Loop = void (*)(const CellRow& row);

  std::int64_t units = 0;
  bool hard_gates = false;
  /// Going forward, the gates' inputs, which the cell replaces with what it saves.
  float* gates = nullptr;
  /// The states, which the cell updates. Going back, their gradients.
  float* output = nullptr;
  float* memory = nullptr;
  /// A GRU's own: the recurrent product, or else the state after its reset. Going back it is the
  /// latter's gradient that comes in.
  float* inner = nullptr;

  // Going back only.
  const float* previous = nullptr;  ///< The output before the step.
  /// Receives the gradients of the gates' inputs, and then that of a reset recurrent product.
  float* slopes = nullptr;
};

struct CellLoops {
  CellRow::Loop forward = nullptr;
  CellRow::Loop backward = nullptr;
  /// For a reset gate that applies before the product: what follows that product, in each pass.
  CellRow::Loop forward_rest = nullptr;
  CellRow::Loop backward_rest = nullptr;
};

struct RecurrentLoops {
  CellLoops cell;
  /// `to.data` is aligned, and has room for each row rounded up to `kAlignment`.
  void (*pack)(MatrixView<const float> from, const PackedMatrix& to) = nullptr;
  void (*multiply)(const PackedProduct& product) = nullptr;
  void (*add)(const float* from, float* to, std::int64_t count) = nullptr;
};

/// For the best instruction set that this machine has.
RecurrentLoops recurrent_loops(CellKind kind);

}  // namespace shardloop::cpu
