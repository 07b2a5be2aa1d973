// Monitored sessions. They run without the GIL, and each call back into Python takes it.

#include "shardloop/monitored_session.h"

#include <algorithm>

#include "hooks.h"
#include "train/driven_session.h"
#include "train/preparation.h"
#include "train/protocol_error.h"

namespace shardloop::python {
namespace {

// Copies the feeds of a pair of a Call and its values.
Feeds feeds_of(nb::handle request) {
  std::vector<nb::object> converted;
  Feeds feeds =
      nb::cast<const Call&>(request[0]).to_feeds(nb::cast<nb::tuple>(request[1]), converted);
  for (Feed& feed : feeds) feed.tensor = feed.tensor.clone();
  return feeds;
}

}  // namespace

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

RunRequest PythonHook::before_run(RunContext& /*context*/) {
  RunRequest request;
  call_back(recover_, [&] {
    const nb::object asked = adapter_.attr("before_run")();
    if (asked.is_none()) return;
    request = {nb::cast<const Call&>(asked[0]).fetches().list, feeds_of(asked),
               std::chrono::milliseconds(nb::cast<std::int64_t>(asked[2]))};
  });
  return request;
}

void PythonHook::after_run(RunContext& context, const std::vector<Tensor>& results) {
  call_back(recover_, [&] {
    if (nb::cast<bool>(adapter_.attr("after_run")(to_arrays(results)))) context.stop = true;
  });
}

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

std::chrono::milliseconds milliseconds_of(double seconds) {
  return std::chrono::milliseconds(
      static_cast<std::int64_t>(std::clamp(seconds, 0.0, 1e12) * 1000));
}

namespace {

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
  std::optional<train::DrivenSession> session_;
};

// `steps` has the fields of a Scaffold, in order, and then the function that gives the session.
Scaffold scaffold_of(const nb::tuple& steps) {
  const auto op = [&](std::size_t i) {
    return steps[i].is_none() ? Operation() : from_python<Operation>(steps[i]);
  };
  const auto value = [&](std::size_t i) {
    return steps[i].is_none() ? Value() : from_python<Value>(steps[i]);
  };
  const auto init_function = [&steps](Session&) { call_back(false, [&] { steps[2](); }); };
  return {op(0),         feeds_of(steps[1]),
          init_function, value(3),
          op(4),         feeds_of(steps[5]),
          value(6),      steps[7].is_none() ? nullptr : saver_of(steps[7], steps[8])};
}

void define_preparation(nb::module_& module) {
  module.def("prepare_as_chief", [](OwnedSession& owner, const nb::tuple& steps,
                                    const std::string& folder, const std::string& prefix) {
    const Scaffold scaffold = scaffold_of(steps);
    block([&](const std::stop_token& stop) {
      train::prepare_as_chief(*owner.session, scaffold, {folder, prefix, stop});
    });
  });
  module.def("prepare_as_worker", [](OwnedSession& owner, const nb::tuple& steps, double interval,
                                     double limit) {
    const Scaffold scaffold = scaffold_of(steps);
    block([&](const std::stop_token& stop) {
      train::prepare_as_worker(*owner.session, scaffold,
                               {milliseconds_of(interval), milliseconds_of(limit), stop});
    });
  });
  // Gives whether a checkpoint has made the session ready.
  module.def("recover_session", [](OwnedSession& owner, const nb::tuple& steps,
                                   const std::string& folder, const std::string& prefix) {
    const Scaffold scaffold = scaffold_of(steps);
    bool ready = false;
    block([&](const std::stop_token& stop) {
      const auto restored =
          train::restore_for_chief(*owner.session, scaffold.saver.get(), {folder, prefix, stop});
      ready = !train::prepare_locally(*owner.session, scaffold, {.stop = stop}) && restored;
    });
    return ready;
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
  define_preparation(module);
  def_builder(module, "uninitialized_variables", uninitialized_variables);
}

const Area kMonitoredSessionArea(bind_monitored_session);

}  // namespace
}  // namespace shardloop::python
