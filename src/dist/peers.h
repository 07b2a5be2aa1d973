#pragma once

// The asking half of a task: its connections to the others, and the deadlines on them.

#include <chrono>
#include <cstdint>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "core/function_ref.h"
#include "dist/transport.h"
#include "dist/wire.h"

namespace shardloop::dist {

struct Peer {
  std::string job;
  int index = 0;
  std::string address;

  /// Such as "/job:ps/task:0".
  std::string name() const;
};

/// Thread-safe.
class Peers {
 public:
  /// `transport` outlives it.
  Peers(Transport& transport, std::vector<Peer> all, Credentials credentials,
        std::chrono::milliseconds timeout);

  const std::vector<Peer>& all() const { return all_; }

  struct Question {
    int peer = 0;
    /// All but the task, the sender and the sequence.
    Request request;
    /// Roughly, for the deadline.
    std::int64_t reply_bytes = 0;
  };
  /// Asks them all at once. A request is sent again after a broken connection, until its deadline.
  /// An error names the peer.
  std::vector<Reply> ask(std::vector<Question> questions, FunctionRef<void()> poll);

 private:
  /// A connection, and the identity under which its requests are numbered.
  struct Line {
    std::unique_ptr<Connection> connection;
    std::uint64_t sender = 0;
    std::uint64_t sequence = 0;
  };
  class Exchange;

  Transport& transport_;
  std::vector<Peer> all_;
  Credentials credentials_;
  std::chrono::milliseconds timeout_;
  std::mutex mutex_;
  /// For each peer. There are as many lines as questions to it have ever overlapped.
  std::vector<std::vector<Line>> idle_;
};

}  // namespace shardloop::dist
