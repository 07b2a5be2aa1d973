#include "io/coding.h"

#include <isa-l/crc.h>

#include <algorithm>

namespace shardloop::io {

std::uint32_t crc32c(std::string_view bytes, std::uint32_t so_far) {
  constexpr std::size_t kMostAtOnce = std::size_t{1} << 30U;  // ISA-L's length is an int.
  std::uint32_t state = ~so_far;
  while (!bytes.empty()) {
    const std::size_t count = std::min(bytes.size(), kMostAtOnce);
    auto* start = reinterpret_cast<unsigned char*>(const_cast<char*>(bytes.data()));
    state = crc32_iscsi(start, static_cast<int>(count), state);
    bytes.remove_prefix(count);
  }
  return ~state;
}

}  // namespace shardloop::io
