#pragma once

#include "shardloop/layers.h"

namespace shardloop::nn {

/// A `variance_scaling_initializer` for the parts of a variable, which have the variance that the
/// `whole` calls for.
Initializer variance_scaling_within(const Shape& whole, double scale, Fan fan,
                                    Distribution distribution, Seed seed);

}  // namespace shardloop::nn
