#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "shardloop/tensor.h"

namespace shardloop {

/// Room for `count` elements. Strings start empty; other types are left uninitialised.
std::shared_ptr<void> allocate_elements(DType dtype, std::int64_t count);

/// A tensor that the caller is about to fill.
Tensor uninitialized_tensor(DType dtype, Shape shape);

/// Like memcpy, but also right for strings.
void copy_elements(DType dtype, std::byte* to, const std::byte* from, std::int64_t count);

/// A scalar of a numeric or bool type. Throws if an integer type cannot hold `value` exactly.
Tensor scalar_tensor(DType dtype, double value);
Tensor scalar_tensor(DType dtype, std::int64_t value);

/// An int32 or int64 tensor. Throws if a value does not fit.
Tensor index_tensor(DType dtype, Shape shape, const Dims& values);

/// The elements of an int32 or int64 tensor.
Dims index_values(const Tensor& tensor);

/// One element of a numeric or bool tensor.
double element_as_double(const Tensor& tensor, std::int64_t index);

/// Whether type, shape and the bits of every element are equal.
bool identical(const Tensor& a, const Tensor& b);

}  // namespace shardloop
