#include "graph/rebind.h"

#include <mutex>

#include "core/errors.h"

namespace shardloop::graph {

void rebind_variable(Node& node, int input, Node& handle) {
  const ValueInfo old = node.inputs[input].node->state_info();
  const ValueInfo info = handle.state_info();
  ensure(node.region != nullptr && node.region->live.empty(), "the node's region is not finished");
  if (info.dtype != old.dtype || info.shape != old.shape) {
    invalid("variable {} must be {}{}, not {}{}", handle.describe(), old.dtype, old.shape,
            info.dtype, info.shape);
  }
  const std::unique_lock lock(node.graph->mutex);
  node.inputs[input] = {&handle, 0};
}

}  // namespace shardloop::graph
