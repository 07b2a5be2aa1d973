#pragma once

#include <cstddef>
#include <cstdint>

#include "backend/cpu/workers.h"
#include "shardloop/dtype.h"

namespace shardloop::cpu {

/// c[m,n] = a[m,k] b[k,n], in float32 or float64. All are row-major; a transposed operand is
/// stored as [k,m] or [n,k]. The strides are the elements between rows as stored.
struct GemmShape {
  DType dtype = DType::kFloat32;
  std::int64_t m = 0;
  std::int64_t n = 0;
  std::int64_t k = 0;
  bool transpose_a = false;
  bool transpose_b = false;
  std::int64_t a_stride = 0;
  std::int64_t b_stride = 0;
  std::int64_t c_stride = 0;
  bool accumulate = false;  ///< Whether to add to `c` rather than overwrite it.
};

/// The scratch that `gemm` needs, on any number of threads.
ScratchSize gemm_scratch(const GemmShape& shape);

/// `c` must not overlap the operands. Any size may be zero, and pointers need
/// only their element's alignment. The bits of the result do not depend on the number of threads.
void gemm(const GemmShape& shape, const std::byte* a, const std::byte* b, std::byte* c,
          const Workers& workers);

}  // namespace shardloop::cpu
