#include "core/tensors.h"

#include <cmath>
#include <cstring>
#include <limits>
#include <utility>

#include "core/dtypes.h"
#include "core/memory.h"
#include "core/shapes.h"
#include "core/stored_types.h"

namespace shardloop {
namespace {

void expect_static(const Shape& shape) {
  if (!shape.is_static()) invalid("a tensor needs a fully known shape, not {}", shape);
}

template <class T, class Number>
T convert_exactly(Number value, DType dtype) {
  if constexpr (std::is_same_v<T, std::string>) {
    invalid("the number {} cannot be used as a string", value);
  } else if constexpr (std::is_same_v<T, BFloat16>) {
    return BFloat16(static_cast<float>(value));
  } else if constexpr (!std::is_integral_v<T>) {
    return cast_element<T>(value);
  } else {
    const auto wide = static_cast<long double>(value);
    if (wide != std::trunc(wide) || wide < std::numeric_limits<T>::min() ||
        wide > std::numeric_limits<T>::max()) {
      invalid("{} cannot be represented as {}", value, dtype);
    }
    return static_cast<T>(value);
  }
}

template <class Number>
Tensor make_scalar(DType dtype, Number value) {
  Tensor scalar = uninitialized_tensor(dtype, {});
  const auto store = [&]<class T>(std::type_identity<T>) {
    *reinterpret_cast<T*>(scalar.bytes()) = convert_exactly<T>(value, dtype);
  };
  is_stored_only(dtype) ? visit_stored_type(dtype, store) : visit_dtype(dtype, store);
  return scalar;
}

std::string stored_element_text(const Tensor& tensor, std::int64_t index) {
  return visit_stored_type(tensor.dtype(), [&]<class T>(std::type_identity<T>) {
    const T element = reinterpret_cast<const T*>(tensor.bytes())[index];
    if constexpr (kIsComplex<T>) {
      return fmt::format("{}{:+}j", element.real(), element.imag());
    } else if constexpr (std::is_integral_v<T>) {
      return fmt::format("{}", element);
    } else {
      return fmt::format("{}", static_cast<float>(element));
    }
  });
}

std::string element_text(const Tensor& tensor, std::int64_t index) {
  if (is_stored_only(tensor.dtype())) return stored_element_text(tensor, index);
  return visit_dtype(tensor.dtype(), [&]<class T>(std::type_identity<T>) {
    const T& element = tensor.data<T>()[index];
    if constexpr (std::is_same_v<T, std::string>) {
      return fmt::format("\"{}\"", element);
    } else if constexpr (std::is_same_v<T, BFloat16>) {
      return fmt::format("{}", static_cast<float>(element));
    } else {
      return fmt::format("{}", element);
    }
  });
}

}  // namespace

Tensor::Tensor(DType dtype, Shape shape) : Tensor(uninitialized_tensor(dtype, std::move(shape))) {
  if (dtype != DType::kString) std::memset(bytes(), 0, size() * size_of(dtype));
}

Tensor Tensor::wrap(DType dtype, Shape shape, std::shared_ptr<void> elements) {
  expect_static(shape);
  const std::size_t alignment = std::min(size_of(dtype), alignof(std::string));
  if (elements == nullptr || reinterpret_cast<std::uintptr_t>(elements.get()) % alignment != 0) {
    invalid("the memory of a {} tensor must be non-null and aligned to {} bytes", dtype, alignment);
  }
  Tensor tensor;
  tensor.dtype_ = dtype;
  tensor.shape_ = std::move(shape);
  tensor.elements_ = std::move(elements);
  return tensor;
}

Tensor Tensor::reshaped(Shape shape) const {
  if (!has_value() || shape.elements() != size()) {
    invalid("cannot reshape {} to {}", to_string(*this), shape);
  }
  return wrap(dtype_, std::move(shape), elements_);
}

Tensor Tensor::rows(std::int64_t begin, std::int64_t end) const {
  if (shape_.rank() == 0 || begin < 0 || end < begin || end > shape_[0]) {
    invalid("rows {} to {} are out of range for shape {}", begin, end, shape_);
  }
  const std::int64_t row = product(shape_.dims(), 1, shape_.rank());
  std::byte* first = static_cast<std::byte*>(elements_.get()) + begin * row * size_of(dtype_);
  return wrap(dtype_, with_size(shape_, 0, end - begin), {elements_, first});
}

Tensor Tensor::clone() const {
  if (!has_value()) return {};
  Tensor copy = uninitialized_tensor(dtype_, shape_);
  copy_elements(dtype_, copy.bytes(), bytes(), size());
  return copy;
}

void Tensor::expect_dtype(DType dtype) const {
  if (!has_value()) invalid("this tensor has no value");
  if (dtype != dtype_) invalid("this tensor holds {}, not {}", dtype_, dtype);
}

void Tensor::expect_size(std::int64_t size) const {
  if (!has_value()) invalid("this tensor has no value");
  if (size != this->size()) {
    invalid("a tensor of shape {} has {} elements, not {}", shape_, this->size(), size);
  }
}

std::string to_string(const Tensor& tensor) {
  constexpr std::int64_t kShown = 8;
  if (!tensor.has_value()) return "<no value>";
  std::string text = fmt::format("{}{} {{", tensor.dtype(), tensor.shape());
  for (std::int64_t i = 0; i < std::min(tensor.size(), kShown); ++i) {
    text += (i > 0 ? ", " : "") + element_text(tensor, i);
  }
  return text + (tensor.size() > kShown ? ", ...}" : "}");
}

std::shared_ptr<void> allocate_elements(DType dtype, std::int64_t count) {
  std::shared_ptr<void> memory = allocate(count * size_of(dtype));
  if (dtype != DType::kString) return memory;
  auto* strings = static_cast<std::string*>(memory.get());
  std::uninitialized_default_construct_n(strings, count);
  return {strings, [memory, count](std::string* first) { std::destroy_n(first, count); }};
}

Tensor uninitialized_tensor(DType dtype, Shape shape) {
  expect_static(shape);
  std::shared_ptr<void> elements;
  try {
    elements = allocate_elements(dtype, shape.elements());
  } catch (const ResourceExhaustedError& error) {
    throw_with_context(error, fmt::format("{}{}", dtype, shape));
  }
  return Tensor::wrap(dtype, std::move(shape), std::move(elements));
}

void copy_elements(DType dtype, std::byte* to, const std::byte* from, std::int64_t count) {
  if (count == 0 || to == from) return;
  if (dtype == DType::kString) {
    std::copy_n(reinterpret_cast<const std::string*>(from), count,
                reinterpret_cast<std::string*>(to));
  } else {
    std::memcpy(to, from, count * size_of(dtype));
  }
}

Tensor scalar_tensor(DType dtype, double value) { return make_scalar(dtype, value); }
Tensor scalar_tensor(DType dtype, std::int64_t value) { return make_scalar(dtype, value); }

Tensor index_tensor(DType dtype, Shape shape, const Dims& values) {
  if (dtype == DType::kInt64) return Tensor::of(std::move(shape), values);
  if (dtype != DType::kInt32) invalid("expected int32 or int64, not {}", dtype);
  std::vector<std::int32_t> narrow(values.size());
  std::ranges::transform(values, narrow.begin(), [&](std::int64_t value) {
    return convert_exactly<std::int32_t>(value, dtype);
  });
  return Tensor::of(std::move(shape), narrow);
}

Dims index_values(const Tensor& tensor) {
  if (tensor.dtype() == DType::kInt64) return tensor.to_vector<std::int64_t>();
  const auto narrow = tensor.data<std::int32_t>();
  return {narrow.begin(), narrow.end()};
}

double element_as_double(const Tensor& tensor, std::int64_t index) {
  if (is_stored_only(tensor.dtype())) {
    return visit_stored_type(tensor.dtype(), [&]<class T>(std::type_identity<T>) {
      return cast_element<double>(reinterpret_cast<const T*>(tensor.bytes())[index]);
    });
  }
  return visit_dtype(tensor.dtype(), [&]<class T>(std::type_identity<T>) -> double {
    if constexpr (std::is_same_v<T, std::string>) {
      invalid("a string cannot be used as a number");
    } else if constexpr (std::is_same_v<T, BFloat16>) {
      return static_cast<float>(tensor.data<T>()[index]);
    } else {
      return static_cast<double>(tensor.data<T>()[index]);
    }
  });
}

bool identical(const Tensor& a, const Tensor& b) {
  if (!a.has_value() || !b.has_value()) return a.has_value() == b.has_value();
  if (a.dtype() != b.dtype() || a.shape() != b.shape()) return false;
  if (a.dtype() == DType::kString) {
    return std::ranges::equal(a.data<std::string>(), b.data<std::string>());
  }
  return std::memcmp(a.bytes(), b.bytes(), a.size() * size_of(a.dtype())) == 0;
}

}  // namespace shardloop
