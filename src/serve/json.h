#pragma once

// JSON as TensorFlow Serving has it, in which NaN, Infinity and -Infinity are numbers.

#include <bit>
#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace shardloop::serve {

inline constexpr std::size_t kMaxJsonDepth = 64;
inline constexpr std::size_t kMaxJsonBytes = std::size_t{1} << 30U;

enum class JsonKind : std::uint8_t {
  kNull,
  kBool,
  kNegative,  ///< A whole number below zero.
  kWhole,
  kReal,
  kString,
  kList,
  kObject,
};

class Json;

/// A parsed text. It is one flat list of 16 bytes a value, since most values are tensors' elements.
class JsonDocument {
 public:
  /// Throws InvalidArgumentError, with the place, for a mistake or beyond the limits.
  explicit JsonDocument(std::string text);
  Json root() const;

 private:
  friend class Json;
  class Builder;
  struct Node {
    JsonKind kind;
    /// The index of the node that follows this one's contents.
    std::uint32_t end;
    /// A number's or bool's bits, or a string's offset and size.
    std::uint64_t bits;
  };

  std::vector<Node> nodes_;
  std::string strings_;
};

/// One value of a document, which must outlast it.
class Json {
 public:
  JsonKind kind() const { return node().kind; }
  bool is_whole() const { return kind() == JsonKind::kWhole || kind() == JsonKind::kNegative; }
  bool is_number() const { return is_whole() || kind() == JsonKind::kReal; }

  /// Of a bool or a whole number, in two's complement.
  std::uint64_t bits() const { return node().bits; }
  double number() const {
    if (kind() == JsonKind::kReal) return std::bit_cast<double>(bits());
    if (kind() == JsonKind::kWhole) return static_cast<double>(bits());
    return static_cast<double>(static_cast<std::int64_t>(bits()));
  }
  std::string_view text() const;
  std::vector<Json> items() const;
  /// Throws InvalidArgumentError if a key is repeated.
  std::map<std::string_view, Json> members() const;
  /// For a message, such as "a list" or "1.5".
  std::string describe() const;

 private:
  friend class JsonDocument;
  Json(const JsonDocument* document, std::uint32_t index) : document_(document), index_(index) {}
  const JsonDocument::Node& node() const { return document_->nodes_[index_]; }

  const JsonDocument* document_;
  std::uint32_t index_;
};

/// `text` as a JSON string. Bytes that are not UTF-8 become U+FFFD.
std::string json_string(std::string_view text);
bool is_utf8(std::string_view text);
/// The beginning of what a client sent, quoted for a message.
std::string excerpt(std::string_view text);

}  // namespace shardloop::serve
