#pragma once

#include <cstdint>
#include <optional>

#include "shardloop/shape.h"

namespace shardloop::ir {

/// A way to read an array: the element at a row-major index into `dims` is found at `offset` plus
/// the index's coordinates times `strides`.
struct Access {
  std::int64_t offset = 0;
  Dims dims;
  Dims strides;

  /// Every element, in order.
  static Access whole(const Dims& dims);

  Access broadcast(const Dims& to) const;
  Access transposed(const Dims& permutation) const;
  Access sliced(const Dims& starts, const Dims& sizes) const;
  /// None if strides cannot express it.
  std::optional<Access> reshaped(const Dims& to) const;

  /// The same order of reading, with as few axes as possible but at least one.
  Access collapsed() const;
  bool is_contiguous() const;
  /// Whether it reads one element over and over.
  bool is_splat() const;

  bool operator==(const Access& other) const = default;
};

}  // namespace shardloop::ir
