#pragma once

// What the sparse ops share.

#include <algorithm>
#include <compare>
#include <cstdint>
#include <span>

#include "ops/host_rules.h"

namespace shardloop::ops {

constexpr InputDef coordinates_input(std::string_view name) {
  return own_type(name, {DType::kInt64});
}

/// Checks the inputs that make up one sparse tensor, and gives the shape of its indices.
Shape sparse_indices_shape(const OpUse& op, int indices, int values, int dense_shape);

/// The indices, values and dense shape of a result with an unknown number of elements.
ValueInfos sparse_outputs(DType dtype, std::int64_t rank);

/// Views the indices of a sparse tensor, and checks that each lies inside its dense shape.
class Coordinates {
 public:
  using Row = std::span<const std::int64_t>;

  /// `indices` is int64 [count, rank].
  Coordinates(const Tensor& indices, Dims sizes);
  Coordinates(const Tensor& indices, const Tensor& dense_shape)
      : Coordinates(indices, index_values(dense_shape)) {}

  std::int64_t count() const { return count_; }
  std::int64_t rank() const { return std::ssize(sizes_); }
  const Dims& sizes() const { return sizes_; }
  Row operator[](std::int64_t row) const { return all_.subspan(row * rank(), rank()); }

  static std::strong_ordering compare(Row a, Row b) {
    return std::lexicographical_compare_three_way(a.begin(), a.end(), b.begin(), b.end());
  }

  /// The row-major position of an element. The dense shape's product must not overflow.
  std::int64_t position(std::int64_t row) const;
  /// The rows in row-major order. Equal ones keep theirs.
  Dims sorted_rows() const;

 private:
  Row all_;
  std::int64_t count_;
  Dims sizes_;
};

}  // namespace shardloop::ops
