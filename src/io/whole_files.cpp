// What is done to whole files, on any file system.

#include "io/whole_files.h"

#include <fnmatch.h>

#include <algorithm>
#include <array>
#include <utility>

#include "core/errors.h"
#include "core/function_ref.h"
#include "io/coding.h"
#include "io/paths.h"
#include "shardloop/file_system.h"

namespace shardloop {
namespace {

constexpr std::size_t kWholeFileChunk = std::size_t{256} << 10U;
constexpr std::string_view kWildcards = "*?[\\";

void for_each_chunk(ReadableFile& file, FunctionRef<void(std::string_view)> use) {
  std::string chunk(kWholeFileChunk, '\0');
  while (const std::size_t count = file.read(io::writable_bytes(chunk))) {
    use(io::as_text(chunk.data(), count));
  }
}

void publish_file(const std::string& path, FunctionRef<void(WritableFile&)> fill) {
  const std::string temporary = io::temporary_name(path);
  try {
    const std::unique_ptr<WritableFile> file = files().create(temporary, WriteMode::kCreate);
    fill(*file);
    file->close();
    files().rename(temporary, path);
  } catch (const Error& error) {
    io::discard_file(temporary);
    io::throw_at_path(error, path);
  }
}

// The paths in `folder` whose names match `pattern`. As in a shell, one that we may not read is
// empty.
void add_matches(const std::string& folder, const std::string& pattern,
                 std::vector<std::string>& found) {
  try {
    if (pattern.find_first_of(kWildcards) == std::string::npos) {
      std::string path = io::join_path(folder, pattern);
      if (files().stat(path)) found.push_back(std::move(path));
    } else if (is_folder(folder)) {
      for (const std::string& name : files().list(folder)) {
        if (fnmatch(pattern.c_str(), name.c_str(), 0) == 0) {
          found.push_back(io::join_path(folder, name));
        }
      }
    }
  } catch (const PermissionDeniedError&) {  // NOLINT(bugprone-empty-catch)
  }
}

}  // namespace

void io::discard_file(const std::string& path) noexcept {
  try {
    files().remove(path);
  } catch (const std::exception&) {
    return;
  }
}

bool is_folder(const std::string& path) {
  const std::optional<FileInfo> info = files().stat(path);
  return info && info->is_folder;
}

std::string read_file(const std::string& path) {
  const std::unique_ptr<ReadableFile> file = files().open(path);
  std::string contents(file->size().value_or(0), '\0');
  std::size_t done = 0;
  while (done < contents.size()) {
    const std::size_t count = file->read(io::writable_bytes(contents).subspan(done));
    if (count == 0) break;
    done += count;
  }
  contents.resize(done);
  // A pipe has no size, and a file may have grown.
  std::array<std::byte, 4096> more;
  while (const std::size_t count = file->read(more)) contents += io::as_text(more.data(), count);
  return contents;
}

void write_file(const std::string& path, std::string_view contents) {
  const std::unique_ptr<WritableFile> file = files().create(path, WriteMode::kReplace);
  file->write(contents);
  file->close();
}

void replace_file(const std::string& path, std::string_view contents) {
  publish_file(path, [&](WritableFile& file) {
    file.write(contents);
    file.sync();
  });
  files().sync_folder(io::folder_of(path));
}

void copy_file(const std::string& from, const std::string& to) {
  // By way of another name, so that a failure, or two names for one file, loses nothing.
  const std::unique_ptr<ReadableFile> source = files().open(from);
  publish_file(to, [&](WritableFile& file) {
    for_each_chunk(*source, [&](std::string_view chunk) { file.write(chunk); });
  });
}

std::vector<std::string> glob(const std::string& pattern) {
  const std::size_t wildcard = pattern.find_first_of(kWildcards, io::url_root(pattern).size());
  if (wildcard == std::string::npos) {
    if (pattern.empty() || !files().stat(pattern)) return {};
    return {pattern};
  }
  std::size_t begin = pattern.rfind('/', wildcard) + 1;
  std::vector<std::string> found = {pattern.substr(0, begin)};
  if (begin == 0) found = {"."};
  while (begin < pattern.size()) {
    const std::size_t end = std::min(pattern.find('/', begin), pattern.size());
    if (end > begin) {
      for (const std::string& folder : std::exchange(found, {})) {
        add_matches(folder, pattern.substr(begin, end - begin), found);
      }
    }
    begin = end + 1;
  }
  if (pattern.ends_with('/'))
    std::erase_if(found, [](const auto& path) { return !is_folder(path); });
  std::ranges::sort(found);
  return found;
}

}  // namespace shardloop
