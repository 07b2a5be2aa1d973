#include "io/byte_stream.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "core/errors.h"
#include "io/compression.h"
#include "shardloop/file_system.h"

namespace shardloop::io {
namespace {

class FileStream final : public ByteStream {
 public:
  explicit FileStream(const std::string& path) : file_(files().open(path)) {}

  std::uint64_t size_limit() const override {
    // The files of /proc report a size of zero, whatever they hold.
    const std::uint64_t size = file_->size().value_or(0);
    return size > 0 ? size : kNoLimit;
  }
  bool cut_short() const override { return false; }

 private:
  std::size_t produce(std::span<std::byte> into) override { return file_->read(into); }

  std::unique_ptr<ReadableFile> file_;
};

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

std::unique_ptr<ByteStream> open_stream(const std::string& path, Compression compression) {
  auto stored = std::make_unique<FileStream>(path);
  // An empty file holds no data, however it is read.
  if (compression == Compression::kNone || stored->peek(1).empty()) return stored;
  return inflating(std::move(stored), compression);
}

}  // namespace shardloop::io
