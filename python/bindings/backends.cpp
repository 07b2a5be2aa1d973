#include <string>
#include <vector>

#include "backend/pjrt/counts.h"
#include "backend/pjrt/plugins.h"
#include "bindings.h"
#include "interrupt.h"
#include "shardloop/backend.h"

namespace shardloop::python {
namespace {

nb::list list_backend_devices(const std::string& backend) {
  std::vector<BackendDevice> devices;
  {
    const WithoutGil released;
    devices = backend_devices(backend);
  }
  nb::list rows;
  for (const BackendDevice& device : devices) {
    rows.append(
        nb::make_tuple(device.platform, device.kind, device.memory_bytes, device.pjrt_version));
  }
  return rows;
}

nb::dict count_backend_work(const std::string& backend) {
  BackendCounts counts;
  {
    const WithoutGil released;
    counts = backend_counts(backend);
  }
  nb::dict named;
  named["compilations"] = counts.compilations;
  named["executions"] = counts.executions;
  named["uploaded_bytes"] = counts.uploaded_bytes;
  named["downloaded_bytes"] = counts.downloaded_bytes;
  named["copied_variables"] = counts.copied_variables;
  return named;
}

void bind_backends(nb::module_& module) {
  std::vector<std::string> folders;
  const nb::object encode = nb::module_::import_("os").attr("fsencode");
  for (const nb::handle entry : nb::module_::import_("sys").attr("path")) {
    if (!nb::isinstance<nb::str>(entry)) continue;
    folders.emplace_back(nb::bytes(encode(entry)).c_str());
  }
  pjrt::set_package_folders(std::move(folders));
  module.def("installed_backends", installed_backends);
  module.def("backend_devices", list_backend_devices);
  module.def("backend_counts", count_backend_work);
}

const Area kBackendsArea(bind_backends);

}  // namespace
}  // namespace shardloop::python
