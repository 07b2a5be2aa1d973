#pragma once

// Each core of a session has a blocking infeed queue from the host, and an outfeed queue back.
//
// When a run that uses a queue fails, for whatever reason, all the session's queues close with its
// error. What they hold can still be taken; any other use, waiting or later, throws that error
// until `Session::reset_queues`.

#include <vector>

#include "shardloop/control_flow.h"
#include "shardloop/graph.h"

namespace shardloop {

/// A type and a fully known shape.
struct TensorSpec {
  DType dtype = DType::kFloat32;
  Shape shape;
};

struct InfeedOptions {
  int shards = 1;
  /// The axis along which each tensor is divided among the shards; 0 if empty.
  Dims shard_axes;
};

/// Builds the two ends of an infeed, each once. The specs describe a global batch, of which each
/// replica receives its share.
class InfeedQueue {
 public:
  InfeedQueue(Graph graph, std::vector<TensorSpec> specs, InfeedOptions options = {});

  /// What one replica receives.
  const std::vector<TensorSpec>& shard_specs() const { return shard_specs_; }

  /// A host op that divides a global batch among the cores.
  Operation split_and_enqueue(const std::vector<Value>& batch, const Name& name = {});
  /// A host op that sends each core its own list.
  Operation enqueue(const std::vector<std::vector<Value>>& shards, const Name& name = {});
  /// Makes those two send shard `i` to `cores[i]`, for replicas whose cores were assigned.
  void send_to(Dims cores);
  /// Takes the next item, inside a computation with as many replicas as there are shards.
  std::vector<Value> dequeue(const Name& name = {});

 private:
  Graph graph_;
  std::vector<TensorSpec> specs_;
  std::vector<TensorSpec> shard_specs_;
  InfeedOptions options_;
  Dims cores_;
  bool has_enqueue_ = false;
  bool has_dequeue_ = false;
};

/// Loops whose body receives the carried values, and then an item from `infeed`.
Results while_loop(const Graph& graph, const Condition& condition, const Computation& body,
                   const std::vector<Operand>& inputs, InfeedQueue& infeed, const Name& name = {});
Results repeat(const Graph& graph, const Operand& count, const Computation& body,
               const std::vector<Operand>& inputs, InfeedQueue& infeed, const Name& name = {});

/// Sends `values` from each replica to the host.
Operation outfeed_enqueue(const std::vector<Value>& values, const Name& name = {});
/// Takes, on the host, the next item that `core` sent.
std::vector<Value> outfeed_dequeue(const Graph& graph, const std::vector<TensorSpec>& specs,
                                   int core, const Name& name = {});

}  // namespace shardloop
