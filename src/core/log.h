#pragma once

#include <string_view>

#include "core/errors.h"
#include "shardloop/logging.h"

namespace shardloop {

// Python's sink takes the GIL, so hold no lock that a thread with the GIL may wait for.

void write_log(LogLevel level, std::string_view message);

template <class... Args>
void log_info(fmt::format_string<const Args&...> text, const Args&... args) {
  write_log(LogLevel::kInfo, fmt::vformat(text, fmt::make_format_args(args...)));
}

template <class... Args>
void log_warning(fmt::format_string<const Args&...> text, const Args&... args) {
  write_log(LogLevel::kWarning, fmt::vformat(text, fmt::make_format_args(args...)));
}

}  // namespace shardloop
