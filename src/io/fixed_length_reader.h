#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "io/byte_stream.h"

namespace shardloop::io {

/// Holds back as many bytes as the footer has, so it needs no size, and reads compressed files too.
class FixedLengthReader {
 public:
  struct Sizes {
    std::int64_t record = 0;
    std::int64_t header = 0;
    std::int64_t footer = 0;
  };

  FixedLengthReader(std::string path, Compression compression, Sizes sizes);

  /// The next record, which lasts until the next call, or nothing at the end.
  std::optional<std::string_view> next();

  /// How many records have been read.
  std::int64_t count() const { return count_; }

 private:
  std::optional<std::string_view> take();

  std::string path_;
  std::unique_ptr<ByteStream> stream_;
  Sizes sizes_;
  std::string held_;
  std::int64_t count_ = 0;
};

}  // namespace shardloop::io
