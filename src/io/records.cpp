// A record is its length in 8 bytes, the masked CRC-32C of those, the data, and the masked CRC-32C
// of the data. A file is records end to end, and may be compressed as a whole.

#include "shardloop/records.h"

#include <algorithm>
#include <utility>

#include "core/errors.h"
#include "io/byte_stream.h"
#include "io/coding.h"
#include "io/compression.h"
#include "io/input_file.h"

namespace shardloop {
namespace {

constexpr std::size_t kRecordLengthBytes = 8;
constexpr std::size_t kRecordCrcBytes = 4;
constexpr std::size_t kRecordHeaderBytes = kRecordLengthBytes + kRecordCrcBytes;

// Whether the first `count` of `bytes` are followed by their checksum.
bool checksum_follows(std::string_view bytes, std::size_t count) {
  return io::mask_crc(io::crc32c(bytes.substr(0, count))) ==
         io::load_fixed<std::uint32_t>(bytes.data() + count);
}

// Advice for a file whose first bytes are not a record's.
std::string advice_on_start(std::string_view start) {
  if (io::starts_with_gzip(start)) {
    return "; it begins with gzip's magic bytes, so try the compression type \"GZIP\"";
  }
  constexpr std::size_t kTellingBytes = 512;
  const std::string_view contents = io::recognize_contents(start.substr(0, kTellingBytes));
  if (!contents.empty()) return fmt::format("; the file looks like {}", contents);
  if (io::starts_with_zlib(start)) {
    return "; it begins with zlib's header, so try the compression type \"ZLIB\"";
  }
  return "; is this a TFRecord file?";
}

std::unique_ptr<WritableFile> create_record_file(const std::string& path, Compression compression,
                                                 const DeflateOptions& options) {
  if (compression == Compression::kNone) return files().create(path, WriteMode::kReplace);
  io::check_deflate_options(options);  // Before the old file is lost.
  return io::deflating(files().create(path, WriteMode::kReplace), compression, options);
}

WritableFile& unless_closed(const std::unique_ptr<WritableFile>& file) {
  if (file == nullptr) fail(ErrorCode::kFailedPrecondition, "the record writer has been closed");
  return *file;
}

}  // namespace

// A record is consumed only once it is known to be sound, so a failure can be tried again.
struct RecordReader::State {
  std::optional<std::string_view> read() {
    const std::string_view header = look(kRecordHeaderBytes);
    if (header.empty() && !stream->cut_short()) return std::nullopt;
    if (header.size() < kRecordHeaderBytes) {
      fail_truncated(kRecordHeaderBytes, header.size(), "the header", advice(header));
    }
    if (!checksum_follows(header, kRecordLengthBytes)) {
      fail(ErrorCode::kDataLoss, "the checksum of its length does not match{}", advice(header));
    }
    const auto length = io::load_fixed<std::uint64_t>(header.data());
    if (length > kMaxRecordBytes) {
      fail(ErrorCode::kDataLoss, "it claims {} bytes, beyond the limit of {}", length,
           kMaxRecordBytes);
    }
    const std::size_t total = kRecordHeaderBytes + length + kRecordCrcBytes;
    const std::string_view rest = look(total).substr(kRecordHeaderBytes);
    if (rest.size() < length + kRecordCrcBytes) {
      fail_truncated(length + kRecordCrcBytes, rest.size(), "the data and its checksum", "");
    }
    if (!checksum_follows(rest, length)) {
      fail(ErrorCode::kDataLoss, "the checksum of its {} bytes of data does not match", length);
    }
    if (std::exchange(gathered, 0) == 0) stream->consume(total);
    ++count;
    offset += total;
    return rest.substr(0, length);
  }

  // The first `wanted` bytes of the record, or more; fewer only at the end.
  std::string_view look(std::size_t wanted) {
    if (gathered == 0 && wanted <= io::ByteStream::kLookahead) return stream->peek(wanted);
    while (gathered < wanted) {
      const std::string_view more = stream->peek(1).substr(0, wanted - gathered);
      if (more.empty()) break;
      large.resize(gathered);
      large += more;
      gathered += more.size();
      stream->consume(more.size());
    }
    return io::as_text(large.data(), gathered);
  }

  std::string advice(std::string_view start) const {
    return count == 0 && !start.empty() ? advice_on_start(start) : "";
  }

  [[noreturn]] void fail_truncated(std::size_t expected, std::size_t found, std::string_view what,
                                   std::string_view hint) {
    truncated = true;
    fail(ErrorCode::kDataLoss, "the {} is truncated: expected {} bytes for {}, found {}{}",
         stream->cut_short() ? "compressed data" : "file", expected, what, found, hint);
  }

  std::string path;
  std::unique_ptr<io::ByteStream> stream;
  // A record that does not fit the stream's lookahead, and how much of it has been taken.
  std::string large;
  std::size_t gathered = 0;
  std::uint64_t count = 0;
  std::uint64_t offset = 0;
  bool truncated = false;
};

RecordReader::RecordReader(const std::string& path, Compression compression)
    : state_(std::make_unique<State>(State{path, io::open_stream(path, compression)})) {}
RecordReader::RecordReader(RecordReader&&) noexcept = default;
RecordReader& RecordReader::operator=(RecordReader&&) noexcept = default;
RecordReader::~RecordReader() = default;

std::optional<std::string_view> RecordReader::next() {
  State& state = *state_;
  state.truncated = false;
  try {
    return state.read();
  } catch (const Error& error) {
    throw_with_context(
        error, fmt::format("{}: record {} at offset {}", state.path, state.count, state.offset));
  }
}

std::uint64_t RecordReader::count() const { return state_->count; }
std::uint64_t RecordReader::offset() const { return state_->offset; }
bool RecordReader::truncated() const { return state_->truncated; }

RecordWriter::RecordWriter(const std::string& path, Compression compression,
                           const DeflateOptions& options)
    : file_(create_record_file(path, compression, options)) {}
RecordWriter::RecordWriter(std::unique_ptr<WritableFile> file) : file_(std::move(file)) {}
RecordWriter::RecordWriter(RecordWriter&&) noexcept = default;
RecordWriter& RecordWriter::operator=(RecordWriter&&) noexcept = default;
RecordWriter::~RecordWriter() = default;

void RecordWriter::write(std::string_view record) {
  WritableFile& file = unless_closed(file_);
  if (record.size() > kMaxRecordBytes) {
    invalid("a record of {} bytes is beyond the limit of {}", record.size(), kMaxRecordBytes);
  }
  std::string frame;
  io::append_fixed<std::uint64_t>(frame, record.size());
  io::append_fixed(frame, io::mask_crc(io::crc32c(frame)));
  file.write(frame);
  file.write(record);
  frame.clear();
  io::append_fixed(frame, io::mask_crc(io::crc32c(record)));
  file.write(frame);
}

void RecordWriter::flush() { unless_closed(file_).flush(); }

void RecordWriter::close() {
  if (const std::unique_ptr<WritableFile> file = std::move(file_)) file->close();
}

}  // namespace shardloop
