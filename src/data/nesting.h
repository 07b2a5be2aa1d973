#pragma once

// Datasets as values, for a front end whose elements may hold them. A dataset travels as tensors,
// and is put together again on the other side.

#include <vector>

#include "shardloop/dataset.h"

namespace shardloop::data {

/// The graph's values that `dataset` needs.
std::vector<Value> captures_of(const Dataset& dataset);
/// `dataset`, with `values` in place of its captures.
Dataset rebound(const Dataset& dataset, const std::vector<Operand>& values);

/// The one of `datasets` that has number `index`.
Dataset selected(const std::vector<Dataset>& datasets, const Operand& index);

/// An element for each window, in the form of `pack_items`.
Dataset packed_windows(const Dataset& input, const Operand& size, const WindowOptions& options);
/// The elements of one such window. Any of its components may be left out.
Dataset unpacked(const std::vector<Operand>& packed, const ComponentSpecs& specs);

}  // namespace shardloop::data
