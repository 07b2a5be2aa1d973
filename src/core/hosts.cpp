#include "core/hosts.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <random>
#include <utility>

#include "core/errors.h"
#include "core/mpirun.h"
#include "core/pause.h"

namespace shardloop {
namespace {

thread_local const Hosts::Scope* innermost_hosts_scope = nullptr;
thread_local std::int64_t thread_meetings = 0;

auto host_poll_of(const std::stop_token& stop) {
  return [&stop] { check_stop(stop, "the wait for the other hosts"); };
}

std::string entropy_to_share() { return std::to_string(own_entropy()); }

}  // namespace

// What each host sends each other first. It has one size, so hosts that disagree can still tell.
struct Hosts::Greeting {
  std::array<char, 64> activity{};
  std::uint64_t detail = 0;
  /// If not zero, the ErrorCode that this host is throwing instead, with the message.
  std::uint64_t failure = 0;
  std::uint64_t size = 0;
  std::array<char, 168> start{};  ///< Of the message. The rest follows in another round.
};

Hosts::Scope::Scope(Hosts* hosts)
    : hosts_(hosts), outer_(std::exchange(innermost_hosts_scope, this)) {}

Hosts::Scope::~Scope() { innermost_hosts_scope = outer_; }

Hosts* Hosts::current() {
  return innermost_hosts_scope != nullptr ? innermost_hosts_scope->hosts_ : hosts_under_mpirun();
}

Hosts::Hosts(std::unique_ptr<Transport> transport, std::chrono::milliseconds timeout)
    : link_(std::move(transport), timeout) {
  entropy_ = std::stoull(meet({"starting"}, entropy_to_share(), [] {})[0]);
}

std::vector<std::string> Hosts::meet(const HostPurpose& purpose, std::string_view message,
                                     HostPoll poll) {
  Greeting own{.detail = purpose.detail};
  purpose.activity.copy(own.activity.data(), own.activity.size() - 1);
  ++thread_meetings;
  return greet(own, message, poll);
}

std::int64_t Hosts::meetings_of_thread() { return thread_meetings; }

std::vector<std::string> Hosts::greet(const Greeting& own, std::string_view message,
                                      HostPoll poll) {
  const auto turn = take_turn();
  std::vector<Greeting> all(count(), own);
  all[index()].size = message.size();
  message.copy(all[index()].start.data(), own.start.size());
  HostRound round;
  for (int host = 0; host < count(); ++host) {
    if (host == index()) continue;
    round.sends.push_back({host, std::as_bytes(std::span(&all[index()], 1))});
    round.receives.push_back({host, std::as_writable_bytes(std::span(&all[host], 1))});
  }
  link_.run(round, poll);

  std::vector<std::string> messages(count());
  messages[index()] = message;
  const std::size_t sent = own.start.size();
  round = {};
  for (int host = 0; host < count(); ++host) {
    if (host == index()) continue;
    std::string& theirs = messages[host];
    theirs.assign(all[host].start.data(), std::min<std::size_t>(all[host].size, sent));
    theirs.resize(all[host].size);
    if (theirs.size() > sent) {
      round.receives.push_back({host, std::as_writable_bytes(std::span(theirs).subspan(sent))});
    }
    if (message.size() > sent) {
      round.sends.push_back({host, std::as_bytes(std::span(message).subspan(sent))});
    }
  }
  if (!round.sends.empty() || !round.receives.empty()) link_.run(round, poll);

  for (int host = 0; host < count(); ++host) {
    if (all[host].failure == 0) continue;
    ++shared_failures_;
    throw_error(static_cast<ErrorCode>(all[host].failure),
                fmt::format("host {} failed: {}", host, messages[host]));
  }
  for (int host = 1; host < count(); ++host) {
    const bool same_activity = all[host].activity == all[0].activity;
    if (same_activity && all[host].detail == all[0].detail) continue;
    ++shared_failures_;
    const auto activity = [&](int of) {
      return std::string(all[of].activity.data(), strnlen(all[of].activity.data(), 63));
    };
    if (!same_activity) {
      fail(ErrorCode::kFailedPrecondition,
           "the hosts run different programs: host 0 is {}, but host {} is {}", activity(0), host,
           activity(host));
    }
    fail(
        ErrorCode::kFailedPrecondition,
        "the hosts run different programs: hosts 0 and {} are both {}, but with other ops, shapes, "
        "constants or branches. Seed whatever Python draws at random to build the graph",
        host, activity(0));
  }
  return messages;
}

void Hosts::sharing_failure(FunctionRef<void()> work, HostPoll poll) {
  const std::int64_t known = shared_failures_;
  try {
    work();
  } catch (const std::exception& thrown) {
    if (shared_failures_ != known) throw;
    const auto* error = dynamic_cast<const Error*>(&thrown);
    const ErrorCode code = error != nullptr ? error->code() : ErrorCode::kUnknown;
    try {
      greet({.failure = static_cast<std::uint64_t>(code)}, thrown.what(), poll);
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): this host's own error says more.
    }
    throw;
  }
}

std::string Hosts::on_first(std::string_view activity, FunctionRef<std::string()> work,
                            HostPoll poll) {
  // The others may still be reading what the work replaces.
  const std::string entropy = meet({activity}, entropy_to_share(), poll)[0];
  std::string result;
  const auto alone = [&] {
    const Scope none(nullptr);
    result = work();
  };
  if (index() == 0) sharing_failure(alone, poll);
  // A fresh series, in case a thread of one host has drawn from the old.
  entropy_ = std::stoull(entropy);
  return std::move(meet({activity, 1}, result, poll)[0]);
}

std::uint64_t Hosts::next_entropy() { return std::mt19937_64(entropy_++)(); }

bool on_any_host(std::string_view activity, bool holds, const std::stop_token& stop) {
  Hosts* hosts = Hosts::current();
  if (hosts == nullptr) return holds;
  return std::ranges::count(hosts->meet({activity}, holds ? "1" : "", host_poll_of(stop)), "1") > 0;
}

std::string from_first_host(std::string_view activity, std::string text,
                            const std::stop_token& stop) {
  Hosts* hosts = Hosts::current();
  if (hosts == nullptr) return text;
  if (hosts->index() > 0) text.clear();
  return std::move(hosts->meet({activity}, text, host_poll_of(stop))[0]);
}

std::string done_by_first_host(std::string_view activity, FunctionRef<std::string()> work,
                               const std::stop_token& stop) {
  Hosts* hosts = Hosts::current();
  return hosts == nullptr ? work() : hosts->on_first(activity, work, host_poll_of(stop));
}

void with_all_hosts(std::string_view activity, FunctionRef<void()> work,
                    const std::stop_token& stop) {
  Hosts* hosts = Hosts::current();
  if (hosts == nullptr) {
    work();
    return;
  }
  hosts->sharing_failure(work, host_poll_of(stop));
  hosts->meet({activity}, {}, host_poll_of(stop));
}

std::uint64_t common_entropy() {
  Hosts* hosts = Hosts::current();
  return hosts != nullptr ? hosts->next_entropy() : own_entropy();
}

std::uint64_t own_entropy() {
  std::random_device device;
  return std::uniform_int_distribution<std::uint64_t>()(device);
}

int host_count() {
  const Hosts* hosts = Hosts::current();
  return hosts != nullptr ? hosts->count() : 1;
}

int host_index() {
  const Hosts* hosts = Hosts::current();
  return hosts != nullptr ? hosts->index() : 0;
}

void on_first_host(const std::function<void()>& work, const std::stop_token& stop) {
  if (!work) invalid("on_first_host needs something to do");
  const auto call = [&] {
    work();
    return std::string();
  };
  done_by_first_host("leaving some work to the first host", call, stop);
}

}  // namespace shardloop
