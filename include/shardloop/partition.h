#pragma once

// Model parallelism: replicas of several cores, which divide a value among themselves.

#include <vector>

#include "shardloop/operand.h"
#include "shardloop/topology.h"

namespace shardloop {

/// For each replica, the numbers of its cores. Its queues are those of the first.
using CoreAssignment = std::vector<Dims>;

struct AssignmentOptions {
  int replicas = 1;
  /// The block of the mesh that one replica takes, and the distance between its cores along each
  /// axis. Ones if empty.
  Dims shape;
  Dims stride;
};

/// Gives replicas their blocks in the order of their first cores. Cores are numbered by task, then
/// device. Throws InvalidArgumentError if they do not fit.
CoreAssignment assign_cores(const Topology& topology, const AssignmentOptions& options);

/// `x`, cut `ways[i]` ways along axis `i`, with a part for each core of a replica. Parts have the
/// rounded-up size, so the last may be short or empty. What follows works on the parts for as long
/// as it can, and gives the results that it would have given whole, but for the order of sums.
Value partition(const Operand& x, const Dims& ways, const Name& name = {});

}  // namespace shardloop
