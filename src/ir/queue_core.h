#pragma once

#include <cstdint>

#include "ir/primitives.h"
#include "shardloop/shape.h"

namespace shardloop::ir {

/// The core whose queue a kEnqueue or kDequeue with these `ints` uses on one replica.
inline std::int64_t queue_core(const Dims& ints, int replica) {
  if (ints[1] != kOwnCore) return ints[1];
  // The replicas' cores follow, where they were assigned.
  return ints.size() > 2 ? ints[2 + replica] : replica;
}

}  // namespace shardloop::ir
