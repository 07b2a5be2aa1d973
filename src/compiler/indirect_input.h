#pragma once

#include <cstdint>

#include "ir/access.h"

namespace shardloop::compiler {

/// The accesses for a matrix that a fused kernel makes from two operands, by a look-up or a
/// product. They claim no order of reading, so neither operand's memory is taken for a result.
struct IndirectInput {
  IndirectInput(std::int64_t rows, std::int64_t columns)
      : matrix{0, {rows, columns}, {0, 1}}, companion{0, {rows * columns}, {0}} {}

  ir::Access matrix;     ///< For the operand that the steps name.
  ir::Access companion;  ///< For the other, which no step reads.
};

}  // namespace shardloop::compiler
