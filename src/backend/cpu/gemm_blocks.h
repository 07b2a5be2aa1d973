#pragma once

#include <cstdint>

#include "backend/cpu/gemm_kernels.h"

namespace shardloop::cpu {

/// One task's share of a product: c[m,n] = a[m,k] b[k,n], with no size zero.
template <class T>
struct GemmPiece {
  MatrixView<const T> a;
  MatrixView<const T> b;
  MatrixView<T> c;
  std::int64_t m = 0;
  std::int64_t n = 0;
  std::int64_t k = 0;
  bool accumulate = false;
};

/// How every piece of a product is cut to fit the caches. Sizes are in elements.
struct GemmBlocking {
  std::int64_t rows = 0;   ///< The most that a piece may have.
  std::int64_t depth = 0;  ///< Terms that are summed before they are added to `c`.
  bool pack_a = false;
  bool b_exceeds_cache = false;
  std::int64_t a_scratch = 0;
  std::int64_t b_scratch = 0;  ///< Follows the scratch for `a`.
};

/// The sizes and layout of a whole product.
struct GemmProblem {
  std::int64_t element_bytes = 0;
  std::int64_t m = 0;
  std::int64_t n = 0;
  std::int64_t k = 0;
  bool transpose_a = false;
  bool transpose_b = false;
};

GemmBlocking block_dots(const GemmProblem& problem);
GemmBlocking block_outer_products(const GemmProblem& problem, bool large_l2);

/// For a `b` of few columns. Rows of `a` must be contiguous.
template <class T>
void multiply_by_dots(const GemmKernels<T>& kernels, const GemmBlocking& blocking,
                      const GemmPiece<T>& piece, T* scratch);

/// Rows of `c` must be contiguous.
template <class T>
void multiply_by_outer_products(const GemmKernels<T>& kernels, const GemmBlocking& blocking,
                                const GemmPiece<T>& piece, T* scratch);

}  // namespace shardloop::cpu
