#pragma once

#include <unistd.h>

#include <cstdlib>
#include <string_view>

namespace shardloop {

/// Blanks the cursor's line, where a progress bar may be, and returns to its start.
inline constexpr std::string_view kEraseLine = "\r\033[K";

/// Whether stderr is a terminal that can redraw a line.
inline bool stderr_is_terminal() {
  const char* kind = std::getenv("TERM");
  return isatty(STDERR_FILENO) == 1 && (kind == nullptr || std::string_view(kind) != "dumb");
}

}  // namespace shardloop
