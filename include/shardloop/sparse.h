#pragma once

// Sparse tensors. An index outside the dense shape fails the run with InvalidArgumentError. The
// other sparse ops come through `add_op`.

#include <cstdint>
#include <optional>

#include "shardloop/graph.h"
#include "shardloop/operand.h"
#include "shardloop/ops.h"

namespace shardloop {

/// The element at `indices[i]` of a tensor shaped `dense_shape` is `values[i]`.
struct SparseValue {
  Value indices;      ///< int64 [count, rank]
  Value values;       ///< [count]
  Value dense_shape;  ///< int64 [rank]
};

/// The other elements are `fallback`: by default, zero or the empty string. The indices must be in
/// row-major order, without repeats.
Value sparse_to_dense(const SparseValue& x, const std::optional<Operand>& fallback = {},
                      const Name& name = {});
/// Lists the elements that are not zero, false or empty.
SparseValue dense_to_sparse(const Operand& x, const Name& name = {});
/// Puts the elements in row-major order.
SparseValue sparse_reorder(const SparseValue& x, const Name& name = {});
/// `keep` has a bool for each element.
SparseValue sparse_retain(const SparseValue& x, const Operand& keep, const Name& name = {});
SparseValue sparse_transpose(const SparseValue& x, const Operand& permutation,
                             const Name& name = {});
Value sparse_dense_matmul(const SparseValue& a, const Operand& b, MatMulOptions options = {},
                          const Name& name = {});

/// What a weighted sum is divided by: nothing, the sum of the weights, or their norm.
enum class Combiner : std::uint8_t { kSum, kMean, kSqrtN };

struct CombineOptions {
  Combiner combiner = Combiner::kMean;
  std::optional<Operand> weights;  ///< One for each row that is combined; by default, ones.
};

/// For each row of `ids`, combines the rows of `table` that it names.
Value embedding_lookup_sparse(const Operand& table, const SparseValue& ids,
                              const CombineOptions& options = {}, const Name& name = {});

}  // namespace shardloop
