#pragma once

// What the hosts of a system do together. shardloop/hosts.h has the rules, and the errors.

#include <atomic>
#include <chrono>
#include <cstdint>
#include <memory>
#include <mutex>
#include <stop_token>
#include <string>
#include <string_view>
#include <vector>

#include "core/host_link.h"
#include "shardloop/hosts.h"

namespace shardloop {

/// Why the hosts meet. They must agree on both parts.
struct HostPurpose {
  /// For messages, such as "saving a checkpoint".
  std::string_view activity;
  std::uint64_t detail = 0;
};

/// Thread-safe, but hosts stay in step only if their threads take turns in one order.
class Hosts {
 public:
  /// Null if the process is by itself. The first call joins the others.
  static Hosts* current();

  /// While it lives, its thread finds `hosts` as the current ones.
  class Scope {
   public:
    explicit Scope(Hosts* hosts);
    ~Scope();
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;

   private:
    friend class Hosts;
    Hosts* hosts_;
    const Scope* outer_;
  };

  /// Waits for the others to be constructed too.
  Hosts(std::unique_ptr<Transport> transport, std::chrono::milliseconds timeout);

  int index() const { return link_.index(); }
  int count() const { return link_.count(); }

  /// Gives each host's `message`, once all are here for the same purpose.
  std::vector<std::string> meet(const HostPurpose& purpose, std::string_view message,
                                HostPoll poll);
  /// How often the calling thread has met others.
  static std::int64_t meetings_of_thread();

  /// For rounds whose sizes a meeting has settled. Hold the turn from that meeting on.
  std::unique_lock<std::recursive_mutex> take_turn() { return std::unique_lock(turn_); }
  void run(const HostRound& round, HostPoll poll) { link_.run(round, poll); }

  /// If `work` throws, the other hosts throw too, at their next meeting. So one should follow it.
  void sharing_failure(FunctionRef<void()> work, HostPoll poll);

  /// As `on_first_host`, and gives all hosts the result.
  std::string on_first(std::string_view activity, FunctionRef<std::string()> work, HostPoll poll);

  /// Each call gives a new random number, and each host gets the same series.
  std::uint64_t next_entropy();

  std::optional<std::string> leave(bool well) { return link_.leave(well); }

 private:
  struct Greeting;
  std::vector<std::string> greet(const Greeting& own, std::string_view message, HostPoll poll);

  HostLink link_;
  std::recursive_mutex turn_;
  /// Those that every host has thrown.
  std::atomic<std::int64_t> shared_failures_{0};
  std::atomic<std::uint64_t> entropy_{0};
};

// In a process by itself, these do what they would for a single host.

bool on_any_host(std::string_view activity, bool holds, const std::stop_token& stop = {});
inline bool on_every_host(std::string_view activity, bool holds, const std::stop_token& stop = {}) {
  return !on_any_host(activity, !holds, stop);
}
std::string from_first_host(std::string_view activity, std::string text,
                            const std::stop_token& stop = {});
std::string done_by_first_host(std::string_view activity, FunctionRef<std::string()> work,
                               const std::stop_token& stop = {});
/// If `work` throws on one host, it does on all.
void with_all_hosts(std::string_view activity, FunctionRef<void()> work,
                    const std::stop_token& stop = {});

/// Random numbers: one that all hosts get, and one that no other does.
std::uint64_t common_entropy();
std::uint64_t own_entropy();

}  // namespace shardloop
