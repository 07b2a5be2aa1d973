#pragma once

#include <vector>

#include "shardloop/graph.h"
#include "shardloop/operand.h"

namespace shardloop {

/// Every replica's `x`, in order; outside replication, just `x`. Their shapes may differ, but then
/// there is no gradient. The run fails if only some replicas reach it.
std::vector<Value> from_each_replica(const Operand& x, const Name& name = {});

}  // namespace shardloop
