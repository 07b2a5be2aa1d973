// The hosts of a larger system.

#include "core/hosts.h"

#include <cstdlib>

#include "bindings.h"
#include "core/mpirun.h"
#include "session.h"

namespace shardloop::python {
namespace {

nb::dict join_hosts_for_python() {
  block([](const std::stop_token&) { hosts_under_mpirun(); });
  nb::dict variables;
  if (const char* place = std::getenv(kJoinedHostVariable)) variables[kJoinedHostVariable] = place;
  return variables;
}

std::string call_on_first_host(const std::string& activity, const nb::object& work) {
  const auto call = [&] {
    const nb::gil_scoped_acquire gil;
    return nb::cast<std::string>(work());
  };
  std::string result;
  block([&](const std::stop_token& stop) { result = done_by_first_host(activity, call, stop); });
  return result;
}

void bind_hosts(nb::module_& module) {
  module.def("join_hosts", join_hosts_for_python);
  module.def("host_count", host_count);
  module.def("host_index", host_index);
  module.def("done_by_first_host", call_on_first_host);
  module.def("on_any_host", [](const std::string& activity, bool holds) {
    block([&](const std::stop_token& stop) { holds = on_any_host(activity, holds, stop); });
    return holds;
  });
}

const Area kHostsArea(bind_hosts);

}  // namespace
}  // namespace shardloop::python
