#include "core/mpirun.h"

#include <pthread.h>

#include <atomic>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <exception>
#include <string>
#include <string_view>

#include "core/environment.h"
#include "core/errors.h"
#include "core/hosts.h"
#include "core/plugin.h"

namespace shardloop {
namespace {

constinit std::atomic<bool> is_forked_host{false};

bool is_one_of_several_ranks() {
  if (environment_variable("SHARDLOOP_MPI") == "0") return false;
  std::string_view size = environment_variable("OMPI_COMM_WORLD_SIZE");
  // Without PMIx, srun's tasks have no way to find each other.
  if (size.empty() && !environment_variable("PMIX_RANK").empty()) {
    size = environment_variable("SLURM_STEP_NUM_TASKS");
  }
  return !size.empty() && size != "1";
}

// MPI's own ending waits for every host, so a process that fails goes without. Then mpirun ends the
// rest.
void leave_hosts_at_exit(int status, void* hosts) {
  if (is_forked_host) return;
  std::fflush(nullptr);
  const auto fault = static_cast<Hosts*>(hosts)->leave(status == 0);
  if (!fault || status != 0) return;
  fmt::print(stderr, "shardloop: {}\n", *fault);
  std::_Exit(1);
}

Hosts* join_other_ranks() {
  const std::string place = fmt::format("{}/{}", environment_variable("PMIX_NAMESPACE"),
                                        environment_variable("PMIX_RANK"));
  if (!is_one_of_several_ranks() || environment_variable(kJoinedHostVariable) == place)
    return nullptr;
  const std::chrono::milliseconds timeout =
      environment_timeout("SHARDLOOP_HOST_TIMEOUT", 0.1, std::chrono::seconds(60));
  auto* const join = reinterpret_cast<JoinHosts*>(plugin_entry(
      "mpi", "shardloop_mpi_join",
      "Several hosts need Open MPI: apt-get install libopenmpi-dev openmpi-bin pkg-config, and "
      "build again. With SHARDLOOP_MPI=0, each process runs by itself."));
  std::unique_ptr<Transport> transport;
  try {
    transport.reset(join());
  } catch (const std::runtime_error& error) {
    fail(ErrorCode::kFailedPrecondition, "could not join the other hosts: {}", error.what());
  }
  setenv(kJoinedHostVariable, place.c_str(), 1);
  auto* const hosts = new Hosts(std::move(transport), timeout);
  pthread_atfork(nullptr, nullptr, [] { is_forked_host = true; });
  on_exit(leave_hosts_at_exit, hosts);
  return hosts;
}

}  // namespace

Hosts* hosts_under_mpirun() {
  static Hosts* const hosts = join_other_ranks();
  return is_forked_host ? nullptr : hosts;
}

}  // namespace shardloop
