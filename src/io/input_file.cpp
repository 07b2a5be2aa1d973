#include "io/input_file.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <string>
#include <utility>

#include "core/memory.h"
#include "io/compression.h"
#include "io/line_reader.h"
#include "shardloop/file_system.h"

namespace shardloop::io {
namespace {

constexpr int kMaxGzipLayers = 2;
// How far to read only to put a number in an error. A small gzip file can unpack to terabytes.
constexpr std::uint64_t kMaxCounted = std::uint64_t{64} << 20U;
// A block starts with room for this much compression, so that usual data is never moved.
constexpr std::uint64_t kUsualRatio = 8;
constexpr std::uint64_t kMinRoom = std::uint64_t{1} << 20U;

struct Signature {
  std::string_view start;
  std::string_view contents;
};

constexpr auto kSignatures = std::to_array<Signature>({
    {"PK\x03\x04", "a zip archive; unpack it first"},
    {"BZh", "a bzip2 file; unpack it first"},
    {"\xfd\x37zXZ", "an xz file; unpack it first"},
    {"\x28\xb5\x2f\xfd", "a Zstandard file; unpack it first"},
    {"\x1f\x8b", "a file compressed with gzip more than twice; unpack it first"},
    {"\x93NUMPY", "a NumPy array"},
    {"PAR1", "a Parquet file"},
    {"version https://git-lfs", "a Git LFS pointer; fetch the data with `git lfs pull`"},
});

bool is_text(char letter) {
  return (letter >= ' ' && letter <= '~') || letter == '\t' || letter == '\n' || letter == '\r';
}

std::unique_ptr<ByteStream> open_input_stream(const std::string& path) {
  if (is_folder(path)) invalid("this is a directory, not a file");
  return open_stream(path);
}

}  // namespace

InputFile::InputFile(const std::filesystem::path& path)
    : stream_(open_input_stream(path.native())), stored_size_(stream_->size_limit()) {
  for (; gzip_layers_ < kMaxGzipLayers && starts_with_gzip(stream_->peek(2)); ++gzip_layers_) {
    stream_ = inflating(std::move(stream_), Compression::kGzip);
  }
}

std::string_view InputFile::peek(std::size_t count) {
  return stream_->peek(count).substr(0, count);
}

void InputFile::read(std::span<std::byte> into, std::string_view what) {
  const std::size_t found = stream_->read(into);
  if (found < into.size()) fail_truncated(into.size(), found, what);
  position_ += found;
}

std::shared_ptr<void> InputFile::read_block(std::size_t count, std::string_view what) {
  const std::uint64_t most = stream_->size_limit() - std::min(position_, stream_->size_limit());
  if (count > most) {
    if (gzip_layers_ == 0) fail_truncated(count, most, what);
    const std::uint64_t found = stream_->skip(kMaxCounted);
    if (found < kMaxCounted) fail_truncated(count, found, what);
    fail(ErrorCode::kDataLoss, "expected {} bytes for {}, more than {} bytes of gzip can hold",
         count, what, stored_size_);
  }
  const std::uint64_t likely =
      stored_size_ < ByteStream::kNoLimit / kUsualRatio ? stored_size_ * kUsualRatio : 0;
  std::shared_ptr<void> block;
  std::size_t found = 0;
  for (std::size_t room = std::max(likely, kMinRoom);; room *= 2) {
    room = std::min(room, count);
    std::shared_ptr<void> larger = allocate(room);
    if (found > 0) std::memcpy(larger.get(), block.get(), found);
    block = std::move(larger);
    found += stream_->read({static_cast<std::byte*>(block.get()) + found, room - found});
    if (found < room) fail_truncated(count, found, what);
    if (found == count) break;
  }
  position_ += count;
  return block;
}

void InputFile::expect_end() {
  if (const std::uint64_t extra = stream_->skip(kMaxCounted); extra > 0) {
    fail(ErrorCode::kDataLoss, "extra bytes follow the data: expected {} in all, found {}{}",
         position_, extra == kMaxCounted ? "at least " : "", position_ + extra);
  }
  if (stream_->cut_short()) {
    fail(ErrorCode::kDataLoss,
         "the gzip data is truncated: found all {} bytes, but not the checksum that follows them",
         position_);
  }
}

void InputFile::fail_truncated(std::uint64_t expected, std::uint64_t found,
                               std::string_view what) const {
  const bool in_gzip = stream_->cut_short();
  if (position_ + found == 0 && !in_gzip) {
    fail(ErrorCode::kDataLoss, "the file is empty{}", gzip_layers_ > 0 ? " once unpacked" : "");
  }
  fail(ErrorCode::kDataLoss, "the {} is truncated: expected {} bytes for {}, found {}",
       in_gzip ? "gzip data" : "file", expected, what, found);
}

std::string_view recognize_contents(std::string_view start) {
  for (const Signature& signature : kSignatures) {
    if (start.starts_with(signature.start)) return signature.contents;
  }
  constexpr std::size_t kTarMagicOffset = 257;
  if (start.size() > kTarMagicOffset && start.substr(kTarMagicOffset).starts_with("ustar")) {
    return "a tar archive; unpack it first";
  }
  if (start.starts_with(kByteOrderMark)) start.remove_prefix(kByteOrderMark.size());
  const std::size_t first = start.find_first_not_of(" \t\r\n");
  if (first == std::string_view::npos) return {};
  // Only the opening must be ASCII, since a page's title need not be.
  constexpr std::size_t kOpening = 6;
  if (start[first] == '<' && std::ranges::all_of(start.substr(first, kOpening), is_text)) {
    return "an HTML or XML page, as a failed download leaves; download it again";
  }
  return std::ranges::all_of(start, is_text) ? "text" : "";
}

}  // namespace shardloop::io
