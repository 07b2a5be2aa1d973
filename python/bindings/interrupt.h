#pragma once

// What surrounds a call that blocks.

#include <Python.h>

#include <stop_token>

#include "core/function_ref.h"

namespace shardloop::python {

/// Releases the GIL while it lives. Use it in place of nanobind's guard, under which a daemon
/// thread that returns while Python is exiting aborts the process.
class WithoutGil {
 public:
  WithoutGil() : state_(PyEval_SaveThread()) {}
  ~WithoutGil();
  WithoutGil(const WithoutGil&) = delete;
  WithoutGil& operator=(const WithoutGil&) = delete;

 private:
  PyThreadState* state_;
};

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

/// Calls `work` without the GIL, and with a token that Ctrl-C stops.
void block(FunctionRef<void(const std::stop_token&)> work);

}  // namespace shardloop::python
