#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>

namespace shardloop {

/// A cache line, and the widest vector.
inline constexpr std::int64_t kAlignment = 64;

/// Uninitialised, aligned memory. All tensors and arenas come from here. Never null; throws
/// ResourceExhaustedError.
std::shared_ptr<void> allocate(std::size_t bytes);

/// How often this process has called `allocate`.
std::int64_t allocation_count();

/// Throws ResourceExhaustedError if `allocate` would refuse this much even with nothing else held.
void expect_room_for(std::size_t bytes);

/// Such as "4096 bytes" or "3.6 TiB".
std::string size_text(std::size_t bytes);

}  // namespace shardloop
