#pragma once

// Joining one component of many rows into a batch.

#include <cstddef>
#include <span>
#include <vector>

#include "shardloop/tensor.h"

namespace shardloop {

/// At least one row, each a list of components.
using TensorRows = std::span<const std::vector<Tensor>>;

/// Component `index` of each row, along a new first axis.
Tensor stack_component(TensorRows rows, std::size_t index);

/// Like `stack_component`, but each row is padded with `value` to `shape`, in which `kUnknown`
/// stands for the longest.
Tensor stack_padded(TensorRows rows, std::size_t index, const Dims& shape, const Tensor& value);

/// The elements of that component, row after row, as a tensor of `shape`.
Tensor joined_values(TensorRows rows, std::size_t index, Shape shape);

/// The least shape that holds every row, with the sizes that `wanted` fixes.
Dims enclosing_shape(TensorRows rows, std::size_t index, const Dims& wanted);

/// Steps through the positions within `dims` along its first `axes` axes. False after the last.
bool advance_position(Dims& position, const Dims& dims, int axes);

}  // namespace shardloop
