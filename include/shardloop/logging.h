#pragma once

#include <cstdint>
#include <functional>
#include <string_view>

namespace shardloop {

/// Numbered as in Python's `logging`.
enum class LogLevel : std::uint8_t { kDebug = 10, kInfo = 20, kWarning = 30, kError = 40 };

/// Takes one message, without a newline at its end. Any thread may call it.
using LogSink = std::function<void(LogLevel level, std::string_view message)>;

/// Sends the process's messages to `sink`, and gives the one that it replaces. An empty one stands
/// for the default, which writes all from `kInfo` upwards to stderr.
LogSink set_log_sink(LogSink sink);

}  // namespace shardloop
