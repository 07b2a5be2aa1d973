// Monitored sessions. They run without the GIL, and each call back into Python takes it.

#include "shardloop/monitored_session.h"

#include <algorithm>

#include "session.h"
#include "train/protocol_error.h"

namespace shardloop::python {
namespace {

// Calls Python. If `recover`, the two errors that call for a new session become C++ ones.
void call_back(bool recover, const std::function<void()>& work) {
  const nb::gil_scoped_acquire gil;
  try {
    work();
  } catch (const nb::python_error& error) {
    for (const ErrorCode code : {ErrorCode::kAborted, ErrorCode::kUnavailable}) {
      const nb::object example = bridge("error")(static_cast<int>(code), "");
      if (recover && error.matches(example.type())) throw_error(code, error.what());
    }
    throw;
  }
}

// Copies the feeds of a pair of a Call and its values.
Feeds feeds_of(nb::handle request) {
  std::vector<nb::object> converted;
  Feeds feeds =
      nb::cast<const Call&>(request[0]).to_feeds(nb::cast<nb::tuple>(request[1]), converted);
  for (Feed& feed : feeds) feed.tensor = feed.tensor.clone();
  return feeds;
}

// Stands for a `_HookAdapter`, which gives the user's hook Python's own session and context.
class PythonHook final : public Hook {
 public:
  PythonHook(nb::handle adapter, bool recover) : adapter_(nb::borrow(adapter)), recover_(recover) {}

  void begin(const Graph& /*graph*/) override { call("begin", false); }
  void after_create_session(Session& /*session*/) override {
    call("after_create_session", recover_);
  }
  void end(Session& /*session*/) override { call("end", false); }

  RunRequest before_run(RunContext& /*context*/) override {
    RunRequest request;
    call_back(recover_, [&] {
      const nb::object asked = adapter_.attr("before_run")();
      if (asked.is_none()) return;
      request = {nb::cast<const Call&>(asked[0]).fetches().list, feeds_of(asked),
                 std::chrono::milliseconds(nb::cast<std::int64_t>(asked[2]))};
    });
    return request;
  }

  void after_run(RunContext& context, const std::vector<Tensor>& results) override {
    call_back(recover_, [&] {
      if (nb::cast<bool>(adapter_.attr("after_run")(to_arrays(results)))) context.stop = true;
    });
  }

 private:
  void call(const char* method, bool recover) const {
    call_back(recover, [&] { adapter_.attr(method)(); });
  }

  nb::object adapter_;
  bool recover_;
};

// `create` gives a session's engine, and the function to call once that is no longer needed.
std::shared_ptr<Session> open_session(const nb::object& create, bool recover) {
  std::shared_ptr<Session> session;
  call_back(recover, [&] {
    nb::object pair = create();
    Session* engine = &*nb::cast<OwnedSession&>(pair[0]).session;
    session.reset(engine, [held = pair.release()](Session*) {
      const nb::gil_scoped_acquire gil;
      try {
        nb::steal(held)[1]();
      } catch (nb::python_error& error) {
        error.discard_as_unraisable("closing a monitored session");
      }
    });
  });
  return session;
}

class Monitor {
 public:
  Monitor(const Graph& graph, nb::object create, const nb::list& adapters, bool recover)
      : create_(std::move(create)), recover_(recover) {
    std::vector<Hook*> hooks;
    for (const nb::handle adapter : adapters) {
      hooks.push_back(hooks_.emplace_back(std::make_unique<PythonHook>(adapter, recover)).get());
    }
    const WithoutGil released;
    session_.emplace(graph, [this] { return open_session(create_, recover_); }, hooks, recover);
  }

  nb::list run(const Call& call, const nb::tuple& values, std::int64_t timeout_ms, bool retry) {
    std::vector<nb::object> converted;
    const Feeds feeds = call.to_feeds(values, converted);
    std::vector<Tensor> results;
    block([&](const std::stop_token& stop) {
      const RunOptions options{std::chrono::milliseconds(timeout_ms), stop};
      results = retry ? session_->run(call.fetches(), feeds, options)
                      : session_->attempt(call.fetches(), feeds, options);
    });
    return to_arrays(std::move(results));
  }

  void with_recovery(const nb::object& step) {
    const WithoutGil released;
    session_->with_recovery([&](Session&) { call_back(recover_, [&] { step(); }); });
  }

  bool should_stop() const { return session_->should_stop(); }

  void close(bool end_hooks) {
    const WithoutGil released;
    end_hooks ? session_->close() : session_->abandon();
  }

 private:
  nb::object create_;
  bool recover_;
  std::vector<std::unique_ptr<PythonHook>> hooks_;
  std::optional<MonitoredSession> session_;
};

// `steps` has the fields of a Scaffold, in order. A worker gives the seconds that it may wait.
void prepare(OwnedSession& owner, const nb::tuple& steps, std::optional<double> wait,
             double interval) {
  const auto op = [&](std::size_t i) {
    return steps[i].is_none() ? Operation() : from_python<Operation>(steps[i]);
  };
  const auto value = [&](std::size_t i) {
    return steps[i].is_none() ? Value() : from_python<Value>(steps[i]);
  };
  const auto init_function = [&](Session&) { call_back(false, [&] { steps[2](); }); };
  const Scaffold scaffold{op(0), feeds_of(steps[1]), init_function, value(3),
                          op(4), feeds_of(steps[5]), value(6)};
  const auto milliseconds = [](double seconds) {
    return std::chrono::milliseconds(
        static_cast<std::int64_t>(std::clamp(seconds, 0.0, 1e12) * 1000));
  };
  block([&](const std::stop_token& stop) {
    if (!wait) return prepare_as_chief(*owner.session, scaffold);
    prepare_as_worker(*owner.session, scaffold,
                      {milliseconds(interval), milliseconds(*wait), stop});
  });
}

void define_stop_hook(nb::module_& module) {
  nb::class_<StopAtStepHook>(module, "StopAtStepHook")
      .def("__init__",
           [](StopAtStepHook* self, std::int64_t count, bool relative, const Variable& counter) {
             StopAtStepOptions options{.counter = counter};
             (relative ? options.steps : options.last_step) = count;
             new (self) StopAtStepHook(options);
           })
      .def("begin", &StopAtStepHook::begin)
      .def("after_create_session",
           [](StopAtStepHook& hook, OwnedSession& owner) {
             const WithoutGil released;
             hook.after_create_session(*owner.session);
           })
      .def("after_run", [](StopAtStepHook& hook, OwnedSession& owner) {
        const WithoutGil released;
        const Fetches fetches = std::vector<Fetch>();
        const Feeds feeds;
        RunContext context{*owner.session, fetches, feeds};
        hook.after_run(context, {});
        return context.stop;
      });
}

void bind_monitored_session(nb::module_& module) {
  nb::register_exception_translator([](const std::exception_ptr& thrown, void*) {
    try {
      std::rethrow_exception(thrown);
    } catch (const train::ProtocolError& error) {
      PyErr_SetString(PyExc_RuntimeError, error.what());
    }
  });
  nb::class_<Monitor>(module, "Monitor")
      .def(nb::init<const Graph&, nb::object, const nb::list&, bool>())
      .def("run", &Monitor::run)
      .def("with_recovery", &Monitor::with_recovery)
      .def("should_stop", &Monitor::should_stop)
      .def("close", &Monitor::close);
  module.def("prepare_session", prepare, nb::arg(), nb::arg(), nb::arg().none(), nb::arg());
  def_builder(module, "uninitialized_variables", uninitialized_variables);
  define_stop_hook(module);
}

const Area kMonitoredSessionArea(bind_monitored_session);

}  // namespace
}  // namespace shardloop::python
