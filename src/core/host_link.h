#pragma once

// Rounds of messages between hosts, which never wait for one that cannot answer. Hosts send each
// other heartbeats, so a slow host is waited for and a silent one is not.

#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <thread>
#include <vector>

#include "core/function_ref.h"
#include "core/transport.h"
#include "shardloop/error.h"

namespace shardloop {

/// Throws if a wait should end.
using HostPoll = FunctionRef<void()>;

/// What one host sends and receives in a round.
struct HostRound {
  template <class Byte>
  struct Message {
    int host = 0;
    std::span<Byte> bytes;
  };
  std::vector<Message<const std::byte>> sends;
  std::vector<Message<std::byte>> receives;
};

/// Every host must run the same number of rounds, from one thread at a time.
class HostLink {
 public:
  HostLink(std::unique_ptr<Transport> transport, std::chrono::milliseconds timeout);
  ~HostLink();
  HostLink(const HostLink&) = delete;
  HostLink& operator=(const HostLink&) = delete;

  int index() const { return index_; }
  int count() const { return static_cast<int>(peers_.size()); }

  /// Returns when all its messages are through. Once it has thrown, which it tells the other hosts,
  /// it always does. `poll` is heeded only after half a second, so that a Ctrl-C which reaches all
  /// hosts leaves them in step.
  void run(const HostRound& round, HostPoll poll);

  /// Tells the others that this host is ending. If it ends `well`, it waits for them to end too,
  /// and gives what went wrong meanwhile, if anything.
  std::optional<std::string> leave(bool well);

 private:
  using Clock = std::chrono::steady_clock;

  struct Note {
    enum class Kind : std::int64_t { kAlive, kEnded, kFailed };
    Kind kind = Kind::kAlive;
    /// How many its sender has completed, and so can no longer hold up.
    std::int64_t rounds = 0;
    std::array<char, 240> text{};  ///< The machine's name, or what went wrong.
  };
  struct Peer {
    Note last;
    std::string machine;
    Clock::duration silence{};
    Note incoming;
    std::optional<Transport::Transfer> listening;
    std::optional<Transport::Transfer> beating;
  };
  struct Fault {
    ErrorCode code;
    std::string message;
  };

  // All but the first two need `mutex_`.
  void wait(HostPoll poll);
  void keep_in_touch(const std::stop_token& stop);
  void listen();
  void beat();
  std::string describe(int host) const;
  std::optional<Fault> find_fault(std::int64_t rounds_needed) const;
  void say_last(Note::Kind kind, const std::string& text);

  std::unique_ptr<Transport> transport_;
  std::chrono::milliseconds timeout_;
  int index_;

  std::mutex mutex_;
  std::vector<Peer> peers_;
  Note alive_;
  Note last_;
  std::int64_t rounds_ = 0;
  /// With their hosts.
  std::vector<std::pair<Transport::Transfer, int>> pending_;
  /// Once set, the transport is left alone, since its buffers may be gone.
  std::optional<Fault> fault_;
  std::jthread heart_;
};

}  // namespace shardloop
