#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace shardloop::io {

static_assert(std::endian::native == std::endian::little, "the formats are read in place");

inline std::span<std::byte> writable_bytes(std::string& text) {
  return std::as_writable_bytes(std::span(text));
}

inline std::string_view as_text(const void* bytes, std::size_t count) {
  return {static_cast<const char*>(bytes), count};
}

/// Fixed-width numbers, little-endian. `from` need not be aligned.
template <class T>
T load_fixed(const void* from) {
  T value;
  std::memcpy(&value, from, sizeof(T));
  return value;
}

template <class T>
void append_fixed(std::string& to, T value) {
  to.append(as_text(&value, sizeof(T)));
}

/// Seven bits a byte, the lowest first.
inline void append_varint(std::string& to, std::uint64_t value) {
  for (; value >= 0x80U; value >>= 7U) to.push_back(static_cast<char>(value | 0x80U));
  to.push_back(static_cast<char>(value));
}

/// Takes a varint off the front of `from`. Gives nothing if it is cut short or exceeds ten bytes.
inline std::optional<std::uint64_t> take_varint(std::string_view& from) {
  constexpr std::size_t kMaxBytes = 10;
  std::uint64_t value = 0;
  for (std::size_t i = 0; i < kMaxBytes && i < from.size(); ++i) {
    const auto byte = static_cast<std::uint8_t>(from[i]);
    value |= std::uint64_t{byte & 0x7fU} << (7 * i);
    if (byte < 0x80U) {
      from.remove_prefix(i + 1);
      return value;
    }
  }
  return std::nullopt;
}

/// The CRC-32C of `bytes`, or of those that gave `so_far` followed by `bytes`.
std::uint32_t crc32c(std::string_view bytes, std::uint32_t so_far = 0);

/// The form in which files store a checksum, so that data which holds checksums sums well too.
constexpr std::uint32_t mask_crc(std::uint32_t crc) { return std::rotr(crc, 15) + 0xa282ead8U; }

}  // namespace shardloop::io
