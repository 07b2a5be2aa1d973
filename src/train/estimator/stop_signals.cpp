#include "train/estimator/stop_signals.h"

#include <unistd.h>

#include <array>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <csignal>
#include <mutex>
#include <string>
#include <string_view>

#include "core/hosts.h"

namespace shardloop::train {
namespace {

struct TakenSignal {
  int number = 0;
  struct sigaction before{};
};

struct SignalHold {
  std::mutex mutex;  // Guards `holders`, and changes to `taken`.
  int holders = 0;
  std::array<TakenSignal, 2> taken{{{SIGINT}, {SIGTERM}}};
  std::atomic<pid_t> process = 0;
  std::atomic<int> pending = 0;
  // Another host's. It is kept apart, so that the same signal arriving here is not a second one.
  std::atomic<int> relayed = 0;
};

constinit SignalHold signal_hold;

void hold_signal(int number) {
  // A child that was forked meanwhile is not training.
  if (getpid() == signal_hold.process && signal_hold.pending.exchange(number) == 0) {
    constexpr std::string_view kNotice =
        "\nshardloop: training will save and stop after this step; signal again to stop now\n";
    [[maybe_unused]] const auto written = write(STDERR_FILENO, kNotice.data(), kNotice.size());
    return;
  }
  for (const TakenSignal& taken : signal_hold.taken) {
    if (taken.number == number) sigaction(number, &taken.before, nullptr);
  }
  raise(number);
}

struct sigaction action_of_signal(int number) {
  struct sigaction action{};
  sigaction(number, nullptr, &action);
  return action;
}

// A handler may do next to nothing, so a thread looks for what it has noted.
// NOLINTNEXTLINE(performance-unnecessary-value-param): the standard's request_stop is not const.
void watch_for_signal(const std::stop_token& done, std::stop_source source) {
  std::mutex unshared;
  std::unique_lock lock(unshared);
  std::condition_variable_any never;
  while (!HeldSignals::pending()) {
    never.wait_for(lock, done, std::chrono::milliseconds(100), [] { return false; });
    if (done.stop_requested()) return;
  }
  source.request_stop();
}

}  // namespace

HeldSignals::HeldSignals(bool any_interrupt) : watcher_(watch_for_signal, source_) {
  const std::scoped_lock lock(signal_hold.mutex);
  ++signal_hold.holders;
  signal_hold.process = getpid();
  for (TakenSignal& taken : signal_hold.taken) {
    const struct sigaction before = action_of_signal(taken.number);
    const bool wanted = before.sa_handler == SIG_DFL || (any_interrupt && taken.number == SIGINT);
    if (!wanted || before.sa_handler == hold_signal) continue;
    taken.before = before;
    struct sigaction action{};
    action.sa_handler = hold_signal;
    action.sa_flags = SA_RESTART;
    sigaction(taken.number, &action, nullptr);
  }
}

HeldSignals::~HeldSignals() {
  const std::scoped_lock lock(signal_hold.mutex);
  if (--signal_hold.holders > 0) return;
  const int number = signal_hold.pending;
  // If a second signal has put the handler back, it has been delivered too.
  const bool undelivered = number != 0 && action_of_signal(number).sa_handler == hold_signal;
  for (const TakenSignal& taken : signal_hold.taken) {
    if (action_of_signal(taken.number).sa_handler != hold_signal) continue;
    sigaction(taken.number, &taken.before, nullptr);
  }
  const int latest = signal_hold.pending.exchange(0);
  const int relayed = signal_hold.relayed.exchange(0);
  if (undelivered || (number == 0 && latest != 0)) raise(latest);
  if (latest == 0 && relayed != 0) raise(relayed);
}

bool HeldSignals::pending() { return signal_hold.pending != 0 || signal_hold.relayed != 0; }

bool HeldSignals::pending_on_any_host() {
  Hosts* hosts = Hosts::current();
  if (hosts == nullptr) return pending();
  const std::string own(1, static_cast<char>(signal_hold.pending.load()));
  for (const std::string& number : hosts->meet({"looking for signals"}, own, [] {})) {
    if (number[0] != 0) signal_hold.relayed = static_cast<unsigned char>(number[0]);
  }
  return signal_hold.relayed != 0;
}

}  // namespace shardloop::train
