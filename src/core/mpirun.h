#pragma once

// How a process finds that it is one host of several, joins them, and leaves when it exits.

namespace shardloop {

class Hosts;

/// A process that has joined sets it to its place in the job. Its children inherit mpirun's
/// variables, and would otherwise take themselves for the same host.
inline constexpr const char* kJoinedHostVariable = "SHARDLOOP_JOINED";

/// Null unless mpirun or srun started several of this process. They are never destroyed.
Hosts* hosts_under_mpirun();

}  // namespace shardloop
