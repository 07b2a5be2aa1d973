#pragma once

// The C++ types of the elements that tensors hold but ops do not compute in.

#include <complex>
#include <cstdint>
#include <type_traits>

#include "core/errors.h"

namespace shardloop {

using Float16 = _Float16;

template <class T>
inline constexpr bool kIsComplex =
    std::is_same_v<T, std::complex<float>> || std::is_same_v<T, std::complex<double>>;

constexpr bool is_complex(DType dtype) {
  return dtype == DType::kComplex64 || dtype == DType::kComplex128;
}

/// Like `visit_dtype`. A quantised type is the integer that stores it.
template <class Visit>
decltype(auto) visit_stored_type(DType dtype, const Visit& visit) {
  switch (dtype) {
    case DType::kInt8:
    case DType::kQInt8: return visit(std::type_identity<std::int8_t>());
    case DType::kQUInt8: return visit(std::type_identity<std::uint8_t>());
    case DType::kInt16:
    case DType::kQInt16: return visit(std::type_identity<std::int16_t>());
    case DType::kUInt16:
    case DType::kQUInt16: return visit(std::type_identity<std::uint16_t>());
    case DType::kQInt32: return visit(std::type_identity<std::int32_t>());
    case DType::kUInt32: return visit(std::type_identity<std::uint32_t>());
    case DType::kUInt64: return visit(std::type_identity<std::uint64_t>());
    case DType::kFloat16: return visit(std::type_identity<Float16>());
    case DType::kComplex64: return visit(std::type_identity<std::complex<float>>());
    case DType::kComplex128: return visit(std::type_identity<std::complex<double>>());
    default: fail(ErrorCode::kInternal, "{} is not a stored-only type", dtype);
  }
}

/// `static_cast`, except that a complex number gives its real part to any other kind.
template <class To, class From>
To cast_element(From from) {
  if constexpr (kIsComplex<From> && !kIsComplex<To>) {
    return static_cast<To>(from.real());
  } else if constexpr (kIsComplex<To> && !kIsComplex<From>) {
    return To(static_cast<typename To::value_type>(from));
  } else {
    return static_cast<To>(from);  // NOLINT(bugprone-signed-char-misuse): it is a number.
  }
}

}  // namespace shardloop
