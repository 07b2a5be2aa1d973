// A signal handler may do next to nothing, so it only wakes a thread, which requests the stop.

#include "interrupt.h"

#include <pthread.h>
#include <semaphore.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <mutex>
#include <thread>

#include "bindings.h"
#include "shardloop/error.h"

namespace shardloop::python {
namespace {

struct Watch {
  sem_t wake{};
  std::mutex mutex;  // Guards the replacement of `source`.
  std::stop_source source;
  std::atomic<int> signals = 0;  // Since the call began.
  std::atomic<int> needed = 0;   // To stop it; 0 between calls.
};

// Never destroyed, since the thread outlives all statics.
Watch* watch = nullptr;
std::atomic<void (*)(int)> python_handler = nullptr;
unsigned long main_thread = 0;
PyObject* get_handler = nullptr;
PyObject* default_handler = nullptr;

void on_signal(int signal) {
  python_handler.load()(signal);
  if (watch == nullptr || watch->needed == 0) return;
  ++watch->signals;
  sem_post(&watch->wake);
}

void start_watch() {
  watch = new Watch;
  sem_init(&watch->wake, 0, 0);
  std::thread([&state = *watch] {
    for (;;) {
      if (sem_wait(&state.wake) != 0) continue;
      const std::scoped_lock lock(state.mutex);
      if (state.needed > 0 && state.signals >= state.needed) state.source.request_stop();
    }
  }).detach();
}

// Puts `on_signal` in front of Python's handler, which `signal.signal` may have put back.
bool chain_handler() {
  struct sigaction action{};
  sigaction(SIGINT, nullptr, &action);
  if (action.sa_handler == on_signal) return true;
  if (action.sa_handler == SIG_IGN || action.sa_handler == SIG_DFL ||
      (action.sa_flags & SA_SIGINFO) != 0) {
    return false;
  }
  // Any other handler than the first that was seen may itself lead back here.
  if (python_handler != nullptr && python_handler != action.sa_handler) return false;
  python_handler = action.sa_handler;
  action.sa_handler = on_signal;
  return sigaction(SIGINT, &action, nullptr) == 0;
}

void disarm() {
  watch->needed = 0;
  if (watch->signals == 0) return;
  const std::scoped_lock lock(watch->mutex);
  watch->signals = 0;
  watch->source = {};
}

void bind_interrupt(nb::module_& /*module*/) {
  // The `signal` module wraps these in enumerations, which takes microseconds.
  const nb::module_ signal = nb::module_::import_("_signal");
  get_handler = nb::getattr(signal, "getsignal").release().ptr();
  default_handler = nb::getattr(signal, "default_int_handler").release().ptr();
  main_thread = nb::cast<unsigned long>(
      nb::module_::import_("threading").attr("main_thread")().attr("ident"));
  pthread_atfork(nullptr, nullptr, [] {
    watch = nullptr;
    main_thread = PyThread_get_thread_ident();
  });
}

const Area kInterruptArea(bind_interrupt);

}  // namespace

WithoutGil::~WithoutGil() {
  try {
    PyEval_RestoreThread(state_);
  } catch (...) {
    // Python is ending this thread by unwinding it, which our callers cannot survive.
    for (;;) pause();
  }
}

Interruptible::Interruptible() {
  if (PyThread_get_thread_ident() != main_thread || !chain_handler()) return;
  if (watch == nullptr) start_watch();
  // A callback may run a session inside the call that is being watched.
  if (watch->needed == 0) {
    disarm();
    watch->needed = nb::handle(get_handler)(SIGINT).is(default_handler) ? 1 : 2;
    if (PyErr_CheckSignals() != 0) {
      disarm();
      throw nb::python_error();
    }
    armed_ = true;
  }
  token_ = watch->source.get_token();
}

Interruptible::~Interruptible() {
  if (armed_ && watch != nullptr) disarm();
}

void block(FunctionRef<void(const std::stop_token&)> work) {
  try {
    const Interruptible interruptible;
    const WithoutGil released;
    work(interruptible.token());
  } catch (const CancelledError&) {
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
    throw;
  }
}

}  // namespace shardloop::python
