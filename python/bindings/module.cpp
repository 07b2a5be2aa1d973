// The extension's entry, its errors, and the user's source line.

#include <string>
#include <unordered_set>
#include <vector>

#include "bindings.h"
#include "graph/node.h"
#include "graph/type_error.h"

namespace shardloop::python {
namespace {

std::vector<void (*)(nb::module_&)>& areas() {
  static std::vector<void (*)(nb::module_&)> all;
  return all;
}

// A message may quote bytes from a file or a string tensor.
nb::object message_of(const Error& error) {
  const std::string text = error.what();
  return nb::steal(PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "backslashreplace"));
}

void translate(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    const nb::object raised = bridge("error")(static_cast<int>(error.code()), message_of(error));
    PyErr_SetObject(raised.type().ptr(), raised.ptr());
  }
}

}  // namespace

Area::Area(void (*define)(nb::module_&)) { areas().push_back(define); }

nb::object bridge(const char* name) {
  // Never released, since Python may be gone by the time that statics are destroyed. It is no
  // guarded static, because importing lets other threads run.
  static PyObject* module = nullptr;
  if (module == nullptr) {
    module = nb::module_::import_("shardloop.tf.framework.bridge").release().ptr();
  }
  return nb::getattr(module, name);
}

void note_python_line(const Graph& graph) {
  static std::unordered_set<std::string> files;
  const auto [file, line] = nb::cast<std::pair<nb::bytes, std::uint32_t>>(bridge("source_line")());
  graph::Access::data(graph).source = {files.emplace(file.c_str()).first->c_str(), line};
}

void raise_build_error(const Error& error) {
  PyObject* type = nullptr;
  switch (error.code()) {
    case ErrorCode::kInvalidArgument:
    case ErrorCode::kOutOfRange:
      type = dynamic_cast<const graph::TypeError*>(&error) != nullptr ? PyExc_TypeError
                                                                      : PyExc_ValueError;
      break;
    case ErrorCode::kFailedPrecondition: type = PyExc_RuntimeError; break;
    case ErrorCode::kUnimplemented: type = PyExc_NotImplementedError; break;
    default: throw_error(error.code(), error.what());
  }
  PyErr_SetObject(type, message_of(error).ptr());
  throw nb::python_error();
}

}  // namespace shardloop::python

// NOLINTNEXTLINE(performance-unnecessary-value-param)
NB_MODULE(_core, module) {
  // Graphs that a program still holds when it exits are no leak.
  nanobind::set_leak_warnings(false);
  nanobind::register_exception_translator(shardloop::python::translate);
  for (const auto define : shardloop::python::areas()) define(module);
}
