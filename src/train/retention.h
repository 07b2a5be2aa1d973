#pragma once

#include <string>
#include <vector>

#include "shardloop/saver.h"

namespace shardloop::train {

double seconds_since_1970();

/// Which checkpoints are listed in the state file, and which are deleted.
struct Retention {
  /// TensorFlow's two keepers differ in details. A saver deletes at most one checkpoint for each
  /// that it writes, and lists none without a limit. A manager also records times.
  bool is_manager = false;
  int max_to_keep = 0;
  double keep_every_hours = 0;
  bool relative_paths = false;

  /// When the period began in which no checkpoint has been spared yet.
  double last_preserved = seconds_since_1970();
  std::vector<KeptCheckpoint> kept;

  /// Makes `prefix` its folder's latest, and only then deletes those that are too old.
  void record(const std::string& prefix, const std::string& state_file,
              const std::string& meta_suffix);

  /// For a manager: carries on from the folder's state file, and gives its latest checkpoint.
  std::optional<std::string> resume(const std::string& folder);
};

/// Those of the checkpoints in `state` that lie in `folder`. No other is the folder's to delete.
std::vector<std::string> own_checkpoints(const CheckpointState& state, const std::string& folder);

}  // namespace shardloop::train
