#include "graph/op_def.h"

#include <algorithm>
#include <utility>

#include "core/dtypes.h"
#include "core/shapes.h"
#include "core/tensors.h"
#include "graph/type_error.h"

namespace shardloop::graph {
namespace {

std::string describe(TypeSet types) {
  std::string text;
  for (const DType dtype : {DType::kFloat32, DType::kFloat64, DType::kBFloat16, DType::kInt32,
                            DType::kInt64, DType::kUInt8, DType::kBool, DType::kString}) {
    if (types.contains(dtype)) text += fmt::format("{}{}", text.empty() ? "" : " or ", dtype);
  }
  return text;
}

}  // namespace

ValueInfo ValueInfo::of(const Tensor& constant, std::int64_t max_ints) {
  ValueInfo info{constant.dtype(), constant.shape()};
  if (is_index(constant.dtype()) && constant.size() <= max_ints) {
    const Dims values = index_values(constant);
    info.ints.emplace(values.begin(), values.end());
  }
  if (is_floating(constant.dtype()) && constant.shape() == Shape()) {
    info.number = element_as_double(constant, 0);
  }
  return info;
}

OpUse::OpUse(const OpDef& def, const Attrs& attrs, ValueInfos inputs, RunState* run)
    : def_(&def), attrs_(&attrs), inputs_(std::move(inputs)), run_(run) {}

RunState& OpUse::run() const {
  ensure(run_ != nullptr, "only an effect asks for its run");
  return *run_;
}

const InputDef& OpUse::input_def(int input) const { return def_->input(input, input_count()); }

void OpUse::expect_rank(int input, int least, int most) const {
  const Shape& given = shape(input);
  if (!given.has_rank() || (given.rank() >= least && given.rank() <= most)) return;
  const bool low = given.rank() < least;
  const std::string_view bound = low ? "at least " : "at most ";
  invalid("'{}' must have rank {}{}, but has shape {}", input_def(input).name,
          least == most ? "" : bound, low ? least : most, given);
}

std::optional<KnownInts> OpUse::known_ints(int input) const {
  if (info(input).ints) return info(input).ints;
  const std::int64_t count = shape(input).elements();
  if (count == kUnknown || count > ValueInfo::kMaxInts) return std::nullopt;
  return KnownInts(count);
}

std::optional<Dims> OpUse::ints(int input) const {
  const std::optional<KnownInts> known = known_ints(input);
  if (!known) return std::nullopt;
  Dims values;
  for (const std::optional<std::int64_t>& value : *known) {
    if (!value) return std::nullopt;
    values.push_back(*value);
  }
  return values;
}

std::optional<std::int64_t> OpUse::integer(int input) const {
  if (shape(input).is_static() && shape(input).elements() != 1) {
    invalid("'{}' must be one number, but has shape {}", input_def(input).name, shape(input));
  }
  const std::optional<Dims> values = ints(input);
  return values ? std::optional(values->front()) : std::nullopt;
}

Shape OpUse::as_shape(int input) const {
  expect_rank(input, 1);
  const std::optional<KnownInts> known = known_ints(input);
  if (!known) return shape_of_rank(shape(input).elements());
  Dims dims;
  for (const std::optional<std::int64_t>& size : *known) {
    if (size && *size < 0) invalid("'{}' holds the negative size {}", input_def(input).name, *size);
    dims.push_back(size.value_or(kUnknown));
  }
  return dims;
}

ValueInfos OpUse::infer() const {
  def_->expect_input_count(input_count());
  int first_shared = -1;
  for (int i = 0; i < input_count(); ++i) {
    const InputDef& input = input_def(i);
    if (!input.types.contains(dtype(i))) {
      const bool stored = is_stored_only(dtype(i));
      mistyped("'{}' must be {}, not {}{}", input.name, describe(input.types), dtype(i),
               stored ? ", in which it does not compute; cast it first" : "");
    }
    if (!input.shared) continue;
    if (first_shared < 0) first_shared = i;
    if (dtype(i) != dtype(first_shared)) {
      mistyped("'{}' is {} but '{}' is {}; cast one of them", input_def(first_shared).name,
               dtype(first_shared), input.name, dtype(i));
    }
  }
  return def_->infer(*this);
}

Dims Lowering::static_ints(int input) const { return index_values(constants[input]); }

const InputDef& OpDef::input(int index, int count) const {
  const auto list = std::ranges::find(inputs, true, &InputDef::list) - inputs.begin();
  if (index < list) return inputs[index];
  return inputs[std::max(list, std::ssize(inputs) - (count - index))];
}

void OpDef::expect_input_count(int count) const {
  const auto lists = std::ranges::count(inputs, true, &InputDef::list);
  const auto fixed = std::ssize(inputs) - lists;
  if (count < fixed || (lists == 0 && count > fixed)) {
    invalid("{} takes {}{} inputs, not {}", name, lists > 0 ? "at least " : "", fixed, count);
  }
}

Attrs OpDef::complete(Attrs given) const {
  for (const auto& [key, value] : given) {
    const auto def = std::ranges::find(attrs, std::string_view(key), &AttrDef::name);
    if (def == attrs.end()) invalid("{} has no attribute '{}'", name, key);
    if (def->value.index() != value.index()) invalid("attribute '{}' has the wrong type", key);
  }
  for (const AttrDef& def : attrs) {
    if (given.contains(def.name)) continue;
    if (def.required) invalid("{} needs the attribute '{}'", name, def.name);
    given.emplace(def.name, def.value);
  }
  return given;
}

}  // namespace shardloop::graph
