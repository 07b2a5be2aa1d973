#pragma once

// Running Python on the library's own threads. Python ends a thread that wants the GIL while it is
// exiting by unwinding it, which our callers cannot survive; under these the thread sleeps instead.

#include "bindings.h"

namespace shardloop::python {

/// Holds the GIL while it lives.
class WithGil {
 public:
  WithGil();
  ~WithGil() { PyGILState_Release(state_); }
  WithGil(const WithGil&) = delete;
  WithGil& operator=(const WithGil&) = delete;

 private:
  PyGILState_STATE state_;
};

nb::object call_python(nb::handle function, const nb::tuple& arguments);

}  // namespace shardloop::python
