#pragma once

#include <cstddef>
#include <string>

namespace shardloop {

/// Throws ResourceExhaustedError if `allocate` would refuse this much even with nothing else held.
void expect_room_for(std::size_t bytes);

/// Such as "4096 bytes" or "3.6 TiB".
std::string size_text(std::size_t bytes);

}  // namespace shardloop
