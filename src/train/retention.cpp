#include "train/retention.h"

#include <algorithm>
#include <chrono>
#include <cmath>

#include "core/log.h"
#include "io/checkpoint_files.h"
#include "io/paths.h"

namespace shardloop::train {

double seconds_since_1970() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

void Retention::record(const std::string& prefix, const std::string& state_file,
                       const std::string& meta_suffix) {
  Retention next = *this;
  // Listed under a second spelling, the newest would in time be deleted as an old one.
  const std::string own = io::canonical_path(io::index_path(prefix));
  std::erase_if(next.kept, [&](const KeptCheckpoint& old) {
    return io::name_of(old.prefix) == io::name_of(prefix) &&
           io::canonical_path(io::index_path(old.prefix)) == own;
  });
  if (is_manager || max_to_keep > 0) next.kept.push_back({prefix, seconds_since_1970()});

  const double period = std::chrono::seconds(std::chrono::hours(1)).count() * keep_every_hours;
  std::vector<std::string> doomed;
  while (max_to_keep > 0 && std::ssize(next.kept) > max_to_keep) {
    const KeptCheckpoint oldest = next.kept.front();
    next.kept.erase(next.kept.begin());
    if (oldest.time - period < next.last_preserved) {
      doomed.push_back(oldest.prefix);
    } else {
      next.last_preserved = is_manager ? oldest.time : next.last_preserved + period;
    }
    if (!is_manager) break;
  }

  CheckpointState state{.latest = prefix, .last_preserved = is_manager ? next.last_preserved : 0};
  for (const KeptCheckpoint& checkpoint : next.kept) {
    state.all.push_back(checkpoint.prefix);
    if (is_manager) state.times.push_back(checkpoint.time);
  }
  write_checkpoint_state(io::folder_of(prefix), state, state_file, relative_paths);
  *this = std::move(next);
  for (const std::string& old : doomed) {
    try {
      remove_checkpoint(old, meta_suffix);
    } catch (const Error& error) {
      log_warning("The old checkpoint {} could not be deleted: {}", old, error.what());
    }
  }
}

std::optional<std::string> Retention::resume(const std::string& folder) {
  const std::optional<CheckpointState> state = read_checkpoint_state(folder);
  if (!state) return std::nullopt;
  const double now = seconds_since_1970();
  last_preserved = std::min(state->last_preserved, now);
  const std::vector<std::string> own = own_checkpoints(*state, folder);
  kept.clear();
  for (std::size_t i = 0; i < state->times.size(); ++i) {
    const double time = std::min(state->times[i], now);
    if (time > last_preserved && std::ranges::count(own, state->all[i]) > 0) {
      kept.push_back({state->all[i], time});
    }
  }
  return state->latest;
}

std::vector<std::string> own_checkpoints(const CheckpointState& state, const std::string& folder) {
  std::vector<std::string> own = state.all;
  const std::string here = io::canonical_path(folder);
  std::erase_if(own, [&](const std::string& prefix) {
    return io::canonical_path(io::folder_of(prefix)) != here;
  });
  return own;
}

}  // namespace shardloop::train
