#include "serve/requests.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <limits>
#include <optional>
#include <utility>

#include "core/errors.h"
#include "io/text_fields.h"
#include "shardloop/records.h"

namespace shardloop::serve {
namespace {

/// The text in `{"b64": "text"}`.
std::optional<std::string_view> base64_in(const Json& value) {
  if (value.kind() != JsonKind::kObject) return std::nullopt;
  const std::vector<Json> flat = value.items();
  if (flat.size() != 2 || flat[0].text() != "b64" || flat[1].kind() != JsonKind::kString) {
    return std::nullopt;
  }
  return flat[1].text();
}

bool names_inputs(const Json& value) {
  return value.kind() == JsonKind::kObject && !base64_in(value);
}

std::string string_from(const Json& value) {
  if (value.kind() == JsonKind::kString) return std::string(value.text());
  const std::optional<std::string_view> encoded = base64_in(value);
  if (!encoded) invalid(R"(expected a string or {{"b64": ...}}, not {})", value.describe());
  std::string web_safe(*encoded);
  std::ranges::replace(web_safe, '+', '-');
  std::ranges::replace(web_safe, '/', '_');
  try {
    return io::decode_base64(web_safe);
  } catch (const InvalidArgumentError&) {
    invalid("{} is not base64", excerpt(*encoded));
  }
}

double real_from(const Json& value) {
  if (!value.is_number()) invalid("expected a number, not {}", value.describe());
  return value.number();
}

std::uint64_t integer_bits_from(const Json& value, DType dtype) {
  if (!value.is_whole()) invalid("expected a whole number, not {}", value.describe());
  const bool is_signed = is_signed_integer(dtype);
  const std::uint64_t most =
      std::numeric_limits<std::uint64_t>::max() >> (64 - 8 * size_of(dtype) + (is_signed ? 1 : 0));
  const bool fits = value.kind() == JsonKind::kNegative ? is_signed && ~value.bits() <= most
                                                        : value.bits() <= most;
  if (!fits) invalid("{} does not fit in {}", value.describe(), dtype);
  return value.bits();
}

void store_json(const Json& value, Tensor& tensor, std::size_t index) {
  const DType dtype = tensor.dtype();
  if (dtype == DType::kFloat32) {
    tensor.data<float>()[index] = static_cast<float>(real_from(value));
  } else if (dtype == DType::kFloat64) {
    tensor.data<double>()[index] = real_from(value);
  } else if (dtype == DType::kBFloat16) {
    tensor.data<BFloat16>()[index] = BFloat16(static_cast<float>(real_from(value)));
  } else if (dtype == DType::kString) {
    tensor.data<std::string>()[index] = string_from(value);
  } else if (dtype == DType::kBool) {
    if (value.kind() != JsonKind::kBool) invalid("expected a bool, not {}", value.describe());
    tensor.data<bool>()[index] = value.bits() != 0;
  } else if (is_any_integer(dtype)) {
    const std::uint64_t bits = integer_bits_from(value, dtype);
    std::memcpy(tensor.bytes() + index * size_of(dtype), &bits, size_of(dtype));
  } else {
    invalid("JSON has no form for {}", dtype);
  }
}

/// Unfolds `values`, which have the sizes `dims`, an axis at a time. So every element has been seen
/// before the tensor is allocated.
Tensor tensor_from(std::vector<Json> values, Dims dims, const InputSpec& spec) {
  try {
    while (!values.empty() && values.front().kind() == JsonKind::kList) {
      std::vector<Json> inner = values.front().items();
      const std::size_t size = inner.size();
      for (std::size_t i = 1; i < values.size(); ++i) {
        if (values[i].kind() != JsonKind::kList) {
          invalid("expected a list of {} for axis {}, not {}", size, dims.size(),
                  values[i].describe());
        }
        const std::vector<Json> items = values[i].items();
        if (items.size() != size) {
          invalid("the lists of axis {} have both {} and {} items", dims.size(), size,
                  items.size());
        }
        inner.insert(inner.end(), items.begin(), items.end());
      }
      dims.push_back(static_cast<std::int64_t>(size));
      values = std::move(inner);
    }
    // An empty list cannot show the sizes of the axes within it.
    while (values.empty() && spec.shape.has_rank() && dims.size() < spec.shape.dims().size()) {
      dims.push_back(std::max<std::int64_t>(spec.shape.dims()[dims.size()], 0));
    }
    const Shape shape(std::move(dims));
    if (!shape.is_compatible_with(spec.shape)) {
      invalid("expected the shape {}, not {}", spec.shape, shape);
    }
    Tensor tensor(spec.dtype, shape);
    for (std::size_t i = 0; i < values.size(); ++i) store_json(values[i], tensor, i);
    return tensor;
  } catch (const Error& error) {
    throw_with_context(error, fmt::format("input '{}'", spec.name));
  }
}

std::string input_names(const std::vector<InputSpec>& specs) {
  std::string names;
  for (const InputSpec& spec : specs) {
    names += fmt::format("{}'{}'", names.empty() ? "" : ", ", spec.name);
  }
  return names.empty() ? "none" : names;
}

/// What `value` holds for each input. A lone input needs no name.
std::vector<Json> by_input(const Json& value, const std::vector<InputSpec>& specs) {
  if (!names_inputs(value)) {
    if (specs.size() == 1) return {value};
    invalid("expected an object with the inputs ({}), not {}", input_names(specs),
            value.describe());
  }
  const std::map<std::string_view, Json> members = value.members();
  for (const auto& member : members) {
    if (std::ranges::find(specs, member.first, &InputSpec::name) == specs.end()) {
      invalid("there is no input {}; the signature has {}", excerpt(member.first),
              input_names(specs));
    }
  }
  std::vector<Json> values;
  for (const InputSpec& spec : specs) {
    const auto found = members.find(spec.name);
    if (found == members.end()) invalid("the input '{}' is missing", spec.name);
    values.push_back(found->second);
  }
  return values;
}

std::vector<Json> rows_in(const Json& list, std::string_view key) {
  if (list.kind() != JsonKind::kList) invalid("'{}' must be a list, not {}", key, list.describe());
  std::vector<Json> rows = list.items();
  if (rows.empty()) invalid("'{}' is empty", key);
  return rows;
}

/// The JSON values decide the type, as the signature does not say what the model parses.
FeatureValues feature_from(const std::vector<Json>& values) {
  if (std::ranges::all_of(values, &Json::is_whole)) {
    std::vector<std::int64_t> numbers(values.size());
    std::ranges::transform(values, numbers.begin(), [](const Json& value) {
      return static_cast<std::int64_t>(integer_bits_from(value, DType::kInt64));
    });
    return numbers;
  }
  if (values.front().is_number()) {
    std::vector<float> numbers(values.size());
    std::ranges::transform(values, numbers.begin(),
                           [](const Json& value) { return static_cast<float>(real_from(value)); });
    return numbers;
  }
  if (values.front().kind() != JsonKind::kString && values.front().kind() != JsonKind::kObject) {
    invalid("expected numbers or strings, not {}", values.front().describe());
  }
  std::vector<std::string> strings(values.size());
  std::ranges::transform(values, strings.begin(), string_from);
  return strings;
}

using FeatureMap = std::map<std::string, FeatureValues>;

FeatureMap with_features(FeatureMap features, const Json& object) {
  if (object.kind() != JsonKind::kObject) {
    invalid("expected an object of features, not {}", object.describe());
  }
  for (const auto& [name, value] : object.members()) {
    const auto values = value.kind() == JsonKind::kList ? value.items() : std::vector{value};
    // An empty list has no type, and parses as a missing feature does.
    if (values.empty()) continue;
    try {
      if (!features.emplace(name, feature_from(values)).second) invalid("it is in the context too");
    } catch (const Error& error) {
      throw_with_context(error, "feature " + excerpt(name));
    }
  }
  return features;
}

}  // namespace

bool is_signed_integer(DType dtype) {
  return dtype == DType::kInt8 || dtype == DType::kInt16 || dtype == DType::kInt32 ||
         dtype == DType::kInt64;
}

bool is_any_integer(DType dtype) {
  return is_signed_integer(dtype) || dtype == DType::kUInt8 || dtype == DType::kUInt16 ||
         dtype == DType::kUInt32 || dtype == DType::kUInt64;
}

RequestBody::RequestBody(std::string text) : document_(std::move(text)) {
  const Json root = document_.root();
  if (root.kind() != JsonKind::kObject) {
    invalid("the body must be a JSON object, not {}", root.describe());
  }
  members_ = root.members();
}

std::string_view RequestBody::signature_name() const {
  const auto found = members_.find("signature_name");
  if (found == members_.end()) return {};
  if (found->second.kind() != JsonKind::kString) {
    invalid("'signature_name' must be a string, not {}", found->second.describe());
  }
  return found->second.text();
}

Inputs RequestBody::tensors(const std::vector<InputSpec>& specs) const {
  if (members_.contains("instances") == members_.contains("inputs")) {
    invalid("the body must have either 'instances' or 'inputs'");
  }
  Inputs inputs;
  if (members_.contains("inputs")) {
    const std::vector<Json> values = by_input(members_.at("inputs"), specs);
    for (std::size_t i = 0; i < specs.size(); ++i) {
      inputs.tensors.push_back(tensor_from({values[i]}, {}, specs[i]));
    }
    return inputs;
  }
  std::vector<std::vector<Json>> columns(specs.size());
  inputs.rows = 0;
  for (const Json& row : rows_in(members_.at("instances"), "instances")) {
    try {
      const std::vector<Json> values = by_input(row, specs);
      for (std::size_t i = 0; i < specs.size(); ++i) columns[i].push_back(values[i]);
    } catch (const Error& error) {
      throw_with_context(error, fmt::format("instance {}", inputs.rows));
    }
    ++inputs.rows;
  }
  for (std::size_t i = 0; i < specs.size(); ++i) {
    inputs.tensors.push_back(tensor_from(std::move(columns[i]), {inputs.rows}, specs[i]));
  }
  return inputs;
}

Inputs RequestBody::examples() const {
  if (!members_.contains("examples")) invalid("the body must have 'examples'");
  const std::vector<Json> rows = rows_in(members_.at("examples"), "examples");
  FeatureMap context;
  if (members_.contains("context")) {
    context = with_features({}, members_.at("context"));
    if (serialize_example(context).size() > kMaxContextBytes / rows.size()) {
      invalid("{} copies of the context exceed {} bytes", rows.size(), kMaxContextBytes);
    }
  }
  Tensor examples(DType::kString, {static_cast<std::int64_t>(rows.size())});
  for (std::size_t i = 0; i < rows.size(); ++i) {
    try {
      examples.data<std::string>()[i] = serialize_example(with_features(context, rows[i]));
    } catch (const Error& error) {
      throw_with_context(error, fmt::format("example {}", i));
    }
  }
  return {{examples}, examples.size()};
}

}  // namespace shardloop::serve
