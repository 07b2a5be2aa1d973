#pragma once

// Making a session ready by the steps of a Scaffold.

#include <optional>
#include <stop_token>
#include <string>

#include "shardloop/monitored_session.h"

namespace shardloop::train {

/// Where the chief looks for a checkpoint. At most one of the two may be given.
struct RestoreOptions {
  /// Its latest, if it has one. The saver then carries on with the folder's other checkpoints.
  std::string folder;
  std::string prefix;
  std::stop_token stop;
};

/// Takes all the scaffold's steps, as the chief does, and gives the prefix that it restored, if
/// any. Throws FailedPreconditionError, with what is missing, if a check fails.
std::optional<std::string> prepare_as_chief(Session& session, const Scaffold& scaffold,
                                            const RestoreOptions& options = {});

/// Waits for the chief, and takes only the local steps.
void prepare_as_worker(Session& session, const Scaffold& scaffold, const WaitOptions& options = {});

// The two ends of `prepare_as_chief`, for recovering a session without initialising it.

/// Gives the prefix that it restored, if any.
std::optional<std::string> restore_for_chief(Session& session, Saver* saver,
                                             const RestoreOptions& options);

/// Takes the steps that follow the chief's own, and says why the session is not ready, if it is
/// not.
std::optional<std::string> prepare_locally(Session& session, const Scaffold& scaffold,
                                           const RunOptions& options);

}  // namespace shardloop::train
