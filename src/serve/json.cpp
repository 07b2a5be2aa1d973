#include "serve/json.h"

#include <fmt/format.h>

#include <limits>
#include <nlohmann/json.hpp>

#include "core/errors.h"

namespace shardloop::serve {
namespace {

// The parser is strict, so the two words are respelled as numbers of the same length, which keeps
// the places in its errors right. Only they have a capital E.
constexpr std::string_view kNanAsNumber = "0E0";
constexpr std::string_view kInfinityAsNumber = "1E000000";

void respell_non_finite(std::string& text) {
  const auto respell = [&](std::size_t& at, std::string_view word, std::string_view number) {
    if (!std::string_view(text).substr(at).starts_with(word)) return;
    number.copy(&text[at], number.size());
    at += number.size() - 1;
  };
  bool quoted = false;
  for (std::size_t at = 0; at < text.size(); ++at) {
    const char c = text[at];
    if (c == '"') {
      quoted = !quoted;
    } else if (quoted) {
      if (c == '\\') ++at;
    } else if (c == 'E') {
      text[at] = 'e';
    } else if (c == 'N') {
      respell(at, "NaN", kNanAsNumber);
    } else if (c == 'I') {
      respell(at, "Infinity", kInfinityAsNumber);
    } else if (c == '\0') {
      // The parser would take it for the end.
      invalid("the body is not JSON: byte {} is zero", at + 1);
    }
  }
}

double non_finite_spelled(std::string_view number) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  if (number == kNanAsNumber) return std::numeric_limits<double>::quiet_NaN();
  if (number == kInfinityAsNumber) return kInfinity;
  if (number.starts_with('-') && number.substr(1) == kInfinityAsNumber) return -kInfinity;
  invalid("the body is not JSON: NaN or Infinity is joined to another number or a sign");
}

std::string dump_json_string(std::string_view text, nlohmann::json::error_handler_t if_not_utf8) {
  return nlohmann::json(std::string(text)).dump(-1, ' ', false, if_not_utf8);
}

}  // namespace

/// Takes the events of nlohmann's SAX parser.
class JsonDocument::Builder {
 public:
  explicit Builder(JsonDocument& document) : nodes_(document.nodes_), strings_(document.strings_) {}

  bool null() { return add(JsonKind::kNull, 0); }
  bool boolean(bool value) { return add(JsonKind::kBool, value ? 1 : 0); }
  bool number_integer(std::int64_t value) {
    return add(value < 0 ? JsonKind::kNegative : JsonKind::kWhole, value);
  }
  bool number_unsigned(std::uint64_t value) { return add(JsonKind::kWhole, value); }
  bool number_float(double value, const std::string& spelling) {
    if (spelling.find('E') != std::string::npos) value = non_finite_spelled(spelling);
    return add(JsonKind::kReal, std::bit_cast<std::uint64_t>(value));
  }
  bool string(const std::string& text) {
    add(JsonKind::kString, std::uint64_t{strings_.size()} << 32U | text.size());
    strings_ += text;
    return true;
  }
  bool key(const std::string& text) { return string(text); }
  bool start_array(std::size_t /*size*/) { return open(JsonKind::kList); }
  bool start_object(std::size_t /*size*/) { return open(JsonKind::kObject); }
  bool end_array() { return close(); }
  bool end_object() { return close(); }
  static bool binary(const nlohmann::json::binary_t& /*bytes*/) { return false; }
  static bool parse_error(std::size_t /*at*/, const std::string& /*token*/,
                          const std::exception& error) {
    constexpr std::size_t kShown = 240;
    const std::string_view reason = error.what();
    invalid("the body is not JSON: {}", reason.substr(reason.find(' ') + 1, kShown));
  }

 private:
  bool add(JsonKind kind, std::uint64_t bits) {
    nodes_.push_back({kind, static_cast<std::uint32_t>(nodes_.size() + 1), bits});
    return true;
  }
  bool open(JsonKind kind) {
    if (open_.size() == kMaxJsonDepth) invalid("the body nests more than {} deep", kMaxJsonDepth);
    open_.push_back(nodes_.size());
    return add(kind, 0);
  }
  bool close() {
    nodes_[open_.back()].end = static_cast<std::uint32_t>(nodes_.size());
    open_.pop_back();
    return true;
  }

  std::vector<Node>& nodes_;
  std::string& strings_;
  std::vector<std::size_t> open_;
};

JsonDocument::JsonDocument(std::string text) {
  if (text.size() > kMaxJsonBytes) invalid("the body exceeds {} bytes", kMaxJsonBytes);
  respell_non_finite(text);
  Builder builder(*this);
  nlohmann::json::sax_parse(text, &builder);
}

Json JsonDocument::root() const { return {this, 0}; }

std::string_view Json::text() const {
  return std::string_view(document_->strings_).substr(bits() >> 32U, bits() & 0xffffffffU);
}

std::vector<Json> Json::items() const {
  std::vector<Json> items;
  for (std::uint32_t at = index_ + 1; at < node().end; at = document_->nodes_[at].end) {
    items.push_back({document_, at});
  }
  return items;
}

std::map<std::string_view, Json> Json::members() const {
  const std::vector<Json> flat = items();
  std::map<std::string_view, Json> members;
  for (std::size_t i = 0; i < flat.size(); i += 2) {
    if (!members.emplace(flat[i].text(), flat[i + 1]).second) {
      invalid("the key {} is repeated", excerpt(flat[i].text()));
    }
  }
  return members;
}

std::string Json::describe() const {
  switch (kind()) {
    case JsonKind::kNull: return "null";
    case JsonKind::kBool: return bits() != 0 ? "true" : "false";
    case JsonKind::kNegative: return std::to_string(static_cast<std::int64_t>(bits()));
    case JsonKind::kWhole: return std::to_string(bits());
    case JsonKind::kReal: return fmt::format("{:#}", number());
    case JsonKind::kString: return "the string " + excerpt(text());
    case JsonKind::kList: return "a list";
    default: return "an object";
  }
}

std::string json_string(std::string_view text) {
  return dump_json_string(text, nlohmann::json::error_handler_t::replace);
}

bool is_utf8(std::string_view text) {
  return json_string(text) == dump_json_string(text, nlohmann::json::error_handler_t::ignore);
}

std::string excerpt(std::string_view text) {
  constexpr std::size_t kShown = 80;
  return fmt::format("'{}{}'", text.substr(0, kShown), text.size() > kShown ? "..." : "");
}

}  // namespace shardloop::serve
