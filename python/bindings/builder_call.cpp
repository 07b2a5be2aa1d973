// What surrounds the call of a function that builds ops.

#include "bindings.h"

namespace shardloop::python {
namespace {

thread_local const BuilderCall* innermost_call = nullptr;

}  // namespace

BuilderCall::BuilderCall(nb::handle graph, bool /*opens_scope*/)
    : graph_(from_python<Graph>(graph)), outer_(innermost_call) {
  note_python_line(graph_);
  innermost_call = this;
}

BuilderCall::~BuilderCall() { innermost_call = outer_; }

// NOLINTNEXTLINE(readability-convert-member-functions-to-static)
void BuilderCall::raise(const Error& error) const { raise_build_error(error); }

}  // namespace shardloop::python
