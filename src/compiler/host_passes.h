#pragma once

// Every host lowers the program of the whole system. These turn it into one host's part.

#include <cstdint>

#include "ir/program.h"

namespace shardloop::compiler {

struct HostPlace {
  int index = 0;
  int count = 1;
  int cores = 1;  ///< Of all hosts.

  int host_of(std::int64_t core) const { return static_cast<int>(core * count / cores); }
};

/// Whether the hosts have to run it together.
bool spans_hosts(const ir::Program& program);

/// Equal on hosts that lowered the same computation.
std::uint64_t fingerprint(const ir::Program& program);

/// Keeps this host's replicas, and turns what replicas do together into exchanges. Every host gets
/// every replica's outfeed. Throws UnimplementedError for what cannot be spread over the hosts.
void split_hosts(ir::Program& program, const HostPlace& place);

/// Makes one exchange of all those in a block that do not depend on each other.
void merge_exchanges(ir::Program& program);

/// Drops what would be sent to the infeeds of other hosts' cores.
void keep_own_infeeds(ir::Program& program, const HostPlace& place);

}  // namespace shardloop::compiler
