#pragma once

// Training on several processes, each of which builds the same graph, with the variables on
// parameter servers.
//
//     const ClusterSpec cluster{{"ps", {"a:2222"}}, {"worker", {"b:2222", "c:2222"}}};
//     Server server(cluster, job, index);
//     if (job == "ps") server.join();
//     ...                                    // build the model
//     place_variables(graph, cluster);
//     MonitoredSession session(graph, {.is_chief = index == 0, .connect = [&] {
//       return std::make_shared<Session>(graph, SessionOptions{.target = server.target()});
//     }});
//
// A run on such a session throws AbortedError if a task has restarted since the session first
// reached it, and DeadlineExceededError if a task is silent. Its updates apply at most once.

#include <chrono>
#include <map>
#include <memory>
#include <stop_token>
#include <string>
#include <string_view>
#include <vector>

#include "shardloop/variable.h"

namespace shardloop {

/// Each job's "host:port" addresses, by task index. An empty one leaves a gap.
using ClusterSpec = std::map<std::string, std::vector<std::string>>;

struct ServerOptions {
  /// How long a task may be unreachable or silent. A second is added for every 10 MB that moves.
  std::chrono::milliseconds timeout = std::chrono::seconds(60);
  /// PEM files, all three or none. With them, tasks speak TLS, and only to those whose certificates
  /// the authority signed. Without them, whoever can reach a task can read and change its
  /// variables.
  std::string tls_authority;
  std::string tls_certificate;
  std::string tls_key;

  /// From SHARDLOOP_CLUSTER_TIMEOUT (seconds) and SHARDLOOP_TLS_CA, _CERT and _KEY.
  static ServerOptions from_environment();
};

/// One task of a cluster. It keeps variables by name, and serves them on its own address until it
/// is destroyed. Thread-safe.
class Server {
 public:
  /// With port 0 it takes a free one. Throws UnavailableError if it cannot listen there, and
  /// UnimplementedError if the library was built without gRPC.
  Server(const ClusterSpec& cluster, const std::string& job, int task,
         const ServerOptions& options = ServerOptions::from_environment());
  ~Server();
  Server(const Server&) = delete;
  Server& operator=(const Server&) = delete;

  /// "grpc://host:port", for `SessionOptions::target`.
  const std::string& target() const;
  /// Waits until stopped, and then throws CancelledError.
  [[noreturn]] void join(const std::stop_token& stop = {}) const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

/// Names the task that keeps a variable and its optimiser's slots, such as "/job:ps/task:1", before
/// a session uses it. Without one, the session's own task does.
void set_device(const Variable& variable, std::string_view device);

/// Deals the graph's global variables that have no device out to the tasks of `job`, in turn.
void place_variables(const Graph& graph, const ClusterSpec& cluster, const std::string& job = "ps");

}  // namespace shardloop
