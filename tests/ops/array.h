#pragma once

// The arrays of the reference: doubles, whatever the type under test, and plain loops.

#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "shardloop/tensor.h"

namespace shardloop::trial {

struct Array {
  explicit Array(Dims dims = {}, double fill = 0);
  Array(Dims dims, std::vector<double> values);

  int rank() const { return static_cast<int>(dims.size()); }
  std::int64_t size() const { return std::ssize(values); }
  /// An index may have more axes, and run past a size of 1: the array broadcasts.
  double operator[](const Dims& index) const;
  double& operator[](const Dims& index);
  Dims ints() const { return {values.begin(), values.end()}; }
  std::int64_t integer() const { return static_cast<std::int64_t>(values.at(0)); }
  /// `axis` as an index from the front.
  int axis(std::int64_t axis) const { return static_cast<int>(axis < 0 ? axis + rank() : axis); }
  Array as(DType type) const;

  Dims dims;
  std::vector<double> values;
  /// Of a result that does not have the type under test.
  std::optional<DType> dtype;
};

/// One array or several.
struct Arrays : std::vector<Array> {
  using std::vector<Array>::vector;
  Arrays(const Array& only) : std::vector<Array>{only} {}
};

/// In row-major order.
void for_each_index(const Dims& dims, const std::function<void(const Dims&)>& visit);
Array generate(const Dims& dims, const std::function<double(Dims)>& element);
Array vector_of(const Dims& values);

Dims broadcast_dims(const Arrays& arrays);
Dims joined(Dims front, const Dims& back);
/// `dims[begin, end)`, or from `begin` on.
Dims part(const Dims& dims, std::int64_t begin, std::int64_t end = -1);
Dims erased(Dims dims, int axis);
Dims inserted(Dims dims, int axis, std::int64_t value);
Dims replaced(Dims dims, int axis, std::int64_t value);

/// Floats round. Integers are cut toward zero and wrap, and take their limits for infinities. A
/// string spells its number, and is empty for zero.
Tensor to_tensor(const Array& array, DType dtype);
Array to_array(const Tensor& tensor);

}  // namespace shardloop::trial
