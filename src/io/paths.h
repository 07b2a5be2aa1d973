#pragma once

#include <string>
#include <string_view>

#include "shardloop/error.h"

namespace shardloop::io {

// Paths are plain strings, because std::filesystem would fold the two slashes of a URL.

/// The "gs://bucket" of "gs://bucket/a/b", or nothing if `path` is not a URL.
std::string_view url_root(std::string_view path);

/// `name` within `folder`. An empty folder, or a name that is absolute or a URL, gives `name`.
std::string join_path(std::string_view folder, std::string_view name);

/// All before the last name: "a" of "a/b", "/" of "/b", and "" of "b". A FileSystem lists, makes
/// and syncs "" as the working folder.
std::string folder_of(std::string_view path);

/// All after the last slash.
std::string name_of(std::string_view path);

/// Whether `path` is a URL or begins with a slash.
bool is_absolute_path(std::string_view path);

/// A name beside `path` that no other thread or process will choose: `path` + ".tmp" + 16 digits.
std::string temporary_name(std::string_view path);

/// Throws `error` again, with `path` in front of its message unless it is there already.
[[noreturn]] void throw_at_path(const Error& error, std::string_view path);

}  // namespace shardloop::io
