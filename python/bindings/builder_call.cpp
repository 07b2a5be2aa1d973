// What surrounds the call of a function that builds ops.

#include "bindings.h"
#include "core/errors.h"
#include "eager.h"
#include "runtime/eager_graphs.h"

namespace shardloop::python {
namespace {

thread_local const BuilderCall* innermost_call = nullptr;

Graph graph_to_build(nb::handle graph) {
  const bool is_eager = nb::getattr(graph, "is_eager", nb::none()).is(Py_True);
  return is_eager ? eager::immediate_graph() : from_python<Graph>(graph);
}

bool is_immediate(const Graph& graph) { return eager::runs_at_once(graph::Access::data(graph)); }

}  // namespace

BuilderCall::BuilderCall(nb::handle graph, bool opens_scope)
    : graph_(opens_scope ? from_python<Graph>(graph) : graph_to_build(graph)),
      outer_(innermost_call) {
  // An eager error has Python's traceback.
  if (!is_immediate(graph_)) note_python_line(graph_);
  innermost_call = this;
}

BuilderCall::~BuilderCall() { innermost_call = outer_; }

void BuilderCall::raise(const Error& error) const {
  if (is_immediate(graph_)) throw_error(error.code(), error.what());
  raise_build_error(error);
}

Graph building_graph() {
  return innermost_call != nullptr ? innermost_call->graph()
                                   : graph_to_build(bridge("default_graph")());
}

}  // namespace shardloop::python
