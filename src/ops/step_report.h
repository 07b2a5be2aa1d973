#pragma once

// How a loop that runs in replicas asks the host whether to go on.

#include <memory>

#include "graph/resources.h"
#include "ops/table.h"
#include "shardloop/graph.h"

namespace shardloop::ops {

class StepListener : public graph::Attachment {
 public:
  /// Called on the thread of the run, which meanwhile has let go of its variables.
  virtual bool go_on(double loss) const = 0;
};

/// Tells `listener` replica 0's `loss`, a scalar, once all replicas have come here. Its answer is
/// one value for all of them, so a loop that depends on it still keeps its weights once.
Value report_step(const Value& loss, const std::shared_ptr<const StepListener>& listener);

}  // namespace shardloop::ops
