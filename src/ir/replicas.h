#pragma once

#include "ir/builder.h"

namespace shardloop::ir {

/// What `x` holds on each replica, as values that all share. A dynamic one may differ in shape.
Vals of_each_replica(Val x, int replicas);

/// The reverse: a value that is `each[i]` on replica `i`. It is dynamic if their shapes may differ.
Val on_each_replica(const Vals& each);

/// A kExchange among `hosts` of one value, which this host's replicas share.
Vals exchange(HostMerge merge, Val x, int hosts);

}  // namespace shardloop::ir
