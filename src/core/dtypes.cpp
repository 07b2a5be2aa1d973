#include "core/dtypes.h"

namespace shardloop {
namespace {

struct TypeFacts {
  std::string_view name = "invalid";
  /// 0 if no tensor holds it.
  std::size_t size = 0;
  bool stored_only = false;
};

constexpr TypeFacts facts_of(DType dtype) {
  switch (dtype) {
    case DType::kFloat32: return {"float32", 4};
    case DType::kFloat64: return {"float64", 8};
    case DType::kBFloat16: return {"bfloat16", 2};
    case DType::kInt32: return {"int32", 4};
    case DType::kInt64: return {"int64", 8};
    case DType::kUInt8: return {"uint8", 1};
    case DType::kBool: return {"bool", 1};
    case DType::kString: return {"string", sizeof(std::string)};
    case DType::kInt8: return {"int8", 1, true};
    case DType::kInt16: return {"int16", 2, true};
    case DType::kUInt16: return {"uint16", 2, true};
    case DType::kUInt32: return {"uint32", 4, true};
    case DType::kUInt64: return {"uint64", 8, true};
    case DType::kFloat16: return {"float16", 2, true};
    case DType::kComplex64: return {"complex64", 8, true};
    case DType::kComplex128: return {"complex128", 16, true};
    case DType::kQInt8: return {"qint8", 1, true};
    case DType::kQUInt8: return {"quint8", 1, true};
    case DType::kQInt16: return {"qint16", 2, true};
    case DType::kQUInt16: return {"quint16", 2, true};
    case DType::kQInt32: return {"qint32", 4, true};
    case DType::kResource: return {"resource"};
  }
  return {};
}

}  // namespace

std::string_view to_string(DType dtype) { return facts_of(dtype).name; }

std::size_t size_of(DType dtype) {
  const std::size_t size = facts_of(dtype).size;
  if (size == 0) invalid("a tensor cannot hold elements of type {}", dtype);
  return size;
}

std::optional<DType> dtype_of_number(std::int64_t number) {
  const auto dtype = static_cast<DType>(number);
  if (static_cast<std::int64_t>(dtype) != number || facts_of(dtype).size == 0) return std::nullopt;
  return dtype;
}

bool is_stored_only(DType dtype) { return facts_of(dtype).stored_only; }

}  // namespace shardloop
