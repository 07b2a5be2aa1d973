#pragma once

// A fuzz target tries one parser on any bytes. `replay_test` gives each its seeds and the inputs
// that once failed, and scripts/fuzz searches for more.

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "core/errors.h"
#include "core/function_ref.h"

namespace shardloop::fuzz {

using Inputs = std::vector<std::string>;

struct Target {
  /// Gives whether the parser took the input. Any exception is a fault.
  bool (*attempt)(std::string_view input);
  /// Inputs that it takes.
  Inputs (*seeds)();
};

std::map<std::string, Target>& targets();

/// Adds to `targets` as the program starts.
struct Registration {
  Registration(const char* name, Target target) noexcept { targets().emplace(name, target); }
};

/// A folder for this process's files, which is removed when it ends.
const std::string& scratch_folder();

/// False if `action` throws an Error, unless that is an InternalError, which goes on.
bool succeeds(FunctionRef<void()> action);

/// The same, but the only refusal allowed is `Refusal`, and its message begins with `start`.
template <class Refusal>
bool succeeds_or(FunctionRef<void()> action, std::string_view start = {}) {
  try {
    action();
    return true;
  } catch (const Refusal& error) {
    const std::string_view message = error.what();
    ensure(message.size() > start.size() && message.starts_with(start), "a refusal says where");
    return false;
  }
}

}  // namespace shardloop::fuzz
