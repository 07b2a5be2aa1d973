#pragma once

// A transport within one process, whose messages a test can count and lose.

#include <atomic>
#include <map>
#include <mutex>
#include <shared_mutex>
#include <thread>

#include "checks.h"
#include "dist/task.h"
#include "shardloop/cluster.h"

namespace shardloop::dist {

class MemoryNetwork final : public Transport {
 public:
  std::atomic<std::int64_t> requests{0};
  std::atomic<std::int64_t> bytes{0};
  /// With N, the connection breaks in place of every Nth reply.
  std::atomic<int> losing_every{0};
  std::atomic<bool> silent{false};

  std::unique_ptr<Connection> connect(const std::string& address,
                                      const Credentials& /*credentials*/) override {
    return std::make_unique<Wire>(*this, address);
  }

  std::unique_ptr<Listener> listen(ListenOptions options, std::string& /*failure*/) override {
    return std::make_unique<Port>(*this, std::move(options));
  }

 private:
  class Port final : public Listener {
   public:
    Port(MemoryNetwork& network, ListenOptions options)
        : network_(network), options_(std::move(options)) {
      const std::unique_lock lock(network_.mutex_);
      network_.ports_[address()] = &options_;
    }
    ~Port() override {
      const std::unique_lock lock(network_.mutex_);
      network_.ports_.erase(address());
    }
    int port() const override { return options_.port; }

   private:
    std::string address() const { return options_.host + ":" + std::to_string(options_.port); }

    MemoryNetwork& network_;
    ListenOptions options_;
  };

  class Wire final : public Connection {
   public:
    Wire(MemoryNetwork& network, std::string address)
        : network_(network), address_(std::move(address)) {}

    void send(std::shared_ptr<const std::string> request) override {
      request_ = std::move(request);
    }

    std::optional<Outcome> wait(std::chrono::milliseconds /*time*/) override {
      if (network_.silent) {
        std::this_thread::sleep_for(std::chrono::milliseconds(1));
        return std::nullopt;
      }
      const std::shared_lock lock(network_.mutex_);
      if (!network_.ports_.contains(address_)) return Outcome{false, "refused"};
      std::string reply = network_.ports_.at(address_)->handler(*request_);
      network_.bytes += std::ssize(*request_) + std::ssize(reply);
      const std::int64_t number = ++network_.requests;
      const int every = network_.losing_every;
      if (every > 0 && number % every == 0) return Outcome{false, "lost"};
      return Outcome{true, std::move(reply)};
    }

   private:
    MemoryNetwork& network_;
    std::string address_;
    std::shared_ptr<const std::string> request_;
  };

  std::shared_mutex mutex_;
  std::map<std::string, const ListenOptions*> ports_;
};

/// Parameter servers and two workers.
struct MemoryCluster {
  explicit MemoryCluster(int servers = 1, const ServerOptions& options = {}) : ps(servers) {
    for (int i = 0; i < servers; ++i) spec["ps"].push_back("ps:" + std::to_string(i + 1));
    for (int i = 0; i < servers; ++i) restart(i);
    for (const int i : {0, 1}) {
      workers.push_back(std::make_unique<Task>(network, spec, "worker", i, options));
    }
  }

  void restart(int server) {
    ps[server].reset();
    ps[server] = std::make_unique<Task>(network, spec, "ps", server, ServerOptions());
  }

  SessionOptions options(int worker = 0) const { return {.target = workers[worker]->target()}; }

  /// Places the graph's variables, and initialises them.
  Session start(const Graph& graph) const {
    place_variables(graph, spec);
    return started(graph, options());
  }

  /// How many requests `action` makes.
  std::int64_t requests_of(const std::function<void()>& action) const {
    const std::int64_t before = network.requests;
    action();
    return network.requests - before;
  }

  MemoryNetwork network;
  ClusterSpec spec{{"worker", {"worker:1", "worker:2"}}};
  std::vector<std::unique_ptr<Task>> ps;
  std::vector<std::unique_ptr<Task>> workers;
};

}  // namespace shardloop::dist
