#pragma once

// The library's stand-ins for Python's hooks, savers and listeners. Create and destroy them with
// the GIL held; each call into Python takes it.

#include <functional>
#include <memory>

#include "session.h"
#include "shardloop/monitored_session.h"

namespace shardloop::python {

/// Calls Python. If `recover`, the two errors that call for a new session become C++ ones.
void call_back(bool recover, const std::function<void()>& work);

/// Stands for a `_HookAdapter`, which gives the user's hook Python's own session and context.
class PythonHook final : public Hook {
 public:
  PythonHook(nb::handle adapter, bool recover) : adapter_(nb::borrow(adapter)), recover_(recover) {}

  void begin(const Graph& /*graph*/) override { call("begin", false); }
  void after_create_session(Session& /*session*/) override {
    call("after_create_session", recover_);
  }
  RunRequest before_run(RunContext& context) override;
  void after_run(RunContext& context, const std::vector<Tensor>& results) override;
  void end(Session& /*session*/) override { call("end", false); }

 private:
  void call(const char* method, bool recover) const {
    call_back(recover, [&] { adapter_.attr(method)(); });
  }

  nb::object adapter_;
  bool recover_;
};

/// `create` gives a session's engine, and the function to call once that is no longer needed.
std::shared_ptr<Session> open_session(const nb::object& create, bool recover);

/// `get_session()` gives the Python session to pass on. These two may be destroyed without the GIL.
std::shared_ptr<Saver> saver_of(nb::handle saver, nb::handle get_session);
std::shared_ptr<CheckpointListener> listener_of(nb::handle listener, nb::handle get_session);

/// No less than zero, and no more than can be added to a clock's time.
std::chrono::milliseconds milliseconds_of(double seconds);

}  // namespace shardloop::python
