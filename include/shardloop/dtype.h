#pragma once

#include <bit>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

namespace shardloop {

/// Element types, numbered as in TensorFlow. Ops compute in the first group. Those of the second
/// are for holding what files hold: they can be moved and cast, and the narrow integers have basic
/// arithmetic. `kResource` is the type of a variable's handle; no tensor holds it.
enum class DType : std::uint8_t {
  kFloat32 = 1,
  kFloat64 = 2,
  kInt32 = 3,
  kUInt8 = 4,
  kString = 7,
  kInt64 = 9,
  kBool = 10,
  kBFloat16 = 14,

  kInt16 = 5,
  kInt8 = 6,
  kComplex64 = 8,
  kQInt8 = 11,
  kQUInt8 = 12,
  kQInt32 = 13,
  kQInt16 = 15,
  kQUInt16 = 16,
  kUInt16 = 17,
  kComplex128 = 18,
  kFloat16 = 19,
  kUInt32 = 22,
  kUInt64 = 23,

  kResource = 20,
};

/// The upper half of a float32. Conversion rounds to nearest, ties to even, and keeps NaN.
class BFloat16 {
 public:
  BFloat16() = default;
  explicit constexpr BFloat16(float value) {
    const auto bits = std::bit_cast<std::uint32_t>(value);
    const bool nan = (bits & 0x7fffffffU) > 0x7f800000U;
    const std::uint32_t rounded = nan ? bits | 0x400000U : bits + 0x7fffU + ((bits >> 16U) & 1U);
    bits_ = static_cast<std::uint16_t>(rounded >> 16U);
  }
  explicit constexpr operator float() const {
    return std::bit_cast<float>(static_cast<std::uint32_t>(bits_) << 16U);
  }

 private:
  std::uint16_t bits_ = 0;
};

/// The C++ types of the elements that ops compute in. The others are reached as bytes.
template <class T>
concept Element =
    std::same_as<T, float> || std::same_as<T, double> || std::same_as<T, BFloat16> ||
    std::same_as<T, std::int32_t> || std::same_as<T, std::int64_t> ||
    std::same_as<T, std::uint8_t> || std::same_as<T, bool> || std::same_as<T, std::string>;

template <Element T>
inline constexpr DType kDTypeOf = DType::kString;
template <>
inline constexpr DType kDTypeOf<float> = DType::kFloat32;
template <>
inline constexpr DType kDTypeOf<double> = DType::kFloat64;
template <>
inline constexpr DType kDTypeOf<BFloat16> = DType::kBFloat16;
template <>
inline constexpr DType kDTypeOf<std::int32_t> = DType::kInt32;
template <>
inline constexpr DType kDTypeOf<std::int64_t> = DType::kInt64;
template <>
inline constexpr DType kDTypeOf<std::uint8_t> = DType::kUInt8;
template <>
inline constexpr DType kDTypeOf<bool> = DType::kBool;

/// TensorFlow's name for the type, such as "float32".
std::string_view to_string(DType dtype);

/// The bytes that one element takes in a tensor.
std::size_t size_of(DType dtype);

constexpr bool is_floating(DType dtype) {
  return dtype == DType::kFloat32 || dtype == DType::kFloat64 || dtype == DType::kBFloat16;
}

constexpr bool is_integer(DType dtype) {
  return dtype == DType::kInt32 || dtype == DType::kInt64 || dtype == DType::kUInt8;
}

}  // namespace shardloop
