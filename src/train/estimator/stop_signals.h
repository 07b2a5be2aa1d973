#pragma once

#include <stop_token>
#include <thread>

namespace shardloop::train {

/// While it lives, the first SIGINT or SIGTERM is held back, so that training can save before it
/// ends. The last of these to be destroyed delivers it. A second signal is delivered at once.
class HeldSignals {
 public:
  /// It holds only signals that have their default action, and SIGINT if `any_interrupt`.
  explicit HeldSignals(bool any_interrupt);
  ~HeldSignals();
  HeldSignals(const HeldSignals&) = delete;
  HeldSignals& operator=(const HeldSignals&) = delete;

  /// Whether the process has a signal held back.
  static bool pending();
  /// The same of any host, all of which call it. The others then hold that signal too.
  static bool pending_on_any_host();
  /// Stopped soon after that, for waits.
  std::stop_token token() const { return source_.get_token(); }

 private:
  std::stop_source source_;
  std::jthread watcher_;
};

}  // namespace shardloop::train
