#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "shardloop/dtype.h"
#include "shardloop/shape.h"

namespace shardloop {

/// A dense, row-major array in host memory.
///
/// A Tensor is a cheap handle: copies share their elements, and `clone` makes new ones. Any number
/// of threads may read one; a writer needs it to itself. Misuse throws InvalidArgumentError, and
/// a size that cannot be allocated throws ResourceExhaustedError.
class Tensor {
 public:
  /// No value at all, which is what fetching an operation gives.
  Tensor() = default;

  /// Zeros, or empty strings.
  Tensor(DType dtype, Shape shape);

  template <Element T>
  static Tensor scalar(T value) {
    Tensor result(kDTypeOf<T>, {});
    result.data<T>()[0] = std::move(value);
    return result;
  }

  /// A copy of `values`, which must fill `shape` exactly.
  template <Element T>
  static Tensor of(Shape shape, const std::vector<T>& values) {
    Tensor result(kDTypeOf<T>, std::move(shape));
    result.expect_size(static_cast<std::int64_t>(values.size()));
    std::copy(values.begin(), values.end(), result.data<T>().begin());
    return result;
  }

  /// A vector holding a copy of `values`.
  template <Element T>
  static Tensor of(const std::vector<T>& values) {
    return of({static_cast<std::int64_t>(values.size())}, values);
  }

  /// Uses memory that the caller provides, without copying. `elements` must be aligned for the
  /// type and hold the whole shape; the tensor shares its ownership.
  static Tensor wrap(DType dtype, Shape shape, std::shared_ptr<void> elements);

  bool has_value() const { return elements_ != nullptr; }
  DType dtype() const { return dtype_; }
  const Shape& shape() const { return shape_; }
  std::int64_t size() const { return has_value() ? shape_.elements() : 0; }

  /// The elements. `T` must match the dtype.
  template <Element T>
  std::span<T> data() {
    expect_dtype(kDTypeOf<T>);
    return {static_cast<T*>(elements_.get()), static_cast<std::size_t>(size())};
  }
  template <Element T>
  std::span<const T> data() const {
    expect_dtype(kDTypeOf<T>);
    return {static_cast<const T*>(elements_.get()), static_cast<std::size_t>(size())};
  }
  std::byte* bytes() { return static_cast<std::byte*>(elements_.get()); }
  const std::byte* bytes() const { return static_cast<const std::byte*>(elements_.get()); }

  /// The only element.
  template <Element T>
  T item() const {
    expect_size(1);
    return data<T>()[0];
  }

  template <Element T>
  std::vector<T> to_vector() const {
    const std::span<const T> elements = data<T>();
    return {elements.begin(), elements.end()};
  }

  /// The same elements under another shape.
  Tensor reshaped(Shape shape) const;
  /// Rows `begin` up to `end` of the first axis, sharing their elements with this tensor.
  Tensor rows(std::int64_t begin, std::int64_t end) const;
  Tensor clone() const;

 private:
  void expect_dtype(DType dtype) const;
  void expect_size(std::int64_t size) const;

  DType dtype_ = DType::kFloat32;
  Shape shape_;
  std::shared_ptr<void> elements_;
};

/// The type, shape and first elements, such as "float32[2] {1, 2.5}".
std::string to_string(const Tensor& tensor);

}  // namespace shardloop
