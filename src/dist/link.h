#pragma once

#include <memory>

#include "dist/peers.h"
#include "runtime/cluster_link.h"

namespace shardloop::dist {

/// A new session's view of the cluster, from the task that is `self` among `peers`. It holds each
/// other task to the life in which it first answered.
std::shared_ptr<runtime::ClusterLink> make_link(std::shared_ptr<Peers> peers, int self,
                                                std::shared_ptr<runtime::NamedCells> own_cells);

}  // namespace shardloop::dist
