#pragma once

// How a value is cut into parts.

#include <vector>

#include "shardloop/shape.h"

namespace shardloop::ir {

struct Piece {
  Dims starts;
  Dims sizes;
};

struct Grid {
  /// For each axis, where each part begins, and then the size.
  std::vector<Dims> edges;

  /// `ways[i]` parts of the rounded-up size along axis `i`. The last may be short or empty.
  static Grid even(const Dims& dims, const Dims& ways);
  static Grid whole(const Dims& dims) { return even(dims, Dims(dims.size(), 1)); }

  Grid without_empty_parts() const;
  bool is_cut(std::size_t axis) const { return edges[axis].size() > 2; }
  /// In row-major order.
  std::vector<Piece> parts() const;
};

}  // namespace shardloop::ir
