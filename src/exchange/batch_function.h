#pragma once

// The op that merges the concurrent runs of one session into batches.

#include <cstdint>
#include <string_view>

#include "graph/node.h"
#include "graph/resources.h"
#include "shardloop/control_flow.h"

namespace shardloop::exchange {

struct BatchFunctionOptions {
  std::int64_t threads = 1;  ///< Batches that may run at once.
  std::int64_t max_rows = 1;
  std::int64_t timeout_micros = 0;
  /// If given, in rising order up to `max_rows`; a batch is padded to the next.
  Dims allowed_rows;
  std::int64_t max_waiting_batches = 10;
};

struct BatchedFunction final : graph::Attachment {
  const graph::Region* region = nullptr;
  BatchFunctionOptions options;
  /// The op's inputs: the region's parameters, and then the tensors that it captures.
  graph::Edges fed;
};

/// `computation` takes and gives tensors whose first axis is the batch.
graph::Node& add_batch_function(const Graph& graph, const graph::Edges& inputs,
                                const Computation& computation, const BatchFunctionOptions& options,
                                std::string_view name);

/// Null unless `node` is such an op.
const BatchedFunction* batched_function_of(const graph::Node& node);

}  // namespace shardloop::exchange
