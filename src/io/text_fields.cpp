#include "io/text_fields.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <clocale>
#include <cstdlib>
#include <type_traits>

#include "core/errors.h"
#include "io/line_reader.h"

namespace shardloop::io {
namespace {

constexpr std::string_view kBase64Digits =
    "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_";

// `from_chars` is quick, but leaves out plus signs, hexadecimal, and numbers that round to zero or
// infinity.
template <class T>
std::optional<T> read_unusual_float(std::string_view text) {
  static const auto plain = newlocale(LC_ALL_MASK, "C", nullptr);
  const std::string terminated(text);
  char* end = nullptr;
  T value{};
  if constexpr (std::is_same_v<T, float>) {
    value = strtof_l(terminated.c_str(), &end, plain);
  } else {
    value = strtod_l(terminated.c_str(), &end, plain);
  }
  if (text.empty() || end != terminated.c_str() + terminated.size()) return std::nullopt;
  return value;
}

template <class T>
T read_text_number(std::string_view given) {
  constexpr std::size_t kShown = 80;
  const std::string_view text = strip_spaces(given);
  T value{};
  const auto [end, fault] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (fault == std::errc() && end == text.data() + text.size()) return value;
  if constexpr (std::is_floating_point_v<T>) {
    if (const std::optional<T> unusual = read_unusual_float<T>(text)) return *unusual;
  }
  invalid("{:?} is not a valid {}", given.substr(0, kShown), kDTypeOf<T>);
}

}  // namespace

std::string_view strip_spaces(std::string_view text) {
  const auto is_space = [](char c) { return c == ' ' || (c >= '\t' && c <= '\r'); };
  while (!text.empty() && is_space(text.front())) text.remove_prefix(1);
  while (!text.empty() && is_space(text.back())) text.remove_suffix(1);
  return text;
}

void store_text(std::string_view text, Tensor& tensor, std::int64_t index) {
  const auto store = [&]<class T>(T) { tensor.data<T>()[index] = read_text_number<T>(text); };
  switch (tensor.dtype()) {
    case DType::kFloat32: store(float{}); break;
    case DType::kFloat64: store(double{}); break;
    case DType::kInt32: store(std::int32_t{}); break;
    case DType::kInt64: store(std::int64_t{}); break;
    default: tensor.data<std::string>()[index] = text;
  }
}

CsvFields::CsvFields(std::string_view record, char delimiter, bool quotes)
    : rest_(record), delimiter_(delimiter), quotes_(quotes) {
  if (rest_.starts_with(kByteOrderMark)) rest_.remove_prefix(kByteOrderMark.size());
  for (const char end : {'\n', '\r'}) {
    if (end != delimiter && rest_.ends_with(end)) rest_.remove_suffix(1);
  }
  done_ = rest_.empty();
}

std::optional<std::string_view> CsvFields::next() {
  if (done_) return std::nullopt;
  std::string_view field;
  if (quotes_ && rest_.starts_with('"')) {
    field = take_quoted();
  } else {
    field = rest_.substr(0, rest_.find(delimiter_));
    rest_.remove_prefix(field.size());
    const auto is_stray = [&](char c) { return c == '\n' || c == '\r' || (quotes_ && c == '"'); };
    if (std::ranges::any_of(field, is_stray)) {
      invalid("a field that holds a quote or a line break must be in quotes");
    }
  }
  done_ = rest_.empty();
  if (!done_) rest_.remove_prefix(1);
  return field;
}

std::string_view CsvFields::take_quoted() {
  unquoted_.clear();
  while (true) {
    const std::size_t quote = rest_.find('"', 1);
    if (quote == std::string_view::npos) invalid("a field's closing quote is missing");
    unquoted_.append(rest_.substr(1, quote - 1));
    rest_.remove_prefix(quote + 1);
    if (rest_.empty() || rest_.front() == delimiter_) return unquoted_;
    if (rest_.front() != '"') invalid("a quote inside a quoted field must be doubled");
    unquoted_.push_back('"');
  }
}

std::string encode_base64(std::string_view bytes, bool pad) {
  std::string text;
  std::uint32_t bits = 0;
  unsigned count = 0;
  for (const char byte : bytes) {
    bits = bits << 8U | static_cast<std::uint8_t>(byte);
    for (count += 8; count >= 6; count -= 6) text += kBase64Digits[bits >> (count - 6) & 63U];
  }
  if (count > 0) text += kBase64Digits[bits << (6 - count) & 63U];
  while (pad && text.size() % 4 != 0) text += '=';
  return text;
}

std::string decode_base64(std::string_view text) {
  static constexpr std::uint8_t kNoDigit = 64;
  static constexpr auto kValues = [] {
    std::array<std::uint8_t, 256> values{};
    values.fill(kNoDigit);
    for (std::uint8_t i = 0; i < kNoDigit; ++i)
      values[static_cast<std::uint8_t>(kBase64Digits[i])] = i;
    return values;
  }();
  if (text.size() % 4 == 0 && text.ends_with('=')) text.remove_suffix(text.ends_with("==") ? 2 : 1);
  if (text.size() % 4 == 1) invalid("base64 cannot be {} digits long", text.size());
  std::string bytes;
  std::uint32_t bits = 0;
  unsigned count = 0;
  for (const char digit : text) {
    const std::uint8_t value = kValues[static_cast<std::uint8_t>(digit)];
    if (value == kNoDigit) {
      invalid("{:?} is no digit of web-safe base64, which has '-' and '_' for '+' and '/'", digit);
    }
    bits = bits << 6U | value;
    count += 6;
    if (count < 8) continue;
    count -= 8;
    bytes += static_cast<char>(bits >> count);
  }
  return bytes;
}

}  // namespace shardloop::io
