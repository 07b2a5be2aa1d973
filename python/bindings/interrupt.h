#pragma once

#include <stop_token>

namespace shardloop::python {

/// Lets Ctrl-C stop a blocking call on the main thread, where Python itself would notice the signal
/// only afterwards. Create and destroy it with the GIL held. It starts no thread after the first
/// time, and allocates nothing.
///
/// If the program has its own handler for SIGINT, that may mean to finish the step, so it then
/// takes a second Ctrl-C to stop the call.
class Interruptible {
 public:
  /// Throws `python_error` if a signal is already waiting and its handler raises.
  Interruptible();
  ~Interruptible();
  Interruptible(const Interruptible&) = delete;
  Interruptible& operator=(const Interruptible&) = delete;

  const std::stop_token& token() const { return token_; }

 private:
  bool armed_ = false;
  std::stop_token token_;
};

}  // namespace shardloop::python
