#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

namespace shardloop {

/// A cache line, and the widest vector.
inline constexpr std::int64_t kAlignment = 64;

/// Uninitialised, aligned memory. All tensors and arenas come from here. Never null; throws
/// ResourceExhaustedError.
std::shared_ptr<void> allocate(std::size_t bytes);

/// How often this process has called `allocate`.
std::int64_t allocation_count();

}  // namespace shardloop
