#include "shardloop/cluster.h"

#include <mutex>

#include "core/environment.h"
#include "core/pause.h"
#include "core/plugin.h"
#include "dist/task.h"

namespace shardloop {
namespace {

dist::Transport& grpc_transport() {
  void* entry =
      plugin_entry("grpc", "shardloop_grpc_transport",
                   "a cluster needs gRPC: install libgrpc-dev, and build Shardloop again");
  return *reinterpret_cast<dist::Transport* (*)()>(entry)();
}

}  // namespace

ServerOptions ServerOptions::from_environment() {
  ServerOptions options;
  options.tls_authority = environment_variable("SHARDLOOP_TLS_CA");
  options.tls_certificate = environment_variable("SHARDLOOP_TLS_CERT");
  options.tls_key = environment_variable("SHARDLOOP_TLS_KEY");
  options.timeout = environment_timeout("SHARDLOOP_CLUSTER_TIMEOUT", 0.001, options.timeout);
  return options;
}

struct Server::State : dist::Task {
  using Task::Task;
};

Server::Server(const ClusterSpec& cluster, const std::string& job, int task,
               const ServerOptions& options)
    : state_(std::make_unique<State>(grpc_transport(), cluster, job, task, options)) {}

Server::~Server() = default;

const std::string& Server::target() const { return state_->target(); }

void Server::join(const std::stop_token& stop) const {
  while (true) pause_for(std::chrono::hours(1), stop, "the server " + target());
}

void set_device(const Variable& variable, std::string_view device) {
  graph::Node& handle = *graph::Access::data(variable).handle;
  const std::unique_lock lock(handle.graph->mutex);
  handle.device = device;
}

void place_variables(const Graph& graph, const ClusterSpec& cluster, const std::string& job) {
  std::vector<int> tasks;
  if (const auto found = cluster.find(job); found != cluster.end()) {
    for (int task = 0; task < std::ssize(found->second); ++task) {
      if (!found->second[task].empty()) tasks.push_back(task);
    }
  }
  if (tasks.empty()) invalid("the cluster has no job '{}'", job);
  std::size_t next = 0;
  for (const Variable& variable : variables(graph)) {
    const graph::Node& handle = *graph::Access::data(variable).handle;
    if (!handle.device.empty() || handle.beside != nullptr) continue;
    set_device(variable, fmt::format("/job:{}/task:{}", job, tasks[next++ % tasks.size()]));
  }
}

}  // namespace shardloop
