#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "shardloop/records.h"

namespace shardloop::io {

/// Bytes that are read once, in order, with some lookahead.
class ByteStream {
 public:
  /// The `size_limit` of a stream that might go on for ever, such as a pipe.
  static constexpr std::uint64_t kNoLimit = UINT64_MAX;
  static constexpr std::size_t kLookahead = std::size_t{64} << 10U;

  ByteStream() = default;
  virtual ~ByteStream() = default;
  ByteStream(const ByteStream&) = delete;
  ByteStream& operator=(const ByteStream&) = delete;

  /// The next `count` bytes or more, without consuming them; fewer only at the end. `count` is at
  /// most `kLookahead`. The view lasts until the next `peek`, `read` or `skip`.
  std::string_view peek(std::size_t count);
  /// Consumes bytes that `peek` has shown.
  void consume(std::size_t count) { begin_ += count; }

  /// These two return how many bytes they consumed, which is fewer than asked only at the end.
  std::size_t read(std::span<std::byte> into);
  std::uint64_t skip(std::uint64_t count);

  /// No more bytes than this are in the stream, counted from its start.
  virtual std::uint64_t size_limit() const = 0;
  /// Whether the bytes have run out in the middle of compressed data.
  virtual bool cut_short() const = 0;

 private:
  /// Writes some bytes and returns how many, which is zero only at the end.
  virtual std::size_t produce(std::span<std::byte> into) = 0;

  std::vector<char> ahead_ = std::vector<char>(kLookahead);
  std::size_t begin_ = 0;
  std::size_t end_ = 0;
};

/// The bytes of a file or pipe of `files()`, once `compression` is undone. Errors in compressed
/// data do not name the path: see `throw_at_path`.
std::unique_ptr<ByteStream> open_stream(const std::string& path,
                                        Compression compression = Compression::kNone);

}  // namespace shardloop::io
