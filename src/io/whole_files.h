#pragma once

#include <string>

namespace shardloop::io {

/// Removes a file if it can. For tidying up, where a failure would hide a better error.
void discard_file(const std::string& path) noexcept;

}  // namespace shardloop::io
