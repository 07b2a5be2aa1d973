// Sends the library's messages to Python's logger named "tensorflow".

#include "shardloop/logging.h"

#include "bytes.h"
#include "other_threads.h"

namespace shardloop::python {
namespace {

void log_through_python(LogLevel level, std::string_view message) {
  if (!nb::is_alive()) return;
  const WithGil gil;
  const nb::object sink =
      nb::module_::import_("shardloop.tf.platform.logging").attr("log_from_core");
  call_python(sink, nb::make_tuple(static_cast<int>(level), to_bytes(message)));
}

void bind_logging(nb::module_& /*module*/) { set_log_sink(log_through_python); }

const Area kLoggingArea(bind_logging);

}  // namespace
}  // namespace shardloop::python
