#pragma once

// The names of a checkpoint's files, and how new ones take the place of old.
//
// An index and its data cannot be replaced in one step. So those that replace a checkpoint first
// take names that end in ".next", the index last; from then on they are the checkpoint, and readers
// prefer them. They are then given their usual names, the index last again.

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace shardloop::io {

inline constexpr const char* kNextEnding = ".next";

std::string index_path(std::string_view prefix);
std::string data_path(std::string_view prefix, int shard, int shards);

/// When it was written, in seconds since 1970. Nothing if it does not exist.
std::optional<double> checkpoint_time(const std::string& prefix);

/// Makes these files, which are synced and lie beside `prefix`, the checkpoint.
void publish_checkpoint(const std::string& prefix, const std::vector<std::string>& data,
                        const std::string& index);

/// Removes what killed writers have left in `folder`, once it has lain untouched for an hour.
void remove_abandoned_files(const std::string& folder);

/// Throws NotFoundError with the likely cause, or UnimplementedError for the old format.
[[noreturn]] void fail_without_checkpoint(const std::string& prefix);

/// One spelling for all the ways to write a path, which need not exist.
std::string canonical_path(const std::string& path);

}  // namespace shardloop::io
