// What `shardloop inspect` prints.

#include "exchange/inspect.h"

#include <string>

#include "bindings.h"
#include "bytes.h"
#include "session.h"

namespace shardloop::python {
namespace {

void bind_inspect(nb::module_& module) {
  // `lines` keeps what was found before any damage.
  module.def("inspect", [](const nb::bytes& path, nb::list lines) {
    const auto print = [&](const std::string& line) {
      const nb::gil_scoped_acquire held;
      lines.append(to_bytes(line));
    };
    block([&](const std::stop_token& stop) { inspect(std::string(view_of(path)), print, stop); });
  });
}

const Area kInspectArea(bind_inspect);

}  // namespace
}  // namespace shardloop::python
