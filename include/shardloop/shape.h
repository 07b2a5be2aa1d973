#pragma once

#include <cstdint>
#include <initializer_list>
#include <string>
#include <vector>

namespace shardloop {

/// A list of sizes, axes or indices.
using Dims = std::vector<std::int64_t>;

/// A size that is not known until a run.
inline constexpr std::int64_t kUnknown = -1;

/// The sizes of a tensor. While a graph is built, sizes and even the rank may be unknown.
class Shape {
 public:
  static constexpr int kMaxRank = 32;

  /// A scalar's shape.
  Shape() = default;
  /// Throws InvalidArgumentError for a size below `kUnknown`, more than `kMaxRank` sizes, or
  /// known sizes whose product exceeds 2^56.
  Shape(Dims dims);
  Shape(std::initializer_list<std::int64_t> dims) : Shape(Dims(dims)) {}

  /// A shape of unknown rank.
  static Shape unknown();

  bool has_rank() const { return has_rank_; }
  /// Whether the rank and every size are known.
  bool is_static() const { return elements_ != kUnknown; }
  /// The number of elements, or `kUnknown`.
  std::int64_t elements() const { return elements_; }

  /// These three throw InvalidArgumentError if the rank is unknown. A negative axis counts from
  /// the end.
  const Dims& dims() const;
  int rank() const { return static_cast<int>(dims().size()); }
  std::int64_t operator[](std::int64_t axis) const;

  /// Whether one tensor could have both shapes.
  bool is_compatible_with(const Shape& other) const;

  bool operator==(const Shape& other) const = default;

 private:
  Dims dims_;
  std::int64_t elements_ = 1;
  bool has_rank_ = true;
};

/// Such as "[?,784]", or "<unknown>".
std::string to_string(const Shape& shape);

}  // namespace shardloop
