// Sends the library's messages to Python's logger named "tensorflow".

#include "shardloop/logging.h"

#include "bindings.h"

namespace shardloop::python {
namespace {

void log_through_python(LogLevel level, std::string_view message) {
  if (!nb::is_alive()) return;
  const nb::gil_scoped_acquire gil;
  nb::module_::import_("shardloop.tf.platform.logging")
      .attr("log_from_core")(static_cast<int>(level), nb::bytes(message.data(), message.size()));
}

void bind_logging(nb::module_& /*module*/) { set_log_sink(log_through_python); }

const Area kLoggingArea(bind_logging);

}  // namespace
}  // namespace shardloop::python
