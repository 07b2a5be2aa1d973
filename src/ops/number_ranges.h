#pragma once

#include <cstdint>
#include <limits>

#include "graph/type_error.h"
#include "shardloop/dtype.h"

namespace shardloop::ops {

/// The finite values of a real type, whether it is computed in or only stored.
struct NumberRange {
  long double low;
  long double high;
  int digits;  ///< Binary, and without the sign.
  bool whole;

  template <class T>
  static NumberRange of() {
    using Limits = std::numeric_limits<T>;
    return {Limits::lowest(), Limits::max(), Limits::digits, Limits::is_integer};
  }
};

inline NumberRange number_range(DType dtype) {
  switch (dtype) {
    case DType::kFloat16: return {-0x1.ffcp15L, 0x1.ffcp15L, 11, false};
    case DType::kBFloat16: return {-0x1.fep127L, 0x1.fep127L, 8, false};
    case DType::kFloat32: return NumberRange::of<float>();
    case DType::kFloat64: return NumberRange::of<double>();
    case DType::kInt8:
    case DType::kQInt8: return NumberRange::of<std::int8_t>();
    case DType::kUInt8:
    case DType::kQUInt8: return NumberRange::of<std::uint8_t>();
    case DType::kInt16:
    case DType::kQInt16: return NumberRange::of<std::int16_t>();
    case DType::kUInt16:
    case DType::kQUInt16: return NumberRange::of<std::uint16_t>();
    case DType::kInt32:
    case DType::kQInt32: return NumberRange::of<std::int32_t>();
    case DType::kUInt32: return NumberRange::of<std::uint32_t>();
    case DType::kInt64: return NumberRange::of<std::int64_t>();
    case DType::kUInt64: return NumberRange::of<std::uint64_t>();
    default: graph::mistyped("{} has no least or greatest value", dtype);
  }
}

}  // namespace shardloop::ops
