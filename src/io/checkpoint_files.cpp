#include "io/checkpoint_files.h"

#include <algorithm>
#include <chrono>
#include <filesystem>
#include <optional>
#include <system_error>

#include "core/errors.h"
#include "io/paths.h"
#include "io/whole_files.h"
#include "shardloop/checkpoint.h"
#include "shardloop/file_system.h"

namespace shardloop {
namespace io {
namespace {

// In `pattern`, # stands for a hexadecimal digit.
bool ends_like(std::string_view name, std::string_view pattern) {
  const auto agree = [](char wanted, char found) {
    if (wanted != '#') return wanted == found;
    return (found >= '0' && found <= '9') || (found >= 'a' && found <= 'f');
  };
  return name.size() >= pattern.size() &&
         std::ranges::equal(pattern, name.substr(name.size() - pattern.size()), agree);
}

// The name of an index or data file, taken apart.
struct CheckpointFileName {
  std::string_view prefix;
  bool is_index = false;
  bool is_next = false;
};

std::optional<CheckpointFileName> parse_checkpoint_file(std::string_view name) {
  const auto strip = [&](std::string_view pattern) {
    const bool found = ends_like(name, pattern);
    if (found) name.remove_suffix(pattern.size());
    return found;
  };
  const bool is_next = strip(kNextEnding);
  const bool is_index = strip(".index");
  if (!is_index && !strip(".data-#####-of-#####")) return std::nullopt;
  return CheckpointFileName{name, is_index, is_next};
}

bool is_temporary_of_a_save(std::string_view name) {
  constexpr std::string_view kEnding = ".tmp################";
  if (!ends_like(name, kEnding)) return false;
  name.remove_suffix(kEnding.size());
  return parse_checkpoint_file(name) || name.ends_with(".meta") || name == kCheckpointStateFile;
}

std::vector<std::string> names_in_folder(const std::string& folder) {
  return is_folder(folder) ? files().list(folder) : std::vector<std::string>();
}

// The paths of the checkpoint's data files: those with their usual names, or those that are next.
std::vector<std::string> data_files_of(const std::string& prefix, bool next) {
  const std::string own = name_of(prefix);
  std::vector<std::string> paths;
  for (const std::string& name : names_in_folder(folder_of(prefix))) {
    const auto parsed = parse_checkpoint_file(name);
    if (parsed && parsed->prefix == own && !parsed->is_index && parsed->is_next == next) {
      paths.push_back(prefix + name.substr(own.size()));
    }
  }
  return paths;
}

// Another process may be tidying up too.
void remove_if_present(const std::string& path) {
  try {
    files().remove(path);
  } catch (const NotFoundError&) {
    return;
  }
}

// Gives the files that are next their usual names.
void finish_replacing(const std::string& prefix) {
  const std::string folder = folder_of(prefix);
  for (const std::string& path : data_files_of(prefix, true)) {
    files().rename(path, path.substr(0, path.rfind('.')));
  }
  files().sync_folder(folder);
  files().rename(index_path(prefix) + kNextEnding, index_path(prefix));
  files().sync_folder(folder);
}

std::string checkpoints_in(const std::string& folder) {
  constexpr int kShown = 8;
  std::string text;
  int count = 0;
  for (const std::string& name : names_in_folder(folder)) {
    if (!name.ends_with(".index") || ++count > kShown) continue;
    text += (count == 1 ? "; these are there: " : ", ") +
            join_path(folder, name.substr(0, name.rfind('.')));
  }
  return count > kShown ? text + ", ..." : text;
}

}  // namespace

std::string index_path(std::string_view prefix) { return fmt::format("{}.index", prefix); }

std::string data_path(std::string_view prefix, int shard, int shards) {
  return fmt::format("{}.data-{:05}-of-{:05}", prefix, shard, shards);
}

void publish_checkpoint(const std::string& prefix, const std::vector<std::string>& data,
                        const std::string& index) {
  const std::string folder = folder_of(prefix);
  if (files().stat(index_path(prefix) + kNextEnding)) finish_replacing(prefix);
  const bool replaces = checkpoint_exists(prefix);
  const std::string ending = replaces ? kNextEnding : "";
  std::vector<std::string> paths;
  try {
    for (const std::string& temporary : data) {
      paths.push_back(
          data_path(prefix, static_cast<int>(paths.size()), static_cast<int>(data.size())));
      files().rename(temporary, paths.back() + ending);
    }
    files().sync_folder(folder);
  } catch (const Error&) {
    for (const std::string& path : paths) discard_file(path + ending);
    throw;
  }
  files().rename(index, index_path(prefix) + ending);
  files().sync_folder(folder);
  if (!replaces) return;
  finish_replacing(prefix);
  // The old one may have had another number of files.
  for (const std::string& path : data_files_of(prefix, false)) {
    if (!std::ranges::binary_search(paths, path)) discard_file(path);
  }
}

void remove_abandoned_files(const std::string& folder) {
  const std::chrono::nanoseconds limit =
      (std::chrono::system_clock::now() - std::chrono::hours(1)).time_since_epoch();
  for (const std::string& name : names_in_folder(folder)) {
    if (!is_temporary_of_a_save(name)) continue;
    const std::string path = join_path(folder, name);
    const std::optional<FileInfo> info = files().stat(path);
    if (info && info->modified_ns < limit.count()) discard_file(path);
  }
}

void fail_without_checkpoint(const std::string& prefix) {
  const auto parsed = parse_checkpoint_file(prefix);
  const std::string stem = prefix.substr(0, parsed ? parsed->prefix.size() : prefix.rfind('.'));
  if (parsed || prefix.ends_with(".meta") ||
      (prefix.ends_with(".data") && checkpoint_exists(stem))) {
    fail(ErrorCode::kNotFound, "{}: this names one file of a checkpoint; give its prefix, {}",
         prefix, stem);
  }
  const std::optional<FileInfo> info = files().stat(prefix);
  if (info && info->is_folder) {
    fail(ErrorCode::kNotFound, "{}: this is a folder, and not a checkpoint's prefix{}", prefix,
         checkpoints_in(prefix));
  }
  if (info && name_of(prefix) != kCheckpointStateFile) {
    fail(ErrorCode::kUnimplemented,
         "{}: this is one file, with no index beside it. If it is a checkpoint in the format from "
         "before TensorFlow 0.12, save it again with TensorFlow",
         prefix);
  }
  fail(ErrorCode::kNotFound, "{}: there is no such checkpoint{}", prefix,
       checkpoints_in(folder_of(prefix)));
}

std::string canonical_path(const std::string& path) {
  namespace fs = std::filesystem;
  const std::string root(url_root(path));
  fs::path rest = path.substr(root.size());
  if (root.empty()) {
    std::error_code error;
    const fs::path resolved = fs::weakly_canonical(fs::absolute(rest / ".", error), error);
    if (!error) rest = resolved;
  }
  const std::string normal = rest.lexically_normal().native();
  return root + normal.substr(0, normal.find_last_not_of('/') + 1);
}

}  // namespace io

bool checkpoint_exists(const std::string& prefix) {
  return io::checkpoint_time(prefix).has_value();
}

std::optional<double> io::checkpoint_time(const std::string& prefix) {
  // With an ending, the name of a bucket would be that of another.
  if (!prefix.empty() && io::url_root(prefix) == prefix) return std::nullopt;
  const std::optional<FileInfo> info = files().stat(io::index_path(prefix));
  if (!info) return std::nullopt;
  return std::chrono::duration<double>(std::chrono::nanoseconds(info->modified_ns)).count();
}

void remove_checkpoint(const std::string& prefix, const std::string& meta_suffix) {
  // The index goes first, so that what is left is never taken for a checkpoint.
  io::remove_if_present(io::index_path(prefix));
  io::remove_if_present(io::index_path(prefix) + io::kNextEnding);
  for (const bool next : {false, true}) {
    std::ranges::for_each(io::data_files_of(prefix, next), io::remove_if_present);
  }
  io::remove_if_present(prefix + "." + meta_suffix);
}

}  // namespace shardloop
