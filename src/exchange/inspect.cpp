// Finds out what kind of thing a path is, and describes checkpoints and folders.

#include "exchange/inspect.h"

#include <cstdint>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "core/errors.h"
#include "exchange/model_folder.h"
#include "io/event_reader.h"
#include "io/paths.h"
#include "io/report.h"
#include "shardloop/checkpoint.h"
#include "shardloop/file_system.h"

namespace shardloop {
namespace {

void report_checkpoint(const std::string& prefix, const io::Report& report) {
  std::vector<io::Report::Row> rows;
  std::uint64_t elements = 0;
  for (const StoredTensor& stored : CheckpointReader(prefix).list()) {
    elements += stored.shape.elements();
    rows.push_back(
        {io::printable(stored.key), std::string(to_string(stored.dtype)), to_string(stored.shape)});
  }
  report.line(fmt::format("{}: a checkpoint with {} of {} in all", prefix,
                          io::counted(rows.size(), "tensor"), io::counted(elements, "element")));
  report.table({"key", "type", "shape"}, std::move(rows));
}

// The checkpoint that `path` names, or that it is a file of.
std::optional<std::string> checkpoint_behind(const std::string& path) {
  if (checkpoint_exists(path)) return path;
  const std::size_t dot = path.rfind('.');
  if (dot == std::string::npos) return std::nullopt;
  const std::string_view ending = std::string_view(path).substr(dot);
  const bool is_part = ending == ".index" || ending == ".meta" || ending.starts_with(".data-");
  if (is_part && checkpoint_exists(path.substr(0, dot))) return path.substr(0, dot);
  return std::nullopt;
}

void report_folder(const std::string& folder, const io::Report& report) {
  bool found = false;
  if (const std::optional<CheckpointState> state = read_checkpoint_state(folder)) {
    report.line(fmt::format("{}: lists {}, of which the latest follows", folder,
                            io::counted(state->all.size(), "checkpoint")));
    report_checkpoint(state->latest, report);
    found = true;
  } else {
    for (const std::string& name : files().list(folder)) {
      if (!name.ends_with(".index")) continue;
      const std::optional<std::string> prefix = checkpoint_behind(io::join_path(folder, name));
      if (prefix) report_checkpoint(*prefix, report);
      found = found || prefix;
    }
  }
  // An estimator exports to a folder of versions.
  for (const std::string& name : files().list(folder)) {
    if (!is_saved_model(io::join_path(folder, name))) continue;
    if (std::exchange(found, true)) report.line("");
    exchange::report_model(io::join_path(folder, name), report);
  }
  for (const std::string& path : io::event_files_in(folder)) {
    if (std::exchange(found, true)) report.line("");
    io::report_events(path, report);
  }
  if (!found) {
    fail(ErrorCode::kNotFound, "{}: this folder has no checkpoint and no event file; name a file",
         folder);
  }
}

}  // namespace

void inspect(const std::string& path, const std::function<void(const std::string&)>& print,
             const std::stop_token& stop) {
  const io::Report report(print, stop);
  if (is_saved_model(path)) {
    exchange::report_model(path, report);
  } else if (io::name_of(path).starts_with("saved_model.pb") && files().stat(path)) {
    exchange::report_model(io::folder_of(path).empty() ? "." : io::folder_of(path), report);
  } else if (is_folder(path)) {
    report_folder(path, report);
  } else if (const std::optional<std::string> prefix = checkpoint_behind(path)) {
    report_checkpoint(*prefix, report);
  } else if (!files().stat(path)) {
    fail(ErrorCode::kNotFound, "{}: there is no such file, folder or checkpoint", path);
  } else if (io::name_of(path) == kCheckpointStateFile) {
    report_folder(io::folder_of(path).empty() ? "." : io::folder_of(path), report);
  } else {
    io::report_records(path, report);
  }
}

}  // namespace shardloop
