#include "io/compression.h"

#define ZLIB_CONST
#include <zlib.h>

#include <algorithm>
#include <array>
#include <utility>

#include "core/errors.h"
#include "io/coding.h"

namespace shardloop::io {
namespace {

// zlib does not take a full 64-bit length.
constexpr std::size_t kMaxZlibTransfer = std::size_t{1} << 30U;

int window_argument(Compression format, int bits) {
  constexpr int kGzipWrapper = 16;
  return format == Compression::kGzip ? bits + kGzipWrapper : bits;
}

// Built on inflate, since gzread ignores whatever follows the compressed data.
class InflatingStream final : public ByteStream {
 public:
  InflatingStream(std::unique_ptr<ByteStream> compressed, Compression format)
      : compressed_(std::move(compressed)), gzip_(format == Compression::kGzip) {
    check(inflateInit2(&zlib_, window_argument(format, MAX_WBITS)));
  }
  ~InflatingStream() override { inflateEnd(&zlib_); }

  std::uint64_t size_limit() const override {
    constexpr std::uint64_t kBestRatio = 1032;  // Deflate spends at least two bits on 258 bytes.
    const std::uint64_t stored = compressed_->size_limit();
    return stored > kNoLimit / kBestRatio ? kNoLimit : stored * kBestRatio;
  }
  bool cut_short() const override { return cut_short_ || compressed_->cut_short(); }

 private:
  std::size_t produce(std::span<std::byte> into) override {
    const std::size_t room = std::min(into.size(), kMaxZlibTransfer);
    zlib_.next_out = reinterpret_cast<Bytef*>(into.data());
    zlib_.avail_out = static_cast<uInt>(room);
    cut_short_ = false;  // The file may have grown.
    while (zlib_.avail_out == room && !cut_short_ && (in_member_ || start_member())) {
      const std::string_view input = compressed_->peek(1);
      zlib_.next_in = reinterpret_cast<const Bytef*>(input.data());
      zlib_.avail_in = static_cast<uInt>(input.size());
      const int status = inflate(&zlib_, Z_NO_FLUSH);
      compressed_->consume(input.size() - zlib_.avail_in);
      // inflate repeats a failure, so the bytes before it can be handed on first.
      if (zlib_.avail_out == room) check(status);
      in_member_ = status != Z_STREAM_END;
      cut_short_ = status == Z_BUF_ERROR;  // There was room, so it lacked input.
    }
    return room - zlib_.avail_out;
  }

  bool start_member() {
    const std::string_view start = compressed_->peek(2);
    if (start.empty()) return false;
    if (!(gzip_ ? starts_with_gzip(start) : starts_with_zlib(start))) fail_header(start);
    check(inflateReset(&zlib_));
    started_ = true;
    return true;
  }

  [[noreturn]] void fail_header(std::string_view start) const {
    if (started_) fail(ErrorCode::kDataLoss, "extra bytes follow the end of the {} data", name());
    const bool other = gzip_ ? starts_with_zlib(start) : starts_with_gzip(start);
    fail(ErrorCode::kDataLoss, "this is not {} data; try the compression type \"{}\"", name(),
         other ? (gzip_ ? "ZLIB" : "GZIP") : "");
  }

  void check(int status) const {
    if (status == Z_OK || status == Z_STREAM_END || status == Z_BUF_ERROR) return;
    if (status == Z_MEM_ERROR) fail(ErrorCode::kResourceExhausted, "out of memory for {}", name());
    const std::string_view cause = zlib_.msg != nullptr ? zlib_.msg : zError(status);
    fail(ErrorCode::kDataLoss, "the {} data is corrupt: {}", name(),
         cause == "incorrect data check" ? "its checksum does not match" : cause);
  }

  std::string_view name() const { return gzip_ ? "gzip" : "zlib"; }

  std::unique_ptr<ByteStream> compressed_;
  bool gzip_;
  z_stream zlib_ = {};
  bool started_ = false;
  bool in_member_ = false;
  bool cut_short_ = false;
};

class DeflatingFile final : public WritableFile {
 public:
  DeflatingFile(std::unique_ptr<WritableFile> file, Compression format,
                const DeflateOptions& options)
      : file_(std::move(file)) {
    check_deflate_options(options);
    if (deflateInit2(&zlib_, options.level, Z_DEFLATED,
                     window_argument(format, options.window_bits), options.memory_level,
                     options.strategy) != Z_OK) {
      fail(ErrorCode::kResourceExhausted, "out of memory for compression");
    }
  }

  ~DeflatingFile() override {
    try {
      finish();
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): only `close` can report it.
    }
    deflateEnd(&zlib_);
  }

  void write(std::string_view bytes) override {
    if (finished_) fail(ErrorCode::kFailedPrecondition, "the compressed file has been closed");
    for (std::size_t done = 0; done < bytes.size(); done += kMaxZlibTransfer) {
      compress_some(bytes.substr(done, kMaxZlibTransfer), Z_NO_FLUSH);
    }
  }

  void flush() override {
    compress_some({}, Z_SYNC_FLUSH);
    file_->flush();
  }

  void sync() override {
    compress_some({}, Z_SYNC_FLUSH);
    file_->sync();
  }

  void close() override { finish(); }

 private:
  void finish() {
    if (std::exchange(finished_, true)) return;
    compress_some({}, Z_FINISH);
    file_->close();
  }

  void compress_some(std::string_view bytes, int flush) {
    zlib_.next_in = reinterpret_cast<const Bytef*>(bytes.data());
    zlib_.avail_in = static_cast<uInt>(bytes.size());
    do {
      zlib_.next_out = out_.data();
      zlib_.avail_out = static_cast<uInt>(out_.size());
      deflate(&zlib_, flush);  // It fails only when there is nothing to do.
      const std::size_t count = out_.size() - zlib_.avail_out;
      if (count > 0) file_->write(as_text(out_.data(), count));
    } while (zlib_.avail_out == 0);
  }

  std::unique_ptr<WritableFile> file_;
  z_stream zlib_ = {};
  std::array<Bytef, std::size_t{32} << 10U> out_ = {};
  bool finished_ = false;
};

}  // namespace

Compression compression_named(std::string_view name) {
  if (name.empty()) return Compression::kNone;
  if (name == "ZLIB") return Compression::kZlib;
  if (name == "GZIP") return Compression::kGzip;
  invalid(R"(the compression type must be "", "ZLIB" or "GZIP", not "{}")", name);
}

bool starts_with_gzip(std::string_view start) { return start.starts_with("\x1f\x8b"); }

bool starts_with_zlib(std::string_view start) {
  if (start.size() < 2) return false;
  // The method is deflate, the window at most 32 KiB, and the two bytes a multiple of 31.
  const unsigned first = static_cast<std::uint8_t>(start[0]);
  return (first & 0x8fU) == Z_DEFLATED &&
         (first * 256 + static_cast<std::uint8_t>(start[1])) % 31 == 0;
}

std::unique_ptr<ByteStream> inflating(std::unique_ptr<ByteStream> compressed, Compression format) {
  return std::make_unique<InflatingStream>(std::move(compressed), format);
}

void check_deflate_options(const DeflateOptions& options) {
  const auto expect = [](std::string_view name, int value, int least, int most) {
    if (value >= least && value <= most) return;
    invalid("the compression's {} must be from {} to {}, not {}", name, least, most, value);
  };
  expect("level", options.level, Z_DEFAULT_COMPRESSION, Z_BEST_COMPRESSION);
  expect("window bits", options.window_bits, 9, MAX_WBITS);
  expect("memory level", options.memory_level, 1, MAX_MEM_LEVEL);
  expect("strategy", options.strategy, Z_DEFAULT_STRATEGY, Z_FIXED);
}

std::unique_ptr<WritableFile> deflating(std::unique_ptr<WritableFile> file, Compression format,
                                        const DeflateOptions& options) {
  return std::make_unique<DeflatingFile>(std::move(file), format, options);
}

}  // namespace shardloop::io
