// Tensors as text: the op that writes them into a template, and what Print shows.

#include "ops/format_ops.h"

#include <algorithm>
#include <charconv>

#include "ops/host_rules.h"

namespace shardloop::ops {
namespace {

std::string quoted_text(std::string_view text) {
  constexpr std::string_view kSpecial = "\n\r\t\"'\\";
  constexpr std::string_view kEscapes = "nrt\"'\\";
  std::string out = "\"";
  for (const char c : text) {
    const auto byte = static_cast<std::uint8_t>(c);
    if (const std::size_t at = kSpecial.find(c); at != std::string_view::npos) {
      out += {'\\', kEscapes[at]};
    } else if (byte < ' ' || byte == 0x7f) {
      out += fmt::format("\\{:03o}", byte);
    } else {
      out += c;
    }
  }
  return out + '"';
}

// A floating number gets its type's sure digits, or all that it needs if those do not give it back.
std::string formatted_element(const Tensor& x, std::int64_t index) {
  if (x.dtype() == DType::kString) return quoted_text(texts(x)[index]);
  if (x.dtype() == DType::kInt64) return std::to_string(x.data<std::int64_t>()[index]);
  if (x.dtype() == DType::kUInt64) {
    return std::to_string(reinterpret_cast<const std::uint64_t*>(x.bytes())[index]);
  }
  const double value = element_as_double(x, index);
  if (!is_floating(x.dtype()) && x.dtype() != DType::kFloat16)
    return std::to_string(static_cast<std::int64_t>(value));
  const bool wide = x.dtype() == DType::kFloat64;
  std::string text = fmt::format("{:.{}g}", value, wide ? 15 : 6);
  double again = 0;
  std::from_chars(text.data(), text.data() + text.size(), again);
  if ((wide ? again : static_cast<float>(again)) == value) return text;
  return fmt::format("{:.{}g}", value, wide ? 17 : 9);
}

// Shows the first and last `edge` entries along each axis, or all if it is negative.
void append_entries(std::string& out, const Tensor& x, int axis, std::int64_t index,
                    std::int64_t edge) {
  const int rank = x.shape().rank();
  if (axis == rank) {
    out += formatted_element(x, index);
    return;
  }
  const std::int64_t size = x.shape()[axis];
  const std::string gap =
      axis == rank - 1 ? " " : std::string(rank - axis - 1, '\n') + std::string(axis + 1, ' ');
  out += '[';
  for (std::int64_t i = 0; i < size; ++i) {
    if (i > 0) out += gap;
    if (i == edge && size - edge > edge) {
      out += "...";
      i = size - edge - 1;
    } else {
      append_entries(out, x, axis + 1, index * size + i, edge);
    }
  }
  out += ']';
}

// Of the part of `x` that spans the axes from `axis` on, the elements from `first` up to `end`.
void append_leading(std::string& out, const Tensor& x, int axis, std::int64_t first,
                    std::int64_t end) {
  const int rank = x.shape().rank();
  const std::int64_t last = first + product(x.shape().dims(), axis, rank);
  const std::int64_t step = product(x.shape().dims(), axis + 1, rank);
  for (std::int64_t at = first; at < std::min(last, end); at += step) {
    if (axis + 1 < rank) {
      out += '[';
      append_leading(out, x, axis + 1, at, end);
      out += ']';
    } else {
      if (at > first) out += ' ';
      out += x.dtype() == DType::kString ? texts(x)[at] : formatted_element(x, at);
    }
  }
  if (end < last && (axis == 0 || axis + 1 == rank)) out += "...";
}

// The text around the placeholders.
std::vector<std::string_view> template_parts(const OpUse& op) {
  std::string_view rest = op.attr<std::string>("template");
  const auto& mark = op.attr<std::string>("placeholder");
  if (mark.empty()) invalid("'placeholder' cannot be empty");
  std::vector<std::string_view> parts;
  for (std::size_t at = rest.find(mark); at != std::string_view::npos; at = rest.find(mark)) {
    parts.push_back(rest.substr(0, at));
    rest.remove_prefix(at + mark.size());
  }
  if (std::ssize(parts) != op.input_count()) {
    invalid("the template has {} placeholders, but there are {} tensors", parts.size(),
            op.input_count());
  }
  parts.push_back(rest);
  return parts;
}

}  // namespace

std::string leading_elements(const Tensor& x, std::int64_t count) {
  const bool scalar = x.shape().rank() == 0;
  std::string out;
  append_leading(out, scalar ? x.reshaped({1}) : x, 0, 0, scalar || count < 0 ? x.size() : count);
  return out;
}

void define_format_ops(OpTable& table) {
  table.push_back({
      .name = "StringFormat",
      .inputs = {list_of("inputs", kTensors, false)},
      .attrs = {{"template", "%s"}, {"placeholder", "%s"}, {"summarize", std::int64_t{3}}},
      .infer = [](const OpUse& op) -> ValueInfos {
        template_parts(op);
        return {{DType::kString, {}}};
      },
      .gradient = no_gradient,
      .host = [](const OpUse& op, const Tensors& in) -> Tensors {
        const std::vector<std::string_view> parts = template_parts(op);
        std::string out(parts[0]);
        for (std::size_t i = 0; i < in.size(); ++i) {
          append_entries(out, in[i], 0, 0, op.attr<std::int64_t>("summarize"));
          out += parts[i + 1];
        }
        return {Tensor::scalar(out)};
      },
  });
}

}  // namespace shardloop::ops
