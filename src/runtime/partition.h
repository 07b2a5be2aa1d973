#pragma once

#include <vector>

#include "shardloop/partition.h"

namespace shardloop {

/// The parts that `partition` cuts, in row-major order. The shape of `x` must be known.
std::vector<Value> parts_of(const Value& x, const Dims& ways, const Name& name = {});

}  // namespace shardloop
