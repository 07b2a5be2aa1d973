#include "other_threads.h"

#include <unistd.h>

namespace shardloop::python {
namespace {

template <class Call>
auto unless_exiting(const Call& call) {
  try {
    return call();
  } catch (...) {
    for (;;) pause();
  }
}

}  // namespace

WithGil::WithGil() : state_(unless_exiting([] { return PyGILState_Ensure(); })) {}

nb::object call_python(nb::handle function, const nb::tuple& arguments) {
  PyObject* result =
      unless_exiting([&] { return PyObject_CallObject(function.ptr(), arguments.ptr()); });
  if (result == nullptr) throw nb::python_error();
  return nb::steal(result);
}

}  // namespace shardloop::python
