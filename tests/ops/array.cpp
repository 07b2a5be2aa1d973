#include "ops/array.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <string>
#include <utility>

#include "core/dtypes.h"
#include "core/tensors.h"

namespace shardloop::trial {
namespace {

std::int64_t offset(const Dims& dims, const Dims& index) {
  ensure(index.size() >= dims.size(), "the reference indexes every axis");
  const std::size_t added = index.size() - dims.size();
  std::int64_t position = 0;
  for (std::size_t axis = 0; axis < dims.size(); ++axis) {
    const std::int64_t at = dims[axis] == 1 ? 0 : index[added + axis];
    ensure(at >= 0 && at < dims[axis], "the reference stays inside its arrays");
    position = position * dims[axis] + at;
  }
  return position;
}

// Keeps a string out of its object, so that a careless copy shows.
constexpr std::string_view kPadding = " is too long to be stored in place";

template <class T>
T convert(double value) {
  if constexpr (std::is_same_v<T, std::string>) {
    return value == 0 ? "" : fmt::format("{}{}", value, kPadding);
  } else if constexpr (std::is_same_v<T, BFloat16>) {
    return BFloat16(static_cast<float>(value));
  } else if constexpr (std::is_integral_v<T> && !std::is_same_v<T, bool>) {
    if (std::abs(value) < 0x1p63) return static_cast<T>(static_cast<std::int64_t>(value));
    return value < 0 ? std::numeric_limits<T>::lowest() : std::numeric_limits<T>::max();
  } else {
    return static_cast<T>(value);
  }
}

}  // namespace

Array::Array(Dims dims, double fill)
    : dims(std::move(dims)), values(Shape(this->dims).elements(), fill) {}

Array::Array(Dims dims, std::vector<double> values)
    : dims(std::move(dims)), values(std::move(values)) {
  ensure(Shape(this->dims).elements() == size(), "an array's values fill its shape");
}

double Array::operator[](const Dims& index) const { return values[offset(dims, index)]; }
double& Array::operator[](const Dims& index) { return values[offset(dims, index)]; }

Array Array::as(DType type) const {
  Array typed = *this;
  typed.dtype = type;
  return typed;
}

void for_each_index(const Dims& dims, const std::function<void(const Dims&)>& visit) {
  Dims index(dims.size(), 0);
  for (std::int64_t left = Shape(dims).elements(); left > 0; --left) {
    visit(index);
    for (auto axis = std::ssize(dims) - 1; axis >= 0 && ++index[axis] == dims[axis]; --axis) {
      index[axis] = 0;
    }
  }
}

Array generate(const Dims& dims, const std::function<double(Dims)>& element) {
  Array result(dims);
  double* next = result.values.data();
  for_each_index(dims, [&](const Dims& index) { *next++ = element(index); });
  return result;
}

Array vector_of(const Dims& values) {
  return {{std::ssize(values)}, std::vector<double>(values.begin(), values.end())};
}

Dims broadcast_dims(const Arrays& arrays) {
  Dims dims;
  for (const Array& array : arrays) {
    while (dims.size() < array.dims.size()) dims.insert(dims.begin(), 1);
    for (int back = 1; back <= array.rank(); ++back) {
      if (dims.end()[-back] == 1) dims.end()[-back] = array.dims.end()[-back];
    }
  }
  return dims;
}

Dims joined(Dims front, const Dims& back) {
  front.insert(front.end(), back.begin(), back.end());
  return front;
}

Dims part(const Dims& dims, std::int64_t begin, std::int64_t end) {
  return {dims.begin() + begin, end < 0 ? dims.end() : dims.begin() + end};
}

Dims erased(Dims dims, int axis) {
  dims.erase(dims.begin() + axis);
  return dims;
}

Dims inserted(Dims dims, int axis, std::int64_t value) {
  dims.insert(dims.begin() + axis, value);
  return dims;
}

Dims replaced(Dims dims, int axis, std::int64_t value) {
  dims[axis] = value;
  return dims;
}

Tensor to_tensor(const Array& array, DType dtype) {
  Tensor tensor(dtype, array.dims);
  visit_dtype(dtype, [&]<class T>(std::type_identity<T>) {
    T* next = tensor.data<T>().data();
    for (const double value : array.values) *next++ = convert<T>(value);
  });
  return tensor;
}

Array to_array(const Tensor& tensor) {
  Array array(tensor.shape().dims());
  for (std::int64_t i = 0; i < array.size(); ++i) {
    if (tensor.dtype() != DType::kString) {
      array.values[i] = element_as_double(tensor, i);
    } else if (const std::string& text = tensor.data<std::string>()[i]; !text.empty()) {
      array.values[i] = text.ends_with(kPadding) ? std::stod(text) : std::nan("");
    }
  }
  return array;
}

}  // namespace shardloop::trial
