// What `shardloop run --profile` starts and finishes.

#include "shardloop/profile.h"

#include <string>

#include "bindings.h"
#include "bytes.h"
#include "interrupt.h"

namespace shardloop::python {
namespace {

void bind_profile(nb::module_& module) {
  nb::class_<Profile>(module, "Profile")
      .def("__init__",
           [](Profile* self, const nb::bytes& trace) {
             new (self) Profile({.trace = std::string(view_of(trace))});
           })
      .def(
          "finish", [](Profile& profile) { return profile.finish().text(); },
          nb::call_guard<WithoutGil>());
}

const Area kProfileArea(bind_profile);

}  // namespace
}  // namespace shardloop::python
