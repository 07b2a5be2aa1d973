#pragma once

// Walks protobuf's wire format without building messages.

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "io/coding.h"
#include "shardloop/error.h"

namespace shardloop::io {

enum class WireType : std::uint8_t {
  kVarint = 0,
  kFixed64 = 1,
  kDelimited = 2,
  kGroupStart = 3,
  kGroupEnd = 4,
  kFixed32 = 5,
};

struct WireField {
  bool is(std::uint32_t wanted, WireType as = WireType::kDelimited) const {
    return number == wanted && type == as;
  }

  std::uint32_t number = 0;
  WireType type = WireType::kVarint;
  std::string_view bytes;  ///< The value as it is encoded, without its length.
};

/// Gives a message's fields in order. Groups, which no schema here has, come without their bytes.
/// Throws InvalidArgumentError for bytes that are not a message.
class WireReader {
 public:
  explicit WireReader(std::string_view message) : rest_(message) {}

  std::optional<WireField> next() {
    if (rest_.empty()) return std::nullopt;
    // Nearly every field of an Example is delimited, and has a tag of one byte.
    const auto tag = static_cast<std::uint8_t>(rest_[0]);
    if ((tag & 0x87U) == static_cast<unsigned>(WireType::kDelimited) && tag >= 8U) {
      rest_.remove_prefix(1);
      return WireField{static_cast<std::uint32_t>(tag >> 3U), WireType::kDelimited,
                       take_bytes(take_number())};
    }
    const WireField field = take_field(0);
    if (field.type == WireType::kGroupEnd) reject("a group ends that never began");
    return field;
  }

  [[noreturn]] static void reject(const char* reason) {
    throw InvalidArgumentError(std::string("it is not a valid message: ") + reason);
  }

 private:
  // As deep as protobuf goes.
  static constexpr int kMaxGroupDepth = 100;

  std::uint64_t take_number() {
    const std::optional<std::uint64_t> value = take_varint(rest_);
    if (!value) reject("a number is cut short, or too long");
    return *value;
  }

  std::string_view take_bytes(std::uint64_t count) {
    if (count > rest_.size()) reject("a field is cut short");
    const std::string_view bytes(rest_.begin(), rest_.begin() + count);
    rest_.remove_prefix(count);
    return bytes;
  }

  void skip_group(std::uint32_t number, int depth) {
    if (depth > kMaxGroupDepth) reject("groups are nested too deeply");
    WireField inner = take_field(depth);
    while (inner.type != WireType::kGroupEnd) inner = take_field(depth);
    if (inner.number != number) reject("a group has another's end");
  }

  WireField take_field(int depth) {
    // Protobuf, too, drops a tag's upper bits.
    const auto tag = static_cast<std::uint32_t>(take_number());
    WireField field{tag >> 3U, static_cast<WireType>(tag & 7U)};
    if (field.number == 0) reject("a field is numbered zero");
    const char* start = rest_.data();
    switch (field.type) {
      case WireType::kDelimited: field.bytes = take_bytes(take_number()); break;
      case WireType::kFixed32: field.bytes = take_bytes(4); break;
      case WireType::kFixed64: field.bytes = take_bytes(8); break;
      case WireType::kVarint:
        take_number();
        field.bytes = {start, static_cast<std::size_t>(rest_.data() - start)};
        break;
      case WireType::kGroupStart: skip_group(field.number, depth + 1); break;
      case WireType::kGroupEnd: break;
      default: reject("a field has an unknown wire type");
    }
    return field;
  }

  std::string_view rest_;
};

}  // namespace shardloop::io
