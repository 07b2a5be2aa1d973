#pragma once

#include <vector>

#include "shardloop/queues.h"

namespace shardloop {

/// The attributes of an op that takes such items off a queue.
Attrs tuple_attrs(const std::vector<TensorSpec>& specs);

}  // namespace shardloop
