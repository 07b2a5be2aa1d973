// The `checkpoint` file: a CheckpointState message as text.

#include <filesystem>

#include "core/log.h"
#include "core/pause.h"
#include "io/checkpoint_files.h"
#include "io/messages.h"
#include "io/paths.h"
#include "proto/checkpoint.pb.h"
#include "shardloop/checkpoint.h"
#include "shardloop/file_system.h"

namespace shardloop {
namespace {

constexpr std::uint64_t kMaxStateFileBytes = std::uint64_t{64} << 20U;

bool lies_within(const std::string& path, const std::string& folder) {
  return io::canonical_path(path).starts_with(io::canonical_path(folder) + "/");
}

// The file may name anything, such as a bucket that is not mounted.
bool is_reachable_checkpoint(const std::string& prefix) {
  try {
    return checkpoint_exists(prefix);
  } catch (const Error&) {
    return false;
  }
}

// Where a checkpoint that the state file names is now.
std::string locate_checkpoint(const std::string& folder, const std::string& written) {
  std::string named = io::join_path(folder, written);
  // It may have been written on Windows.
  std::string here = io::join_path(folder, written.substr(written.find_last_of("/\\") + 1));
  if (here == named || !is_reachable_checkpoint(here)) return named;
  const bool own = !io::is_absolute_path(written) || lies_within(named, folder);
  return own && is_reachable_checkpoint(named) ? named : here;
}

// As in TensorFlow, a relative path beside an absolute folder is already relative to that.
std::string spell_for_state(const std::string& folder, const std::string& path, bool relative) {
  const bool as_given = path.starts_with('/') ? !relative : io::is_absolute_path(folder);
  if (io::url_root(path) != io::url_root(folder) || (as_given && io::url_root(path).empty())) {
    return path;
  }
  const std::filesystem::path inner = io::canonical_path(io::folder_of(path)) + "/";
  const std::string steps = inner.lexically_relative(io::canonical_path(folder) + "/").native();
  std::string spelled = io::join_path(steps == "." ? "" : steps, io::name_of(path));
  return spelled.empty() ? "./" : spelled;
}

}  // namespace

std::optional<CheckpointState> read_checkpoint_state(const std::string& folder,
                                                     const std::string& file) {
  const std::string path = io::join_path(folder, file);
  const std::optional<FileInfo> info = files().stat(path);
  if (!info || info->is_folder) return std::nullopt;
  const auto damaged = [&](std::string_view fault) {
    fail(ErrorCode::kDataLoss,
         "{}: this is not a list of checkpoints ({}); it needs a line such as "
         "model_checkpoint_path: \"model.ckpt-100\"",
         path, fault);
  };
  if (info->size > kMaxStateFileBytes) damaged("it is larger than 64 MiB");
  proto::CheckpointState message;
  if (const auto fault = io::merge_message_text(read_file(path), message)) damaged(*fault);
  if (message.model_checkpoint_path().empty()) damaged("it names none");

  CheckpointState state{.latest = locate_checkpoint(folder, message.model_checkpoint_path()),
                        .last_preserved = message.last_preserved_timestamp()};
  for (const std::string& written : message.all_model_checkpoint_paths()) {
    state.all.push_back(locate_checkpoint(folder, written));
  }
  const auto& times = message.all_model_checkpoint_timestamps();
  if (times.size() == std::ssize(state.all)) state.times.assign(times.begin(), times.end());
  return state;
}

void write_checkpoint_state(const std::string& folder, const CheckpointState& state,
                            const std::string& file, bool relative) {
  if (state.latest.empty()) invalid("a checkpoint state needs a latest checkpoint");
  proto::CheckpointState message;
  message.set_model_checkpoint_path(spell_for_state(folder, state.latest, relative));
  std::vector<std::string> all = state.all;
  if (all.empty() || all.back() != state.latest) all.push_back(state.latest);
  if (!state.times.empty() && state.times.size() != all.size()) {
    invalid("there are {} times for {} checkpoints", state.times.size(), all.size());
  }
  for (const std::string& prefix : all) {
    message.add_all_model_checkpoint_paths(spell_for_state(folder, prefix, relative));
  }
  for (const double time : state.times) message.add_all_model_checkpoint_timestamps(time);
  message.set_last_preserved_timestamp(state.last_preserved);
  replace_file(io::join_path(folder, file), io::message_text(message));
}

std::optional<std::string> latest_checkpoint(const std::string& folder, const std::string& file) {
  const std::optional<CheckpointState> state = read_checkpoint_state(folder, file);
  if (!state) return std::nullopt;
  if (checkpoint_exists(state->latest)) return state->latest;
  log_warning("{} names the checkpoint {}, which does not exist", io::join_path(folder, file),
              state->latest);
  return std::nullopt;
}

std::optional<std::string> wait_for_new_checkpoint(const std::string& folder,
                                                   const std::string& last,
                                                   const CheckpointWaitOptions& options) {
  using std::chrono::steady_clock;
  log_info("Waiting for new checkpoint at {}", folder);
  const steady_clock::time_point start = steady_clock::now();
  while (true) {
    if (auto latest = latest_checkpoint(folder); latest && latest != last) {
      log_info("Found new checkpoint at {}", *latest);
      return latest;
    }
    const auto waited = duration_cast<std::chrono::milliseconds>(steady_clock::now() - start);
    if (options.limit && waited + options.interval > *options.limit) return std::nullopt;
    pause_for(options.interval, options.stop, "the wait for a checkpoint");
  }
}

}  // namespace shardloop
