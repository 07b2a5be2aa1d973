#include "io/bundle_data.h"

#include <algorithm>

#include "core/errors.h"
#include "core/memory.h"
#include "core/pause.h"
#include "core/tensors.h"
#include "core/thread_pool.h"
#include "io/coding.h"

namespace shardloop::io {
namespace {

// What a thread takes at a time, and what it reads at a time: little enough to be checked while it
// is still in the cache.
constexpr std::int64_t kStretchBytes = std::int64_t{8} << 20U;
constexpr std::int64_t kReadChunkBytes = std::int64_t{256} << 10U;

// Checksums are polynomials over GF(2), with x^0 in the top bit.
std::uint32_t multiply_crcs(std::uint32_t a, std::uint32_t b) {
  constexpr std::uint32_t kCastagnoli = 0x82f63b78U;
  std::uint32_t product = 0;
  for (; a != 0; a <<= 1U) {
    if ((a >> 31U) != 0) product ^= b;
    b = (b >> 1U) ^ ((b & 1U) != 0 ? kCastagnoli : 0);
  }
  return product;
}

// The checksum of two runs of bytes, from theirs.
std::uint32_t join_crcs(std::uint32_t first, std::uint32_t second, std::uint64_t second_bytes) {
  constexpr std::uint32_t kShiftByOneByte = 1U << 23U;
  for (std::uint32_t shift = kShiftByOneByte; first != 0 && second_bytes > 0; second_bytes >>= 1U) {
    if ((second_bytes & 1U) != 0) first = multiply_crcs(first, shift);
    shift = multiply_crcs(shift, shift);
  }
  return first ^ second;
}

[[noreturn]] void fail_piece(const PieceRead& read, std::string_view fault) {
  fail(ErrorCode::kDataLoss, "{}: {} ({} bytes at offset {}) {}", read.source.path, read.key,
       read.piece->bytes, read.piece->offset, fault);
}

void read_within_piece(const PieceRead& read, std::int64_t offset, std::span<std::byte> into) {
  if (read.source.file->read_at(read.piece->offset + offset, into) != into.size()) {
    fail_piece(read, "is truncated");
  }
}

// Copies `count` of a piece's elements, from number `first` on, to where the target wants them.
void deliver_elements(const PieceRead& read, const PieceTarget& target, const std::byte* from,
                      std::int64_t first, std::int64_t count) {
  Extents stored = read.piece->extents;
  Extents wanted = target.extents;
  // The axes at the end that both have alike make one long row.
  std::int64_t inner = 1;
  while (!stored.size.empty() && stored.start.back() == wanted.start.back() &&
         stored.size.back() == wanted.size.back()) {
    inner *= stored.size.back();
    for (Dims* dims : {&stored.start, &stored.size, &wanted.start, &wanted.size}) dims->pop_back();
  }
  const auto size = static_cast<std::int64_t>(size_of(read.dtype));
  if (stored.size.empty()) {
    return copy_elements(read.dtype, target.elements + first * size, from, count);
  }
  const int last = static_cast<int>(stored.size.size()) - 1;
  const std::int64_t width = stored.size[last] * inner;
  const std::int64_t wanted_width = wanted.size[last] * inner;
  const std::int64_t skipped = (wanted.start[last] - stored.start[last]) * inner;
  for (std::int64_t row = first / width; row * width < first + count; ++row) {
    std::int64_t place = 0;
    std::int64_t stride = wanted_width;
    bool inside = true;
    for (std::int64_t axis = last - 1, rest = row; axis >= 0 && inside; --axis) {
      const std::int64_t index = stored.start[axis] + rest % stored.size[axis] - wanted.start[axis];
      inside = index >= 0 && index < wanted.size[axis];
      place += index * stride;
      stride *= wanted.size[axis];
      rest /= stored.size[axis];
    }
    const std::int64_t origin = row * width + skipped;
    const std::int64_t begin = std::max({first, row * width, origin});
    const std::int64_t end = std::min({first + count, (row + 1) * width, origin + wanted_width});
    if (!inside || begin >= end) continue;
    copy_elements(read.dtype, target.elements + (place + begin - origin) * size,
                  from + (begin - first) * size, end - begin);
  }
}

// Takes a piece's bytes in order, through a buffer.
class PieceCursor {
 public:
  PieceCursor(const PieceRead& read, const std::stop_token& stop) : read_(read), stop_(stop) {}

  std::uint64_t left() const { return read_.piece->bytes - position_; }

  std::uint64_t take_length() {
    constexpr std::size_t kLongestVarint = 10;
    std::string_view ahead = peek(kLongestVarint);
    const std::size_t before = ahead.size();
    const std::optional<std::uint64_t> length = take_varint(ahead);
    if (!length) fail_piece(read_, "has a length that cannot be read");
    position_ += static_cast<std::int64_t>(before - ahead.size());
    return *length;
  }

  /// Adds them to `crc`, and to `into` unless that is null.
  void take_bytes(std::uint64_t count, std::uint32_t& crc, std::string* into) {
    if (count > left()) fail_piece(read_, "has lengths that do not fit");
    if (into != nullptr) into->reserve(count);
    while (count > 0) {
      const std::string_view bytes = peek(1).substr(0, count);
      crc = crc32c(bytes, crc);
      if (into != nullptr) into->append(bytes);
      position_ += std::ssize(bytes);
      count -= bytes.size();
    }
  }

 private:
  // At least `count` bytes, if as many are left.
  std::string_view peek(std::uint64_t count) {
    if (position_ - start_ + std::min(count, left()) > buffer_.size()) {
      check_stop(stop_, "restoring");
      start_ = position_;
      buffer_.resize(std::min<std::uint64_t>(kReadChunkBytes, left()));
      read_within_piece(read_, start_, writable_bytes(buffer_));
    }
    return std::string_view(buffer_).substr(position_ - start_);
  }

  const PieceRead& read_;
  const std::stop_token& stop_;
  std::string buffer_;
  std::int64_t start_ = 0;
  std::int64_t position_ = 0;
};

std::uint32_t read_string_piece(const PieceRead& read, bool store, const std::stop_token& stop) {
  PieceCursor cursor(read, stop);
  std::vector<std::uint64_t> lengths(Shape(read.piece->extents.size).elements());
  std::uint32_t crc = 0;
  for (std::uint64_t& length : lengths) {
    length = cursor.take_length();
    crc = crc_of_length(length, crc);
  }
  const std::uint32_t expected = mask_crc(crc);
  std::string check;
  cursor.take_bytes(sizeof(expected), crc, &check);
  if (check != as_text(&expected, sizeof(expected))) fail_piece(read, "has a bad checksum");
  for (std::int64_t i = 0; i < std::ssize(lengths); ++i) {
    std::string text;
    cursor.take_bytes(lengths[i], crc, store ? &text : nullptr);
    if (!store) continue;
    for (const PieceTarget& target : read.targets) {
      deliver_elements(read, target, reinterpret_cast<const std::byte*>(&text), i, 1);
    }
  }
  return crc;
}

struct PieceStretch {
  const PieceRead* read = nullptr;
  std::int64_t begin = 0;
  std::int64_t end = 0;
  std::uint32_t crc = 0;
};

std::uint32_t read_stretch(const PieceStretch& stretch, bool store, const std::stop_token& stop) {
  const PieceRead& read = *stretch.read;
  if (read.dtype == DType::kString) return read_string_piece(read, store, stop);
  const bool direct =
      store && read.targets.size() == 1 && read.targets[0].extents == read.piece->extents;
  const std::shared_ptr<void> buffer =
      direct ? nullptr : allocate(std::min(kReadChunkBytes, stretch.end - stretch.begin));
  const auto size = static_cast<std::int64_t>(size_of(read.dtype));
  std::uint32_t crc = 0;
  for (std::int64_t offset = stretch.begin; offset < stretch.end; offset += kReadChunkBytes) {
    check_stop(stop, "restoring");
    const std::int64_t count = std::min(kReadChunkBytes, stretch.end - offset);
    auto* into = direct ? read.targets[0].elements + offset : static_cast<std::byte*>(buffer.get());
    read_within_piece(read, offset, {into, static_cast<std::size_t>(count)});
    crc = crc32c(as_text(into, count), crc);
    if (direct || !store) continue;
    for (const PieceTarget& target : read.targets) {
      deliver_elements(read, target, into, offset / size, count / size);
    }
  }
  return crc;
}

}  // namespace

void PieceRead::expect_in_file() const {
  const std::uint64_t size = source.file->size().value_or(0);
  if (static_cast<std::uint64_t>(piece->offset) + piece->bytes <= size) return;
  fail_piece(*this, fmt::format("is truncated: the file ends at offset {}", size));
}

void read_pieces(const std::vector<PieceRead>& reads, bool store, const std::stop_token& stop) {
  std::vector<PieceStretch> stretches;
  for (const PieceRead& read : reads) {
    const std::int64_t bytes = read.piece->bytes;
    const std::int64_t step = read.dtype == DType::kString ? bytes : kStretchBytes;
    for (std::int64_t begin = 0; begin < bytes; begin += step) {
      stretches.push_back({&read, begin, std::min(begin + step, bytes)});
    }
  }
  ThreadPool::shared()->run(std::ssize(stretches), [&](std::int64_t task, int /*worker*/) {
    stretches[task].crc = read_stretch(stretches[task], store, stop);
  });
  std::uint32_t crc = 0;
  for (const PieceStretch& stretch : stretches) {
    crc = join_crcs(stretch.begin == 0 ? 0 : crc, stretch.crc, stretch.end - stretch.begin);
    const BundlePiece& piece = *stretch.read->piece;
    if (stretch.end == piece.bytes && mask_crc(crc) != piece.masked_crc) {
      fail_piece(*stretch.read, "has a bad checksum");
    }
  }
}

}  // namespace shardloop::io
