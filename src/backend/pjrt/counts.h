#pragma once

#include <cstdint>
#include <string_view>

namespace shardloop {

/// What this process has had a plugin do.
struct BackendCounts {
  std::int64_t compilations = 0;
  std::int64_t executions = 0;
  std::int64_t uploaded_bytes = 0;
  std::int64_t downloaded_bytes = 0;
  /// Updates that could not reuse a variable's memory, because its old value was still needed.
  std::int64_t copied_variables = 0;
};

/// Zeros for the native back end. Throws as `backend_devices` does.
BackendCounts backend_counts(std::string_view backend = {});

}  // namespace shardloop
