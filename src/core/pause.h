#pragma once

#include <chrono>
#include <condition_variable>
#include <mutex>
#include <stop_token>
#include <string_view>

#include "core/errors.h"

namespace shardloop {

/// Throws CancelledError, saying that `activity` was stopped, if `stop` asks for that.
inline void check_stop(const std::stop_token& stop, std::string_view activity) {
  if (stop.stop_requested()) fail(ErrorCode::kCancelled, "{} was stopped", activity);
}

/// Sleeps, but throws as `check_stop` does as soon as it is stopped.
inline void pause_for(std::chrono::milliseconds time, const std::stop_token& stop,
                      std::string_view activity) {
  std::mutex unshared;
  std::unique_lock lock(unshared);
  std::condition_variable_any().wait_for(lock, stop, time, [] { return false; });
  check_stop(stop, activity);
}

}  // namespace shardloop
