#pragma once

// Settings that come from the process's environment. docs/promises.md lists them.

#include <charconv>
#include <chrono>
#include <cmath>
#include <cstdlib>
#include <string_view>

#include "core/errors.h"

namespace shardloop {

/// Empty if it is not set. The view lasts until the variable is changed.
inline std::string_view environment_variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

/// A time-out that is given in seconds, or `usual` if it is not. Throws InvalidArgumentError.
inline std::chrono::milliseconds environment_timeout(const char* name, double least_seconds,
                                                     std::chrono::milliseconds usual) {
  constexpr double kMostSeconds = 1e7;
  const std::string_view text = environment_variable(name);
  if (text.empty()) return usual;
  double seconds = 0;
  const char* const end = std::from_chars(text.data(), text.data() + text.size(), seconds).ptr;
  const bool in_range = seconds >= least_seconds && seconds <= kMostSeconds;
  if (end != text.data() + text.size() || !in_range) {
    invalid("{} must be from {} to {:.0f} seconds, not '{}'", name, least_seconds, kMostSeconds,
            text);
  }
  return std::chrono::milliseconds(std::llround(seconds * 1000));
}

}  // namespace shardloop
