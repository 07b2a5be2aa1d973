#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <type_traits>

#include "core/errors.h"
#include "shardloop/dtype.h"

namespace shardloop {

/// Calls `visit(std::type_identity<T>())` with the C++ type of `dtype`.
template <class Visit>
decltype(auto) visit_dtype(DType dtype, const Visit& visit) {
  switch (dtype) {
    case DType::kFloat32: return visit(std::type_identity<float>());
    case DType::kFloat64: return visit(std::type_identity<double>());
    case DType::kBFloat16: return visit(std::type_identity<BFloat16>());
    case DType::kInt32: return visit(std::type_identity<std::int32_t>());
    case DType::kInt64: return visit(std::type_identity<std::int64_t>());
    case DType::kUInt8: return visit(std::type_identity<std::uint8_t>());
    case DType::kBool: return visit(std::type_identity<bool>());
    case DType::kString: return visit(std::type_identity<std::string>());
    default: invalid("there is no arithmetic on {}; cast it to another type first", dtype);
  }
}

/// The type that TensorFlow numbers so, if tensors can hold it.
std::optional<DType> dtype_of_number(std::int64_t number);

/// Whether tensors hold it but ops do not compute in it.
bool is_stored_only(DType dtype);

constexpr bool is_index(DType dtype) { return dtype == DType::kInt32 || dtype == DType::kInt64; }

}  // namespace shardloop
