// The FileSystem of the machine's own files.

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <cstdio>
#include <filesystem>
#include <future>
#include <system_error>
#include <utility>

#include "core/errors.h"
#include "shardloop/file_system.h"

namespace shardloop {
namespace {

// read(2) and write(2) do not take a full 64-bit length.
constexpr std::size_t kMaxSystemTransfer = std::size_t{1} << 30U;
constexpr std::size_t kWriteBufferBytes = std::size_t{64} << 10U;
constexpr std::size_t kWriteBackBytes = std::size_t{16} << 20U;

ErrorCode code_of_errno(int number) {
  switch (number) {
    case ENOENT: return ErrorCode::kNotFound;
    case EEXIST: return ErrorCode::kAlreadyExists;
    case EACCES:
    case EPERM:
    case EROFS: return ErrorCode::kPermissionDenied;
    case EINVAL:
    case ENAMETOOLONG:
    case ESPIPE: return ErrorCode::kInvalidArgument;
    case EDQUOT:
    case EFBIG:
    case EMFILE:
    case ENFILE:
    case ENOMEM:
    case ENOSPC: return ErrorCode::kResourceExhausted;
    case EXDEV: return ErrorCode::kUnimplemented;
    case EIO: return ErrorCode::kDataLoss;
    default: return ErrorCode::kFailedPrecondition;
  }
}

[[noreturn]] void fail_with_errno(int number, std::string_view path, std::string_view action) {
  fail(code_of_errno(number), "{}: cannot {}: {}", path, action,
       std::generic_category().message(number));
}

// The system would stop at a zero byte, and so reach another file.
const char* system_path(const std::string& path) {
  if (path.find('\0') != std::string::npos) invalid("{}: a zero byte follows", path.c_str());
  return path.c_str();
}

const char* system_folder(const std::string& folder) {
  return folder.empty() ? "." : system_path(folder);
}

class Descriptor {
 public:
  Descriptor(const char* path, int flags, std::string_view action) {
    constexpr mode_t kAnyoneMayWrite = 0666;  // Less the umask.
    do {
      number_ = open(path, flags | O_CLOEXEC, kAnyoneMayWrite);
    } while (number_ < 0 && errno == EINTR);
    if (number_ >= 0) return;
    const bool reading = (flags & O_CREAT) == 0;
    fail_with_errno(reading && errno == ENOTDIR ? ENOENT : errno, path, action);
  }
  ~Descriptor() { release(); }
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;

  int number() const { return number_; }
  /// Closes it. Returns the `errno` of a failure, or zero.
  int release() {
    return number_ < 0 || close(std::exchange(number_, -1)) == 0 || errno == EINTR ? 0 : errno;
  }
  /// Likewise. Pipes, and the folders of some file systems, have nothing to sync.
  int sync() const { return fsync(number_) == 0 || errno == EINVAL ? 0 : errno; }

 private:
  int number_ = -1;
};

class LocalReadableFile final : public ReadableFile {
 public:
  explicit LocalReadableFile(const std::string& path)
      : path_(path), descriptor_(system_path(path), O_RDONLY, "open the file") {
    struct stat info = {};
    if (fstat(descriptor_.number(), &info) != 0) fail_with_errno(errno, path, "open the file");
    if (S_ISDIR(info.st_mode)) fail_with_errno(EISDIR, path, "open the file");
    if (S_ISREG(info.st_mode)) size_ = info.st_size;
  }

  std::optional<std::uint64_t> size() const override { return size_; }

  std::size_t read(std::span<std::byte> into) override {
    for (;;) {
      const ssize_t count =
          ::read(descriptor_.number(), into.data(), std::min(into.size(), kMaxSystemTransfer));
      if (count >= 0) return count;
      if (errno != EINTR) fail_with_errno(errno, path_, "read the file");
    }
  }

  std::size_t read_at(std::uint64_t offset, std::span<std::byte> into) const override {
    std::size_t done = 0;
    while (done < into.size()) {
      const ssize_t count = pread(descriptor_.number(), into.data() + done,
                                  std::min(into.size() - done, kMaxSystemTransfer),
                                  static_cast<off_t>(offset + done));
      if (count == 0) break;
      if (count > 0) {
        done += count;
      } else if (errno != EINTR) {
        fail_with_errno(errno, path_, "read the file");
      }
    }
    return done;
  }

 private:
  std::string path_;
  Descriptor descriptor_;
  std::optional<std::uint64_t> size_;
};

int flags_of_mode(WriteMode mode) {
  if (mode == WriteMode::kAppend) return O_APPEND;
  return mode == WriteMode::kCreate ? O_EXCL : O_TRUNC;
}

// After one failure every call fails, so that the file never goes on beyond a gap.
class LocalWritableFile final : public WritableFile {
 public:
  LocalWritableFile(const std::string& path, WriteMode mode)
      : path_(path),
        descriptor_(system_path(path), O_WRONLY | O_CREAT | flags_of_mode(mode), "create the file"),
        syncs_early_(mode == WriteMode::kCreate) {}
  ~LocalWritableFile() override { drain(); }

  void write(std::string_view bytes) override {
    check();
    if (buffer_.size() + bytes.size() > kWriteBufferBytes) drain();
    if (bytes.size() >= kWriteBufferBytes) {
      send(bytes);
    } else {
      buffer_.append(bytes);
    }
    check();
  }

  void flush() override {
    drain();
    check();
  }

  void sync() override {
    flush();
    await_background();
    check();
    failure_ = descriptor_.sync();
    check();
  }

  void close() override {
    if (descriptor_.number() < 0) return;
    drain();
    await_background();
    const int closing = descriptor_.release();
    if (failure_ == 0) failure_ = closing;
    if (failure_ != 0) check();
  }

 private:
  void check() const {
    if (failure_ != 0) fail_with_errno(failure_, path_, "write the file");
    if (descriptor_.number() < 0) {
      fail(ErrorCode::kFailedPrecondition, "{}: the file has been closed", path_);
    }
  }

  void drain() {
    send(buffer_);
    buffer_.clear();
  }

  void send(std::string_view bytes) {
    while (failure_ == 0 && !bytes.empty()) {
      const ssize_t count =
          ::write(descriptor_.number(), bytes.data(), std::min(bytes.size(), kMaxSystemTransfer));
      if (count >= 0) {
        bytes.remove_prefix(count);
        unstarted_ += count;
      } else if (errno != EINTR) {
        failure_ = errno;
      }
    }
    if (syncs_early_ && unstarted_ >= kWriteBackBytes) sync_in_background();
  }

  // Leaves little for `sync`. Merely starting the write-back would not empty the disk's own cache.
  void sync_in_background() {
    using std::chrono::seconds;
    if (syncing_.valid() && syncing_.wait_for(seconds(0)) != std::future_status::ready) return;
    await_background();
    syncing_ = std::async(std::launch::async, [this] { return descriptor_.sync(); });
    unstarted_ = 0;
  }

  // The system reports a failure only once.
  void await_background() {
    const int failure = syncing_.valid() ? syncing_.get() : 0;
    if (failure_ == 0) failure_ = failure;
  }

  std::string path_;
  Descriptor descriptor_;
  std::string buffer_;
  /// A file that must be new is one that is about to be synced and published.
  bool syncs_early_;
  std::size_t unstarted_ = 0;
  std::future<int> syncing_;
  int failure_ = 0;
};

class LocalFileSystem final : public FileSystem {
 public:
  std::unique_ptr<ReadableFile> open(const std::string& path) override {
    return std::make_unique<LocalReadableFile>(path);
  }

  std::unique_ptr<WritableFile> create(const std::string& path, WriteMode mode) override {
    return std::make_unique<LocalWritableFile>(path, mode);
  }

  std::optional<FileInfo> stat(const std::string& path) override {
    struct stat info = {};
    if (::stat(system_folder(path), &info) != 0) {
      if (errno == ENOENT || errno == ENOTDIR) return std::nullopt;
      fail_with_errno(errno, path, "open the path");
    }
    constexpr std::int64_t kBillion = 1'000'000'000;
    return FileInfo{static_cast<std::uint64_t>(info.st_size),
                    info.st_mtim.tv_sec * kBillion + info.st_mtim.tv_nsec, S_ISDIR(info.st_mode)};
  }

  std::vector<std::string> list(const std::string& folder) override {
    std::vector<std::string> names;
    std::error_code error;
    for (std::filesystem::directory_iterator entry(system_folder(folder), error), end;
         !error && entry != end; entry.increment(error)) {
      names.push_back(entry->path().filename().native());
    }
    if (error) fail_with_errno(error.value(), folder, "list the folder");
    std::ranges::sort(names);
    return names;
  }

  void make_folders(const std::string& folder) override {
    std::error_code error;
    std::filesystem::create_directories(system_folder(folder), error);
    if (error) fail_with_errno(error.value(), folder, "make the folder");
  }

  void remove(const std::string& path) override {
    if (std::remove(system_path(path)) != 0) fail_with_errno(errno, path, "remove it");
  }

  void remove_tree(const std::string& folder) override {
    // With a slash at its end, the name of a link would lead into what it points to.
    const std::string name = folder.substr(0, folder.find_last_not_of('/') + 1);
    std::error_code error;
    const bool found = std::filesystem::remove_all(system_path(name), error) > 0;
    if (error || !found) fail_with_errno(error ? error.value() : ENOENT, folder, "remove it");
  }

  void rename(const std::string& from, const std::string& to) override {
    if (std::rename(system_path(from), system_path(to)) == 0) return;
    const int number = errno;
    fail_with_errno(number, from, "rename it to " + to);
  }

  void sync_folder(const std::string& folder) override {
    const Descriptor descriptor(system_folder(folder), O_RDONLY | O_DIRECTORY, "open the folder");
    if (const int failure = descriptor.sync()) fail_with_errno(failure, folder, "sync the folder");
  }
};

}  // namespace

std::shared_ptr<FileSystem> local_file_system() {
  // Never destroyed, since files may be written while the process ends.
  static const auto* const system =
      new std::shared_ptr<FileSystem>(std::make_shared<LocalFileSystem>());
  return *system;
}

}  // namespace shardloop
