#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace shardloop {

struct FileInfo {
  std::uint64_t size = 0;
  std::int64_t modified_ns = 0;  ///< Since 1970.
  bool is_folder = false;
};

/// An open file. Any number of threads may `read_at`; `read` needs the file to itself.
class ReadableFile {
 public:
  virtual ~ReadableFile() = default;

  /// The size when it was opened, or nothing for a pipe.
  virtual std::optional<std::uint64_t> size() const = 0;
  /// Reads on from the last `read`. Returns how many bytes it got, which is zero only at the end.
  virtual std::size_t read(std::span<std::byte> into) = 0;
  /// Returns how many bytes it got, which is fewer than asked only at the end.
  virtual std::size_t read_at(std::uint64_t offset, std::span<std::byte> into) const = 0;
};

/// A file that one thread is writing. The destructor closes it too, but cannot report a failure.
class WritableFile {
 public:
  virtual ~WritableFile() = default;

  /// Small writes are buffered, so a later call may be the one that reports a full disk.
  virtual void write(std::string_view bytes) = 0;
  /// Makes what was written visible to readers.
  virtual void flush() = 0;
  /// Makes what was written survive a loss of power.
  virtual void sync() = 0;
  /// Flushes. Closing again does nothing.
  virtual void close() = 0;
};

enum class WriteMode : std::uint8_t {
  kReplace,
  kAppend,
  kCreate,  ///< Throws AlreadyExistsError if there is such a file.
};

/// Where files are kept. Every member may be called from any thread. Errors begin with the path:
/// NotFoundError, PermissionDeniedError, AlreadyExistsError, ResourceExhaustedError for a full
/// disk, and FailedPreconditionError for a folder where a file is needed, or the reverse.
class FileSystem {
 public:
  virtual ~FileSystem() = default;

  virtual std::unique_ptr<ReadableFile> open(const std::string& path) = 0;
  /// The folder must exist, except under a mounted URL: buckets have no folders to make.
  virtual std::unique_ptr<WritableFile> create(const std::string& path, WriteMode mode) = 0;
  /// Nothing if there is no such file or folder.
  virtual std::optional<FileInfo> stat(const std::string& path) = 0;
  /// The names in a folder, sorted.
  virtual std::vector<std::string> list(const std::string& folder) = 0;
  /// Makes the folder and its parents, unless they exist.
  virtual void make_folders(const std::string& folder) = 0;
  /// Removes a file, a link or an empty folder.
  virtual void remove(const std::string& path) = 0;
  /// Removes a folder and all that is in it. Links are removed, never followed.
  virtual void remove_tree(const std::string& folder) = 0;
  /// Replaces `to`, if there is one, in a single step.
  virtual void rename(const std::string& from, const std::string& to) = 0;
  /// Makes the folder's names, as renaming and creating left them, survive a loss of power.
  virtual void sync_folder(const std::string& folder) = 0;
};

/// The machine's own files, whatever is mounted.
std::shared_ptr<FileSystem> local_file_system();

/// What the whole library reads and writes through. It sends a path to the mount with the longest
/// matching prefix, and otherwise to the local files. A URL that no mount covers throws
/// UnimplementedError; `file://` needs none.
FileSystem& files();

/// Makes `prefix`, such as "gs://bucket" or "gs://bucket/data", stand for `folder` of `system`
/// throughout the process, replacing any earlier mount of it. A prefix matches whole names only, so
/// "gs://bucket2" is not covered, and `..` cannot lead out of it. It may also be a local path.
void mount(const std::string& prefix, const std::string& folder,
           std::shared_ptr<FileSystem> system = local_file_system());
void unmount(const std::string& prefix);

/// Whether `path` exists and is a folder.
bool is_folder(const std::string& path);

/// All of a file, byte for byte.
std::string read_file(const std::string& path);
void write_file(const std::string& path, std::string_view contents);
/// Writes a temporary file, syncs it and renames it, so `path` is at all times whole: old or new.
void replace_file(const std::string& path, std::string_view contents);
/// Replaces `to`, which is left as it was if the copy fails.
void copy_file(const std::string& from, const std::string& to);

/// The paths that match, sorted. Within one name, `*`, `?`, `[a-z]`, `[^a-z]` and `\` are as in a
/// shell, except that a leading dot is not special.
std::vector<std::string> glob(const std::string& pattern);

}  // namespace shardloop
