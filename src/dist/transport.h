#pragma once

// Bytes to another task and back. `grpc/` implements it in a library that links none of the rooms,
// so failures cross as text.

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace shardloop::dist {

/// The most that a request or a reply may hold.
inline constexpr std::int64_t kMaxMessageBytes = std::int64_t{1} << 30U;

/// PEM text. All are empty without TLS.
struct Credentials {
  std::string authority;
  std::string certificate;
  std::string key;
};

/// Carries one request at a time, for one thread at a time. It never sends one again by itself.
class Connection {
 public:
  struct Outcome {
    /// If not, the connection is broken, and `bytes` says why.
    bool replied = false;
    std::string bytes;
  };

  Connection() = default;
  /// Abandons a request that has no reply yet.
  virtual ~Connection() = default;
  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;

  virtual void send(std::shared_ptr<const std::string> request) = 0;
  /// Nothing if there is no outcome within that time.
  virtual std::optional<Outcome> wait(std::chrono::milliseconds time) = 0;
};

/// Serves until it is destroyed, which waits for the handlers that are running.
class Listener {
 public:
  Listener() = default;
  virtual ~Listener() = default;
  Listener(const Listener&) = delete;
  Listener& operator=(const Listener&) = delete;

  virtual int port() const = 0;
};

struct ListenOptions {
  std::string host;
  int port = 0;
  Credentials credentials;
  int threads = 1;
  /// Gives the reply, and does not throw. Several threads may call it at once.
  std::function<std::string(std::string_view request)> handler;
};

class Transport {
 public:
  /// Does not wait. A failure to connect is the outcome of the first request.
  virtual std::unique_ptr<Connection> connect(const std::string& address,
                                              const Credentials& credentials) = 0;
  /// Null, with the reason in `failure`, if it cannot.
  virtual std::unique_ptr<Listener> listen(ListenOptions options, std::string& failure) = 0;

 protected:
  ~Transport() = default;
};

}  // namespace shardloop::dist
