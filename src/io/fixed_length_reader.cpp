#include "io/fixed_length_reader.h"

#include <utility>

#include "core/errors.h"
#include "io/paths.h"

namespace shardloop::io {

FixedLengthReader::FixedLengthReader(std::string path, Compression compression, Sizes sizes)
    : path_(std::move(path)), stream_(open_stream(path_, compression)), sizes_(sizes) {}

std::optional<std::string_view> FixedLengthReader::next() {
  try {
    return take();
  } catch (const Error& error) {
    throw_at_path(error, path_);
  }
}

std::optional<std::string_view> FixedLengthReader::take() {
  if (count_ > 0) {
    held_.erase(0, sizes_.record);
  } else if (std::cmp_less(stream_->skip(sizes_.header), sizes_.header)) {
    fail(ErrorCode::kDataLoss, "it ends within its header of {} bytes", sizes_.header);
  }
  const auto wanted = static_cast<std::size_t>(sizes_.record + sizes_.footer);
  while (held_.size() < wanted) {
    const std::string_view more = stream_->peek(1).substr(0, wanted - held_.size());
    if (more.empty()) break;
    held_ += more;
    stream_->consume(more.size());
  }
  if (held_.size() == wanted) {
    ++count_;
    return std::string_view(held_).substr(0, sizes_.record);
  }
  if (stream_->cut_short()) fail(ErrorCode::kDataLoss, "the compressed data is cut short");
  if (std::ssize(held_) == sizes_.footer) return std::nullopt;
  invalid("after {} records of {} bytes, {} bytes are left, but the footer has {}", count_,
          sizes_.record, held_.size(), sizes_.footer);
}

}  // namespace shardloop::io
