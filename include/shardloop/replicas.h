#pragma once

// One computation on several of a session's virtual cores. Replica `i` runs on core `i`, unless
// cores are assigned.
//
// The computation is called once, to build its ops, and follows the rules of control_flow.h.
// Values from outside are shared by all replicas. Each replica writes to its own copy of a
// variable, and replica 0's copy is kept when the computation ends.

#include <cstdint>
#include <vector>

#include "shardloop/control_flow.h"
#include "shardloop/graph.h"
#include "shardloop/partition.h"

namespace shardloop {

/// Runs `computation` once for each list of inputs. The lists must agree in types and in what is
/// known of their shapes; if a run finds the shapes unequal, it goes op by op. Gives each replica's
/// values, with the op that runs them all. Does not nest.
std::vector<Results> replicate(const Graph& graph, const Computation& computation,
                               const std::vector<std::vector<Value>>& inputs,
                               const Name& name = {});

/// The same, on these cores, of which none may be given twice. They may be empty.
std::vector<Results> replicate_on(const Graph& graph, const CoreAssignment& cores,
                                  const Computation& computation,
                                  const std::vector<std::vector<Value>>& inputs,
                                  const Name& name = {});

/// Runs `computation` on one core.
Results rewrite(const Graph& graph, const Computation& computation,
                const std::vector<Value>& inputs = {}, const Name& name = {});

/// Each list has an entry for every input or output, or is empty for the default.
struct ShardOptions {
  int shards = 1;
  Dims input_axes;   ///< The axis that each input is split on; 0.
  Dims output_axes;  ///< The axis that each output is joined on; 0.
  /// Where false, an output is replica 0's alone; true. A single entry stands for all.
  std::vector<bool> from_all_shards;
  CoreAssignment cores;
};

/// Splits `inputs` evenly among replicas and joins their outputs. Scalars are stacked.
Results shard(const Graph& graph, const Computation& computation, const std::vector<Value>& inputs,
              const ShardOptions& options, const Name& name = {});

/// The number of replicas in the computation being built; 1 outside any.
int replica_count(const Graph& graph);

/// The running replica's number, as an int32 scalar.
Value replica_id(const Graph& graph, const Name& name = {});

/// The sum of `x` over all replicas, or over this replica's group. `groups` must divide the
/// replicas into lists of one size. The order of addition is fixed. Outside replication it is `x`.
/// The run fails if only some replicas reach it.
Value cross_replica_sum(const Operand& x, const std::vector<Dims>& groups = {},
                        const Name& name = {});

}  // namespace shardloop
