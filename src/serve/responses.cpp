#include "serve/responses.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <cstring>
#include <span>

#include "core/errors.h"
#include "io/text_fields.h"
#include "serve/json.h"
#include "serve/requests.h"

namespace shardloop::serve {
namespace {

/// With the fewest digits that give the same value back.
template <class T>
void append_digits(std::string& json, T value) {
  std::array<char, 32> digits{};
  json.append(digits.data(), std::to_chars(digits.data(), digits.data() + 32, value).ptr);
}

template <class T>
void append_real(std::string& json, T value) {
  if (std::isnan(value)) {
    json += "NaN";
  } else if (std::isinf(value)) {
    json += value < 0 ? "-Infinity" : "Infinity";
  } else {
    const std::size_t begin = json.size();
    append_digits(json, value);
    if (json.find_first_of(".e", begin) == std::string::npos) json += ".0";
  }
}

void append_bytes(std::string& json, const std::string& bytes, bool binary) {
  if (!binary && is_utf8(bytes)) {
    json += json_string(bytes);
    return;
  }
  std::string encoded = io::encode_base64(bytes, true);
  std::ranges::replace(encoded, '-', '+');
  std::ranges::replace(encoded, '_', '/');
  json.append(R"({"b64":")").append(encoded).append(R"("})");
}

void append_element(std::string& json, const Tensor& tensor, std::int64_t index, bool binary) {
  const DType dtype = tensor.dtype();
  if (dtype == DType::kFloat32) {
    append_real(json, tensor.data<float>()[index]);
  } else if (dtype == DType::kFloat64) {
    append_real(json, tensor.data<double>()[index]);
  } else if (dtype == DType::kBFloat16) {
    append_real(json, static_cast<float>(tensor.data<BFloat16>()[index]));
  } else if (dtype == DType::kString) {
    append_bytes(json, tensor.data<std::string>()[index], binary);
  } else if (dtype == DType::kBool) {
    json += tensor.data<bool>()[index] ? "true" : "false";
  } else if (is_any_integer(dtype)) {
    std::uint64_t bits = 0;
    std::memcpy(&bits, tensor.bytes() + index * size_of(dtype), size_of(dtype));
    if (!is_signed_integer(dtype)) return append_digits(json, bits);
    const std::size_t spare = 64 - 8 * size_of(dtype);
    append_digits(json, static_cast<std::int64_t>(bits << spare) >> spare);
  } else {
    invalid("JSON has no form for an output of {}", dtype);
  }
}

/// The `block`th of the parts of `tensor` that have the sizes `dims`.
void append_block(std::string& json, const Tensor& tensor, std::span<const std::int64_t> dims,
                  std::int64_t block, bool binary) {
  if (dims.empty()) return append_element(json, tensor, block, binary);
  json += '[';
  for (std::int64_t i = 0; i < dims.front(); ++i) {
    separate(json);
    append_block(json, tensor, dims.subspan(1), block * dims.front() + i, binary);
  }
  json += ']';
}

/// One row of each output, or all of it if `row` is `kUnknown`. A lone output has no name.
void append_outputs(std::string& json, const Outputs& outputs, std::int64_t row) {
  const bool named = outputs.size() != 1;
  if (named) json += '{';
  for (const auto& [name, tensor] : outputs) {
    if (named) {
      separate(json);
      json.append(json_string(name)).append(":");
    }
    append_block(json, tensor, std::span(tensor.shape().dims()).subspan(row == kUnknown ? 0 : 1),
                 std::max<std::int64_t>(row, 0), name.ends_with("_bytes"));
  }
  if (named) json += '}';
}

const Tensor* output_named(const Outputs& outputs, const std::string& name) {
  const auto found = outputs.find(name);
  return found == outputs.end() ? nullptr : &found->second;
}

}  // namespace

void separate(std::string& json) {
  if (!json.ends_with('[') && !json.ends_with('{')) json += ',';
}

std::string predict_response(const Outputs& outputs, std::int64_t rows) {
  if (rows == kUnknown) {
    std::string json = R"({"outputs":)";
    append_outputs(json, outputs, kUnknown);
    return json += "}\n";
  }
  for (const auto& [name, tensor] : outputs) {
    if (tensor.shape().rank() == 0 || tensor.shape()[0] != rows) {
      invalid("the output '{}' is {}, not a row for each of {} instances; send 'inputs' instead",
              name, tensor.shape(), rows);
    }
  }
  std::string json = R"({"predictions":[)";
  for (std::int64_t row = 0; row < rows; ++row) {
    separate(json);
    append_outputs(json, outputs, row);
  }
  return json += "]}\n";
}

std::string classify_response(const Outputs& outputs, std::int64_t rows) {
  const Tensor* classes = output_named(outputs, "classes");
  const Tensor* scores = output_named(outputs, "scores");
  ensure(classes != nullptr || scores != nullptr, "a classifier gives classes or scores");
  const Shape& shape = (scores != nullptr ? scores : classes)->shape();
  if (!shape.is_compatible_with({rows, kUnknown})) {
    invalid("classes and scores must be [{},?], not {}", rows, shape);
  }
  if (classes != nullptr && (classes->shape() != shape || classes->dtype() != DType::kString)) {
    invalid("the classes must be string{}, not {}{}", shape, classes->dtype(), classes->shape());
  }
  std::string json = R"({"results":[)";
  for (std::int64_t row = 0; row < rows; ++row) {
    separate(json);
    json += '[';
    for (std::int64_t i = row * shape[1]; i < (row + 1) * shape[1]; ++i) {
      separate(json);
      json += '[';
      classes != nullptr ? append_element(json, *classes, i, false) : append_bytes(json, "", false);
      json += ',';
      scores != nullptr ? append_element(json, *scores, i, false) : append_real(json, 0.0F);
      json += ']';
    }
    json += ']';
  }
  return json += "]}\n";
}

std::string regress_response(const Outputs& outputs, std::int64_t rows) {
  const Tensor& values = outputs.at("outputs");
  if (values.shape() != Shape{rows} && values.shape() != Shape{rows, 1}) {
    invalid("a regression must give [{0}] or [{0},1], not {1}", rows, values.shape());
  }
  std::string json = R"({"results":)";
  append_block(json, values, std::span(&rows, 1), 0, false);
  return json += "}\n";
}

std::string error_response(std::string_view message) {
  return fmt::format("{{\"error\":{}}}\n", json_string(message));
}

}  // namespace shardloop::serve
