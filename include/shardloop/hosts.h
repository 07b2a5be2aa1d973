#pragma once

// Under mpirun or srun, each process is one host of a larger system. All hosts run the same
// program, and so build the same graphs and make the same calls in the same order.
//
// A computation's replicas are spread evenly over the hosts, in order, and so are a session's
// cores. Everything outside replicas is computed by each host. Where hosts disagree on a variable,
// a feed or a value that replicas share, the first host's is used. It alone writes checkpoints,
// events and exports, which the others must be able to read.
//
// A call that involves the other hosts throws what any of them throws, and also
//   FailedPreconditionError  if they are making another call;
//   CancelledError           if one has ended or given up;
//   DeadlineExceededError    if one has been silent for SHARDLOOP_HOST_TIMEOUT seconds (60).
// After either of the last two, all such calls fail.

#include <functional>
#include <stop_token>

namespace shardloop {

/// 1 and 0 in a process by itself. The first call joins the other hosts, as creating a session
/// does, and throws UnimplementedError if the library was built without Open MPI.
int host_count();
int host_index();

/// Waits for all hosts to get here, and then while the first one calls `work`. Inside `work`, that
/// host is by itself.
void on_first_host(const std::function<void()>& work, const std::stop_token& stop = {});

}  // namespace shardloop
