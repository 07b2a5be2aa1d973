#include "backend/hlo/writer.h"

#include <bit>
#include <cmath>
#include <utility>

#include "core/dtypes.h"
#include "core/errors.h"
#include "core/shapes.h"
#include "core/tensors.h"

namespace shardloop::hlo {
namespace {

// A quantised type is the integer that stores it.
std::string_view element_type_text(DType dtype) {
  switch (dtype) {
    case DType::kFloat16: return "f16";
    case DType::kBFloat16: return "bf16";
    case DType::kFloat32: return "f32";
    case DType::kFloat64: return "f64";
    case DType::kComplex64: return "complex<f32>";
    case DType::kComplex128: return "complex<f64>";
    case DType::kBool: return "i1";
    case DType::kInt8:
    case DType::kQInt8: return "i8";
    case DType::kInt16:
    case DType::kQInt16: return "i16";
    case DType::kInt32:
    case DType::kQInt32: return "i32";
    case DType::kInt64: return "i64";
    case DType::kUInt8:
    case DType::kQUInt8: return "ui8";
    case DType::kUInt16:
    case DType::kQUInt16: return "ui16";
    case DType::kUInt32: return "ui32";
    case DType::kUInt64: return "ui64";
    default: fail(ErrorCode::kUnimplemented, "a device cannot hold {}", dtype);
  }
}

template <class Item, class Text>
std::string comma_separated(const std::vector<Item>& items, const Text& text) {
  std::string result;
  for (const Item& item : items) {
    if (!result.empty()) result += ", ";
    result += text(item);
  }
  return result;
}

std::string numbers_text(const Dims& numbers) {
  return comma_separated(numbers, [](std::int64_t number) { return std::to_string(number); });
}

std::string names_text(const Hlos& values) {
  return comma_separated(values, [](const Hlo& value) { return fmt::format("%{}", value.number); });
}

std::string types_text(const TensorTypes& types) { return comma_separated(types, type_text); }

std::string bytes_literal(const Tensor& tensor) {
  constexpr std::string_view kDigits = "0123456789ABCDEF";
  std::string text = "\"0x";
  for (std::size_t i = 0; i < tensor.size() * size_of(tensor.dtype()); ++i) {
    const auto byte = std::to_integer<unsigned>(tensor.bytes()[i]);
    text += {kDigits[byte / 16], kDigits[byte % 16]};
  }
  return text + '"';
}

// Exact, and in decimals where MLIR has them.
std::string scalar_literal(const Tensor& scalar) {
  const DType dtype = scalar.dtype();
  if (dtype == DType::kBool) return scalar.item<bool>() ? "true" : "false";
  if (is_index(dtype)) return std::to_string(index_values(scalar)[0]);
  if (!is_floating(dtype) || !std::isfinite(element_as_double(scalar, 0))) {
    return bytes_literal(scalar);
  }
  return fmt::format("{:.{}e}", element_as_double(scalar, 0), dtype == DType::kFloat64 ? 16 : 8);
}

std::string quoted_text(const std::string& text) {
  std::string result = "\"";
  for (const char c : text) {
    const bool plain = c >= ' ' && c <= '~' && c != '"' && c != '\\';
    result += plain ? std::string(1, c) : fmt::format("\\{:02X}", std::bit_cast<unsigned char>(c));
  }
  return result + '"';
}

std::string braced(std::string_view attributes) {
  return attributes.empty() ? "" : fmt::format(" {{{}}}", attributes);
}

}  // namespace

std::int64_t TensorType::elements() const { return product(dims, 0, rank()); }

std::string type_text(const TensorType& type) {
  std::string text = "tensor<";
  for (const std::int64_t size : type.dims) text += std::to_string(size) + 'x';
  return text.append(element_type_text(type.dtype)) + '>';
}

std::string list_text(const Dims& numbers) { return '[' + numbers_text(numbers) + ']'; }

std::string array_text(const Dims& numbers) {
  return numbers.empty() ? "array<i64>" : "array<i64: " + numbers_text(numbers) + '>';
}

TensorTypes types_of(const Hlos& values) { return {values.begin(), values.end()}; }

Hlos Writer::ops(std::string_view name, const Hlos& operands, const TensorTypes& results,
                 std::string_view attributes, const std::vector<std::string>& regions) {
  Hlos values;
  for (const TensorType& type : results) values.push_back(fresh(type));
  const std::string inside = comma_separated(regions, [](const std::string& r) { return r; });
  const std::string gives = types_text(results);
  text_ += fmt::format(
      "{}{}{}\"{}{}\"({}){}{} : ({}) -> {}{}\n", indent_, names_text(values),
      values.empty() ? "" : " = ", name.find('.') == std::string_view::npos ? "stablehlo." : "",
      name, names_text(operands), regions.empty() ? "" : " (" + inside + ')', braced(attributes),
      types_text(types_of(operands)), results.size() == 1 ? gives : '(' + gives + ')', location_);
  return values;
}

Hlo Writer::op(std::string_view name, const Hlos& operands, const TensorType& result,
               std::string_view attributes, const std::vector<std::string>& regions) {
  return ops(name, operands, {result}, attributes, regions)[0];
}

std::string Writer::region(const TensorTypes& params, Body body) {
  Hlos values;
  for (const TensorType& type : params) values.push_back(fresh(type));
  std::string outer_text = std::exchange(text_, "{\n");
  if (!values.empty()) {
    text_ += fmt::format("{}^bb0({}):\n", indent_, comma_separated(values, [](const Hlo& value) {
                           return fmt::format("%{}: {}", value.number, type_text(value));
                         }));
  }
  std::string outer_indent = std::exchange(indent_, indent_ + "  ");
  std::string outer_location = location_;
  ops("return", body(values), {});
  indent_ = std::move(outer_indent);
  location_ = std::move(outer_location);
  return std::exchange(text_, std::move(outer_text)) + indent_ + '}';
}

Hlo Writer::repeated(const TensorType& type, const std::string& literal) {
  const TensorType one{type.dtype, {}};
  Hlo scalar =
      op("constant", {}, one, fmt::format("value = dense<{}> : {}", literal, type_text(one)));
  if (type.dims.empty()) return scalar;
  return op("broadcast_in_dim", {scalar}, type, "broadcast_dimensions = array<i64>");
}

Hlo Writer::constant(const Tensor& tensor) {
  const TensorType type{tensor.dtype(), tensor.shape().dims()};
  if (tensor.size() == 0) return full(type, 0);
  if (tensor.size() == 1) return repeated(type, scalar_literal(tensor));
  // Releases differ in how they pack bools into bytes.
  const bool bools = type.dtype == DType::kBool;
  const TensorType stored{bools ? DType::kUInt8 : type.dtype, type.dims};
  Hlo value = op("constant", {}, stored,
                 fmt::format("value = dense<{}> : {}", bytes_literal(tensor), type_text(stored)));
  return bools ? op("convert", {value}, type) : value;
}

Hlo Writer::full(const TensorType& type, double number) {
  if (!is_stored_only(type.dtype)) {
    return repeated(type, scalar_literal(scalar_tensor(type.dtype, number)));
  }
  ensure(number == 0, "a type without arithmetic is only filled with zeros");
  return repeated(type, bytes_literal(Tensor(type.dtype, {})));
}

Hlo Writer::integer(const TensorType& type, std::int64_t number) {
  return repeated(type, std::to_string(number));
}

Hlo Writer::reshape(const Hlo& x, const Dims& dims) {
  if (x.dims == dims) return x;
  Hlo source = unreshaped(x);
  if (source.dims == dims) return source;
  Hlo result = op("reshape", {source}, {x.dtype, dims});
  reshaped_.emplace(result.number, source);
  return result;
}

Hlo Writer::unreshaped(const Hlo& x) const {
  const auto found = reshaped_.find(x.number);
  return found == reshaped_.end() ? x : found->second;
}

void Writer::set_origin(const std::string& origin) {
  location_.clear();
  if (origin.empty()) return;
  const auto [entry, is_new] = origins_.emplace(origin, origins_.size());
  if (is_new) locations_ += fmt::format("#op{} = loc({})\n", entry->second, quoted_text(origin));
  location_ = fmt::format(" loc(#op{})", entry->second);
}

Hlo Writer::argument(const TensorType& type, const std::string& attributes) {
  Hlo value = fresh(type);
  arguments_ += fmt::format("{}\n      %{}: {}{}", arguments_.empty() ? "" : ",", value.number,
                            type_text(type), braced(attributes));
  return value;
}

std::string Writer::finish(const Hlos& results, const std::string& result_attributes,
                           std::string_view module_attributes) const {
  const std::string declared = comma_separated(
      results, [&](const Hlo& result) { return type_text(result) + braced(result_attributes); });
  return fmt::format(
      "{}module @shardloop attributes {{{}}} {{\n  func.func public @main({}) -> ({}) {{\n"
      "{}    \"func.return\"({}) : ({}) -> ()\n  }}\n}}\n",
      locations_, module_attributes, arguments_, declared, text_, names_text(results),
      types_text(types_of(results)));
}

}  // namespace shardloop::hlo
