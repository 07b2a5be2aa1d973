#pragma once

// Sparse tensors cross as their three parts.

#include <vector>

#include "shardloop/sparse.h"

namespace shardloop::python {

using SparseParts = std::vector<Value>;

inline SparseParts parts_of(const SparseValue& x) { return {x.indices, x.values, x.dense_shape}; }

inline SparseValue sparse_of(const SparseParts& parts) {
  return {parts.at(0), parts.at(1), parts.at(2)};
}

}  // namespace shardloop::python
