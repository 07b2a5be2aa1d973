#pragma once

#include "train/estimator/stepper.h"

namespace shardloop::train {

/// Says how many rows `drop_remainder` kept from an evaluation or prediction, if any. Unless the
/// input has `ended`, it draws up to a step's batches to tell.
void warn_of_unused_input(Session& session, const Stepper& stepper, const ShardPlan& plan,
                          const Round& round, bool ended);

}  // namespace shardloop::train
