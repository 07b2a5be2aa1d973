#pragma once

namespace shardloop::runtime {

inline constexpr int kMaxCores = 4096;
inline constexpr int kMaxThreads = 1024;

}  // namespace shardloop::runtime
