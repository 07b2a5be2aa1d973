// The standard hooks. Python's classes hold one each, and it calls back the methods of theirs that
// subclasses replace.

#include "shardloop/training_hooks.h"

#include "graph/node.h"
#include "hooks.h"

namespace shardloop::python {
namespace {

// Calls the methods of a Python object, from any thread.
class PythonPeer {
 public:
  PythonPeer(nb::handle object, nb::handle get_session)
      : object_(nb::borrow(object)), get_session_(nb::borrow(get_session)) {}
  ~PythonPeer() {
    const nb::gil_scoped_acquire gil;
    object_.reset();
    get_session_.reset();
  }
  PythonPeer(const PythonPeer&) = delete;
  PythonPeer& operator=(const PythonPeer&) = delete;

  /// Gives the truth of the result.
  template <class... Args>
  bool call(const char* method, const Args&... args) const {
    const nb::gil_scoped_acquire gil;
    return static_cast<bool>(nb::bool_(object_.attr(method)(args...)));
  }

  template <class... Args>
  bool call_with_session(const char* method, const Args&... args) const {
    const nb::gil_scoped_acquire gil;
    return call(method, get_session_(), args...);
  }

  /// With the GIL held.
  nb::object save(const std::string& path, std::optional<std::int64_t> step) const {
    return object_.attr("save")(get_session_(), path, nb::arg("global_step") = step);
  }

 private:
  nb::object object_;
  nb::object get_session_;
};

class PythonSaver final : public Saver {
 public:
  PythonSaver(nb::handle saver, nb::handle get_session)
      : Saver(std::vector<KeyedVariable>()), peer_(saver, get_session) {}

  std::string save(Session& /*session*/, const std::string& path,
                   const SaveOptions& options) override {
    const nb::gil_scoped_acquire gil;
    return nb::str(peer_.save(path, options.step)).c_str();
  }
  void restore(Session& /*session*/, const std::string& prefix,
               const std::stop_token& /*stop*/) override {
    peer_.call_with_session("restore", prefix);
  }
  void recover_last_checkpoints(const std::vector<std::string>& prefixes) override {
    peer_.call("recover_last_checkpoints", prefixes);
  }

 private:
  PythonPeer peer_;
};

class PythonListener final : public CheckpointListener {
 public:
  PythonListener(nb::handle listener, nb::handle get_session) : peer_(listener, get_session) {}

  void begin() override { peer_.call("begin"); }
  void before_save(Session& /*session*/, std::int64_t step) override {
    peer_.call_with_session("before_save", step);
  }
  bool after_save(Session& /*session*/, std::int64_t step) override {
    return peer_.call_with_session("after_save", step);
  }
  void end(Session& /*session*/, std::int64_t step) override {
    peer_.call_with_session("end", step);
  }

 private:
  PythonPeer peer_;
};

// Each `owner` is a weak proxy of the Python hook, which the collector can therefore free.

class OwnedCheckpointHook final : public CheckpointSaverHook {
 public:
  using Listeners = std::vector<std::shared_ptr<CheckpointListener>>;

  OwnedCheckpointHook(CheckpointHookOptions options, Listeners listeners, nb::handle owner,
                      nb::handle get_session)
      : CheckpointSaverHook(std::move(options)),
        listeners_(std::move(listeners)),
        owner_(owner, get_session) {}

  bool save(Session& /*session*/, std::int64_t step) override {
    return owner_.call_with_session("_save", step);
  }

 private:
  Listeners listeners_;
  PythonPeer owner_;
};

class OwnedStepCounterHook final : public StepCounterHook {
 public:
  OwnedStepCounterHook(const Every& every, nb::handle owner)
      : StepCounterHook(every), owner_(owner, nb::none()) {}

  void report(std::int64_t step, const SecondOrStepTimer::Elapsed& elapsed) override {
    owner_.call("_log_and_record", elapsed.steps, elapsed.seconds, step);
  }

 private:
  PythonPeer owner_;
};

class OwnedSummaryHook final : public SummarySaverHook {
 public:
  OwnedSummaryHook(const Every& every, nb::handle owner)
      : SummarySaverHook(every, {}), owner_(owner, nb::none()) {}

  void write(std::int64_t step, const std::vector<Tensor>& /*summaries*/, bool first) override {
    owner_.call("_write", step, first);
  }

 private:
  PythonPeer owner_;
};

// Calls a method that takes a run's context, and gives whether it asked to stop.
bool within_run(OwnedSession& owner, FunctionRef<void(RunContext&)> method) {
  const WithoutGil released;
  const Fetches fetches = std::vector<Fetch>();
  const Feeds feeds;
  RunContext context{*owner.session, fetches, feeds};
  method(context);
  return context.stop;
}

void define_hook_base(nb::module_& module) {
  const nb::call_guard<WithoutGil> without_gil;
  nb::class_<Hook>(module, "Hook")
      .def("begin", &Hook::begin)
      .def(
          "after_create_session",
          [](Hook& hook, OwnedSession& owner) { hook.after_create_session(*owner.session); },
          without_gil)
      .def("before_run",
           [](Hook& hook, OwnedSession& owner) {
             within_run(owner, [&](RunContext& context) { hook.before_run(context); });
           })
      .def("after_run",
           [](Hook& hook, OwnedSession& owner, const std::vector<Tensor>& results) {
             return within_run(owner,
                               [&](RunContext& context) { hook.after_run(context, results); });
           })
      .def("end", [](Hook& hook, OwnedSession& owner) { hook.end(*owner.session); }, without_gil);
}

void define_timer(nb::module_& module) {
  nb::class_<Every>(module, "Every")
      .def(nb::init<std::optional<std::int64_t>, std::optional<double>>(), nb::arg().none(),
           nb::arg().none());
  nb::class_<SecondOrStepTimer>(module, "Timer")
      .def(nb::init<const Every&>())
      .def("is_due", &SecondOrStepTimer::is_due)
      .def("last_step", &SecondOrStepTimer::last_step)
      .def("reset", &SecondOrStepTimer::reset)
      .def("mark", [](SecondOrStepTimer& timer, std::int64_t step) {
        const auto elapsed = timer.mark(step);
        return elapsed ? nb::make_tuple(elapsed->seconds, elapsed->steps)
                       : nb::make_tuple(nb::none(), nb::none());
      });
}

void define_checkpoint_hook(nb::module_& module) {
  nb::class_<OwnedCheckpointHook, Hook>(module, "CheckpointSaverHook")
      .def("__init__",
           [](OwnedCheckpointHook* self, const std::string& folder, const std::string& basename,
              const Every& every, nb::handle saver, const nb::list& given, nb::handle owner,
              nb::handle get_session) {
             CheckpointHookOptions options{folder, every, saver_of(saver, get_session), basename};
             OwnedCheckpointHook::Listeners listeners;
             for (const nb::handle listener : given) {
               options.listeners.push_back(
                   listeners.emplace_back(listener_of(listener, get_session)).get());
             }
             new (self) OwnedCheckpointHook(options, std::move(listeners), owner, get_session);
           })
      .def(
          "timer", [](OwnedCheckpointHook& hook) { return &hook.timer(); },
          nb::rv_policy::reference_internal)
      .def("save", [](OwnedCheckpointHook& hook, OwnedSession& owner, std::int64_t step) {
        const WithoutGil released;
        return hook.CheckpointSaverHook::save(*owner.session, step);
      });
}

void bind_training_hooks(nb::module_& module) {
  nb::register_exception_translator([](const std::exception_ptr& thrown, void*) {
    try {
      std::rethrow_exception(thrown);
    } catch (const NanLossError&) {
      const nb::module_ hooks = nb::module_::import_("shardloop.tf.train.training_hooks");
      PyErr_SetNone(nb::getattr(hooks, "NanLossDuringTrainingError").ptr());
    }
  });
  define_hook_base(module);
  define_timer(module);
  define_checkpoint_hook(module);
  nb::class_<StopAtStepHook, Hook>(module, "StopAtStepHook")
      .def("__init__",
           [](StopAtStepHook* self, std::int64_t count, bool relative, const Variable& counter) {
             StopAtStepOptions options{.counter = counter};
             (relative ? options.steps : options.last_step) = count;
             new (self) StopAtStepHook(options);
           });
  nb::class_<OwnedStepCounterHook, Hook>(module, "StepCounterHook")
      .def(nb::init<const Every&, nb::handle>());
  nb::class_<OwnedSummaryHook, Hook>(module, "SummarySaverHook")
      .def(nb::init<const Every&, nb::handle>())
      .def("is_due", [](const OwnedSummaryHook& hook) { return hook.is_due(); });
  nb::class_<NanTensorHook, Hook>(module, "NanTensorHook")
      .def("__init__",
           [](NanTensorHook* self, bool fails) { new (self) NanTensorHook(Value(), fails); });
  nb::class_<GlobalStepWaiterHook, Hook>(module, "GlobalStepWaiterHook")
      .def(nb::init<std::int64_t>())
      .def("wait", [](GlobalStepWaiterHook& hook, OwnedSession& owner) {
        block([&](const std::stop_token& stop) { hook.wait(*owner.session, stop); });
      });
  // The library's hooks look in its own collection, which Python's edits do not reach.
  module.def("set_global_step", [](const Variable& step) {
    graph::VariableData& data = graph::Access::data(step);
    data.handle->graph->variable_collections["global_step"] = {&data};
  });
}

const Area kTrainingHooksArea(bind_training_hooks);

}  // namespace

std::shared_ptr<Saver> saver_of(nb::handle saver, nb::handle get_session) {
  return std::make_shared<PythonSaver>(saver, get_session);
}

std::shared_ptr<CheckpointListener> listener_of(nb::handle listener, nb::handle get_session) {
  return std::make_shared<PythonListener>(listener, get_session);
}

}  // namespace shardloop::python
