#include "core/log.h"

#include <cstdio>
#include <mutex>
#include <string>
#include <utility>

#include "core/terminal.h"

namespace shardloop {
namespace {

struct LogState {
  std::mutex mutex;
  LogSink sink;
};

// Never destroyed, since threads may log while the process exits.
LogState& log_state() {
  static auto* const state = new LogState;
  return *state;
}

}  // namespace

LogSink set_log_sink(LogSink sink) {
  const std::scoped_lock lock(log_state().mutex);
  return std::exchange(log_state().sink, std::move(sink));
}

void write_log(LogLevel level, std::string_view message) {
  std::unique_lock lock(log_state().mutex);
  const LogSink sink = log_state().sink;
  lock.unlock();
  if (sink) return sink(level, message);
  if (level < LogLevel::kInfo) return;
  const std::string_view problem = level == LogLevel::kWarning ? "warning: " : "error: ";
  const std::string line = fmt::format("{}{}{}\n", stderr_is_terminal() ? kEraseLine : "",
                                       level == LogLevel::kInfo ? "" : problem, message);
  std::fwrite(line.data(), 1, line.size(), stderr);
}

}  // namespace shardloop
