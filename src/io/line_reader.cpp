#include "io/line_reader.h"

#include <utility>

#include "core/errors.h"
#include "io/paths.h"

namespace shardloop::io {

LineReader::LineReader(std::string path, Compression compression)
    : path_(std::move(path)), stream_(open_stream(path_, compression)) {}

std::optional<std::string_view> LineReader::next() {
  try {
    if (count_ == 0) skip_mark();
    std::optional<std::string_view> line = take_line();
    if (!line) return line;
    if (line->ends_with('\r')) line->remove_suffix(1);
    ++count_;
    return line;
  } catch (const Error& error) {
    throw_at_path(error, path_);
  }
}

void LineReader::skip_mark() {
  const std::string_view start = stream_->peek(kByteOrderMark.size());
  if (start.starts_with("\xff\xfe") || start.starts_with("\xfe\xff")) {
    invalid("this text is UTF-16; save it as UTF-8");
  }
  if (start.starts_with("\x1f\x8b\x08")) {
    fail(ErrorCode::kDataLoss, "this is gzip data, not text; try the compression type \"GZIP\"");
  }
  if (start.starts_with(kByteOrderMark)) stream_->consume(kByteOrderMark.size());
}

std::optional<std::string_view> LineReader::take_line() {
  long_line_.clear();
  for (std::string_view ahead = stream_->peek(1); !ahead.empty(); ahead = stream_->peek(1)) {
    const std::string_view part = ahead.substr(0, ahead.find('\n'));
    const bool ends = part.size() < ahead.size();
    if (long_line_.size() + part.size() > kMaxRecordBytes) {
      fail(ErrorCode::kDataLoss, "line {} exceeds {} bytes", count_ + 1, kMaxRecordBytes);
    }
    stream_->consume(ends ? part.size() + 1 : part.size());
    if (ends && long_line_.empty()) return part;
    long_line_ += part;
    if (ends) return long_line_;
  }
  if (stream_->cut_short()) {
    fail(ErrorCode::kDataLoss, "the compressed data is truncated, in line {}", count_ + 1);
  }
  if (long_line_.empty()) return std::nullopt;
  if (count_ == 0 && long_line_.find('\r') < long_line_.size() - 1) {
    invalid("its lines end in CR alone; save it with LF or CRLF");
  }
  return long_line_;
}

}  // namespace shardloop::io
