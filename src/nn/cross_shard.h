#pragma once

#include "shardloop/optimizers.h"

namespace shardloop::nn {

/// What a replica differentiates, so that the sum of the gradients is the reduction asked for.
Value share_of_loss(const Value& loss, const CrossShardOptions& options);

}  // namespace shardloop::nn
