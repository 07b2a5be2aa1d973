// The servers of a cluster, and the places of variables.

#include "shardloop/cluster.h"

#include <nanobind/stl/map.h>

#include <mutex>

#include "graph/node.h"
#include "session.h"

namespace shardloop::python {
namespace {

void place_handle(const Operation& op, const std::string& device) {
  graph::Node& handle = graph::Access::node(op);
  const std::unique_lock lock(handle.graph->mutex);
  handle.device = device;
}

std::optional<Operation> kept_beside(const Operation& op) {
  const graph::Node* other = graph::Access::node(op).beside;
  if (other == nullptr) return std::nullopt;
  return graph::Access::operation(const_cast<graph::Node&>(*other));
}

void bind_cluster(nb::module_& module) {
  // A server's threads never take the GIL, so it may be held while they are joined.
  nb::class_<Server>(module, "Server")
      .def(nb::init<const ClusterSpec&, const std::string&, int>(), nb::call_guard<WithoutGil>())
      .def_prop_ro("target", &Server::target)
      .def("join", [](const Server& server) {
        block([&](const std::stop_token& stop) { server.join(stop); });
      });
  module.def("place_handle", place_handle);
  module.def("kept_beside", kept_beside);
}

const Area kClusterArea(bind_cluster);

}  // namespace
}  // namespace shardloop::python
