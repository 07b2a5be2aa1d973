// Ops that make strings.

#include <fmt/printf.h>

#include "core/dtypes.h"
#include "ops/rules.h"

namespace shardloop::ops {
namespace {

// The printf format that the attributes describe.
std::string format_of(const OpUse& op) {
  constexpr std::int64_t kMaxDigits = 4096;
  const auto width = op.attr<std::int64_t>("width");
  const auto precision = op.attr<std::int64_t>("precision");
  const auto& fill = op.attr<std::string>("fill");
  const bool scientific = op.attr<bool>("scientific");
  const bool shortest = op.attr<bool>("shortest");
  const bool floating = is_floating(op.dtype(0));
  if (width > kMaxDigits || precision > kMaxDigits) {
    invalid("'width' and 'precision' can be at most {}", kMaxDigits);
  }
  if (fill.size() > 1 || fill.find_first_not_of(" +-0#") != std::string::npos) {
    invalid("'fill' must be empty or one of ' +-0#', not '{}'", fill);
  }
  if (scientific && shortest) invalid("'scientific' and 'shortest' cannot both be set");
  if (!floating && (scientific || shortest || precision >= 0)) {
    invalid("'precision', 'scientific' and 'shortest' need a floating type, not {}", op.dtype(0));
  }
  std::string format = "%" + fill;
  if (width > 0) format += std::to_string(width);
  if (precision >= 0) format += "." + std::to_string(precision);
  if (!floating) return format + "d";
  return format + (shortest ? "g" : (scientific ? "e" : "f"));
}

std::vector<Tensor> as_string(const OpUse& op, const std::vector<Tensor>& in) {
  const Tensor& x = in[0];
  const std::string format = format_of(op);
  Tensor result(DType::kString, x.shape());
  for (std::int64_t i = 0; i < x.size(); ++i) {
    std::string& text = result.data<std::string>()[i];
    const double value = element_as_double(x, i);
    if (x.dtype() == DType::kBool) {
      text = value != 0 ? "true" : "false";
    } else if (is_floating(x.dtype())) {
      text = fmt::sprintf(format, value);
    } else {
      text = fmt::sprintf(format, x.dtype() == DType::kInt64 ? x.data<std::int64_t>()[i]
                                                             : static_cast<std::int64_t>(value));
    }
  }
  return {result};
}

// The inputs are scalars, or share one shape.
ValueInfos infer_join(const OpUse& op) {
  if (op.input_count() == 0) invalid("at least one input is needed");
  std::optional<Shape> shape;
  for (const ValueInfo& input : op.infos()) {
    if (input.shape != Shape()) shape = merge_shapes(shape.value_or(input.shape), input.shape);
  }
  return {{DType::kString, shape.value_or(Shape())}};
}

std::vector<Tensor> join(const OpUse& op, const std::vector<Tensor>& in) {
  Tensor result(DType::kString, infer_join(op)[0].shape);
  for (std::int64_t i = 0; i < result.size(); ++i) {
    std::string& text = result.data<std::string>()[i];
    for (const Tensor& part : in) {
      if (&part != in.data()) text += op.attr<std::string>("separator");
      text += part.data<std::string>()[part.shape() == Shape() ? 0 : i];
    }
  }
  return {result};
}

}  // namespace

void define_string_ops(OpTable& table) {
  table.push_back({
      .name = "AsString",
      .inputs = {{"input", kNumbers | kBools}},
      .attrs = {{"precision", std::int64_t{-1}},
                {"scientific", false},
                {"shortest", false},
                {"width", std::int64_t{-1}},
                {"fill", ""}},
      .infer = [](const OpUse& op) -> ValueInfos {
        format_of(op);
        return {{DType::kString, op.shape(0)}};
      },
      .gradient = no_gradient,
      .host = as_string,
  });
  table.push_back({
      .name = "StringJoin",
      .inputs = {list_of("inputs", {DType::kString})},
      .attrs = {{"separator", ""}},
      .infer = infer_join,
      .gradient = no_gradient,
      .host = join,
  });
}

}  // namespace shardloop::ops
