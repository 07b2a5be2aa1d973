#include "io/byte_stream.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>
#define ZLIB_CONST
#include <zlib.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <system_error>
#include <utility>

#include "core/errors.h"

namespace shardloop::io {
namespace {

// Neither read(2) nor zlib takes a full 64-bit length.
constexpr std::size_t kMaxTransfer = std::size_t{1} << 30U;

class FileStream final : public ByteStream {
 public:
  explicit FileStream(const std::filesystem::path& path)
      : descriptor_(open(path.c_str(), O_RDONLY | O_CLOEXEC)) {
    if (descriptor_ < 0) fail_with_errno(errno, "cannot open the file");
    struct stat info = {};
    // The files of /proc report a size of zero, whatever they hold.
    if (fstat(descriptor_, &info) == 0 && S_ISREG(info.st_mode) && info.st_size > 0) {
      size_ = info.st_size;
    }
  }
  ~FileStream() override { close(descriptor_); }

  std::uint64_t size_limit() const override { return size_; }
  bool cut_short() const override { return false; }

 private:
  std::size_t produce(std::span<std::byte> into) override {
    for (;;) {
      const ssize_t count = ::read(descriptor_, into.data(), std::min(into.size(), kMaxTransfer));
      if (count >= 0) return count;
      if (errno == EISDIR) invalid("this is a directory, not a file");
      if (errno != EINTR) fail_with_errno(errno, "cannot read the file");
    }
  }

  int descriptor_;
  std::uint64_t size_ = kNoLimit;
};

// Built on inflate, since gzread ignores whatever follows the compressed data.
class GzipStream final : public ByteStream {
 public:
  explicit GzipStream(std::unique_ptr<ByteStream> compressed) : compressed_(std::move(compressed)) {
    constexpr int kGzipWrapper = 16;
    check(inflateInit2(&zlib_, MAX_WBITS + kGzipWrapper));
  }
  ~GzipStream() override { inflateEnd(&zlib_); }

  std::uint64_t size_limit() const override {
    constexpr std::uint64_t kBestRatio = 1032;  // Deflate spends at least two bits on 258 bytes.
    const std::uint64_t stored = compressed_->size_limit();
    return stored > kNoLimit / kBestRatio ? kNoLimit : stored * kBestRatio;
  }
  bool cut_short() const override { return cut_short_ || compressed_->cut_short(); }

 private:
  std::size_t produce(std::span<std::byte> into) override {
    const std::size_t room = std::min(into.size(), kMaxTransfer);
    zlib_.next_out = reinterpret_cast<Bytef*>(into.data());
    zlib_.avail_out = static_cast<uInt>(room);
    while (zlib_.avail_out == room && !cut_short_ && (in_member_ || start_member())) {
      const std::string_view input = compressed_->peek(1);
      zlib_.next_in = reinterpret_cast<const Bytef*>(input.data());
      zlib_.avail_in = static_cast<uInt>(input.size());
      const int status = inflate(&zlib_, Z_NO_FLUSH);
      compressed_->consume(input.size() - zlib_.avail_in);
      check(status);
      in_member_ = status != Z_STREAM_END;
      cut_short_ = status == Z_BUF_ERROR;  // There was room, so it lacked input.
    }
    return room - zlib_.avail_out;
  }

  bool start_member() {
    if (compressed_->peek(1).empty()) return false;
    if (!starts_with_gzip(*compressed_)) {
      fail(ErrorCode::kDataLoss, "extra bytes follow the end of the gzip data");
    }
    check(inflateReset(&zlib_));
    return true;
  }

  void check(int status) const {
    if (status == Z_OK || status == Z_STREAM_END || status == Z_BUF_ERROR) return;
    if (status == Z_MEM_ERROR) fail(ErrorCode::kResourceExhausted, "out of memory for gzip");
    const std::string_view cause = zlib_.msg != nullptr ? zlib_.msg : zError(status);
    fail(ErrorCode::kDataLoss, "the gzip data is corrupt: {}",
         cause == "incorrect data check" ? "its checksum does not match" : cause);
  }

  std::unique_ptr<ByteStream> compressed_;
  z_stream zlib_ = {};
  bool in_member_ = true;
  bool cut_short_ = false;
};

ErrorCode code_of_errno(int number) {
  switch (number) {
    case ENOENT:
    case ENOTDIR: return ErrorCode::kNotFound;
    case EACCES:
    case EPERM: return ErrorCode::kPermissionDenied;
    case ENAMETOOLONG: return ErrorCode::kInvalidArgument;
    case EMFILE:
    case ENFILE:
    case ENOMEM: return ErrorCode::kResourceExhausted;
    case EIO: return ErrorCode::kDataLoss;
    default: return ErrorCode::kFailedPrecondition;
  }
}

}  // namespace

std::string_view ByteStream::peek(std::size_t count) {
  ensure(count <= kLookahead, "a peek fits the lookahead");
  while (end_ - begin_ < count) {
    std::memmove(ahead_.data(), ahead_.data() + begin_, end_ - begin_);
    end_ -= std::exchange(begin_, 0);
    const std::size_t added = produce(std::as_writable_bytes(std::span(ahead_)).subspan(end_));
    if (added == 0) break;
    end_ += added;
  }
  return {ahead_.data() + begin_, end_ - begin_};
}

std::size_t ByteStream::read(std::span<std::byte> into) {
  std::size_t done = std::min(into.size(), end_ - begin_);
  if (done > 0) std::memcpy(into.data(), ahead_.data() + begin_, done);
  consume(done);
  while (done < into.size()) {
    const std::size_t added = produce(into.subspan(done));
    if (added == 0) break;
    done += added;
  }
  return done;
}

std::uint64_t ByteStream::skip(std::uint64_t count) {
  std::uint64_t done = 0;
  while (done < count) {
    const std::size_t step = std::min<std::uint64_t>(peek(1).size(), count - done);
    if (step == 0) break;
    consume(step);
    done += step;
  }
  return done;
}

std::unique_ptr<ByteStream> open_file(const std::filesystem::path& path) {
  return std::make_unique<FileStream>(path);
}

bool starts_with_gzip(ByteStream& stream) { return stream.peek(2).starts_with("\x1f\x8b"); }

std::unique_ptr<ByteStream> gunzip(std::unique_ptr<ByteStream> compressed) {
  return std::make_unique<GzipStream>(std::move(compressed));
}

void fail_with_errno(int number, std::string_view action) {
  fail(code_of_errno(number), "{}: {}", action, std::generic_category().message(number));
}

}  // namespace shardloop::io
