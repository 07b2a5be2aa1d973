#pragma once

// The two ends of `prepare_as_chief`, for recovering a session without initialising it.

#include <optional>
#include <string>

#include "shardloop/monitored_session.h"

namespace shardloop::train {

/// Gives the prefix that it restored, if any.
std::optional<std::string> restore_for_chief(Session& session, Saver* saver,
                                             const RestoreOptions& options);

/// Takes the steps that follow the chief's own, and says why the session is not ready, if it is
/// not.
std::optional<std::string> prepare_locally(Session& session, const Scaffold& scaffold,
                                           const RunOptions& options);

}  // namespace shardloop::train
