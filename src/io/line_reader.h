#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "io/byte_stream.h"
#include "shardloop/records.h"

namespace shardloop::io {

inline constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";

/// Reads a text file line by line. Errors begin with the path.
class LineReader {
 public:
  explicit LineReader(std::string path, Compression compression = Compression::kNone);

  /// The next line, which lasts until the next call, or nothing at the end. It has no "\n" or
  /// "\r\n", and the first has no byte-order mark. The last needs no newline. Throws for UTF-16, a
  /// line beyond `kMaxRecordBytes`, and compressed data that is corrupt or cut short.
  std::optional<std::string_view> next();

  /// How many lines have been read.
  std::uint64_t count() const { return count_; }

 private:
  void skip_mark();
  std::optional<std::string_view> take_line();

  std::string path_;
  std::unique_ptr<ByteStream> stream_;
  std::string long_line_;
  std::uint64_t count_ = 0;
};

}  // namespace shardloop::io
