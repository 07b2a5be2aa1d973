#pragma once

// Sparse tensors. Each function behaves like its namesake in `tf.sparse`. An index outside the
// dense shape fails the run with InvalidArgumentError. The other sparse ops come through `add_op`.

#include <cstdint>
#include <optional>
#include <vector>

#include "shardloop/graph.h"
#include "shardloop/operand.h"

namespace shardloop {

/// The element at `indices[i]` of a tensor shaped `dense_shape` is `values[i]`.
struct SparseValue {
  Value indices;      ///< int64 [count, rank]
  Value values;       ///< [count]
  Value dense_shape;  ///< int64 [rank]
};

}  // namespace shardloop
