#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "shardloop/file_system.h"

namespace shardloop {

enum class Compression : std::uint8_t { kNone, kZlib, kGzip };

/// The most bytes in one record, or one line of text: 2 GiB less one, as for a protobuf message.
inline constexpr std::size_t kMaxRecordBytes = (std::size_t{1} << 31U) - 1;

/// Reads a TFRecord file from start to end, on one thread at a time.
class RecordReader {
 public:
  explicit RecordReader(const std::string& path, Compression compression = Compression::kNone);
  RecordReader(RecordReader&&) noexcept;
  RecordReader& operator=(RecordReader&&) noexcept;
  ~RecordReader();

  /// The next record, which lasts until the next call, or nothing at the end. Memory grows with
  /// the bytes found, not the length claimed. A file that has grown since it ended reads on.
  ///
  /// Throws DataLossError, with the path, record number (from 0) and offset, for a record that is
  /// corrupt or cut short. Calling again throws the same, unless the rest of the record has
  /// arrived.
  std::optional<std::string_view> next();

  /// How many records have been read, and where the next begins in the uncompressed data.
  std::uint64_t count() const;
  std::uint64_t offset() const;
  /// Whether the last `next` threw because the file ended, as one that is being written may.
  bool truncated() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

/// zlib's settings, with its meanings and defaults.
struct DeflateOptions {
  int level = -1;
  int window_bits = 15;
  int memory_level = 9;
  int strategy = 0;
};

/// Writes a TFRecord file, on one thread at a time. Only `close` reports every failure.
class RecordWriter {
 public:
  explicit RecordWriter(const std::string& path, Compression compression = Compression::kNone,
                        const DeflateOptions& options = {});
  explicit RecordWriter(std::unique_ptr<WritableFile> file);
  RecordWriter(RecordWriter&&) noexcept;
  RecordWriter& operator=(RecordWriter&&) noexcept;
  ~RecordWriter();

  /// These two throw FailedPreconditionError after `close`.
  void write(std::string_view record);
  void flush();
  void close();

 private:
  std::unique_ptr<WritableFile> file_;
};

/// One feature of a `tf.train.Example`.
using FeatureValues =
    std::variant<std::vector<std::int64_t>, std::vector<float>, std::vector<std::string>>;

/// The bytes of a `tf.train.Example`, which are the same for the same features:
///
///     writer.write(serialize_example({{"ids", ids}, {"weight", std::vector{0.5F}}}));
std::string serialize_example(const std::map<std::string, FeatureValues>& features);

}  // namespace shardloop
