#pragma once

// The back ends that `SessionOptions::backend` chooses among.
//
// A back end is "cpu" (the native one), "cuda", "tpu", "xla-cpu" or the path of a PJRT plugin. A
// plugin's options may follow, as in "cuda:memory_fraction=0.9,fast_products=true". An empty name
// stands for SHARDLOOP_BACKEND, or else "cpu". All of this is thread-safe.

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace shardloop {

struct BackendDevice {
  std::string platform;
  std::string kind;
  std::int64_t memory_bytes = 0;  ///< What programs may use; 0 if the plugin does not say.
  std::string pjrt_version;       ///< Empty for the native back end.
};

/// "cpu", and the named plugins that installed Python packages hold. It loads none of them.
std::vector<std::string> installed_backends();

/// Starts the plugin, once for the process. Throws InvalidArgumentError for an unknown name,
/// NotFoundError for a missing plugin, FailedPreconditionError for one that is too old, and the
/// plugin's own error if it has no device.
std::vector<BackendDevice> backend_devices(std::string_view backend = {});

}  // namespace shardloop
