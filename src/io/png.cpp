// A PNG is a signature and then chunks, each with a length, a type, data and a CRC-32. Its numbers
// are big-endian. The pixels are deflated, after a byte for each row that names the row's filter.

#include "io/png.h"

#include <zlib.h>

#include <array>
#include <string_view>

#include "core/errors.h"
#include "io/coding.h"
#include "io/compression.h"

namespace shardloop::io {
namespace {

void append_png_number(std::string& to, std::uint64_t value) {
  append_fixed(to, __builtin_bswap32(static_cast<std::uint32_t>(value)));
}

void append_png_chunk(std::string& to, std::string_view type, std::string_view data) {
  append_png_number(to, data.size());
  const std::size_t start = to.size();
  to.append(type).append(data);
  append_png_number(to, crc32_z(0, reinterpret_cast<const Bytef*>(&to[start]), to.size() - start));
}

}  // namespace

std::string encode_png(std::span<const std::uint8_t> pixels, std::int64_t height,
                       std::int64_t width, std::int64_t channels, int level) {
  constexpr std::size_t kMaxImageBytes = std::size_t{1} << 30U;
  if (channels < 1 || channels > 4) invalid("a PNG has 1 to 4 channels, not {}", channels);
  if (pixels.empty() || pixels.size() > kMaxImageBytes) {
    invalid("an image of [{},{},{}] is empty, or beyond 1 GiB", height, width, channels);
  }
  check_deflate_options({.level = level});
  std::string rows;
  for (std::int64_t row = 0; row < height; ++row) {
    rows.push_back('\0');
    rows += as_text(&pixels[row * width * channels], width * channels);
  }
  uLongf size = compressBound(rows.size());
  std::string deflated(size, '\0');
  if (compress2(reinterpret_cast<Bytef*>(deflated.data()), &size,
                reinterpret_cast<const Bytef*>(rows.data()), rows.size(), level) != Z_OK) {
    fail(ErrorCode::kResourceExhausted, "out of memory for a PNG");
  }
  deflated.resize(size);

  constexpr std::array<char, 4> kColorTypes = {0, 4, 2, 6};
  constexpr char kBitsPerSample = 8;
  std::string header;
  append_png_number(header, width);
  append_png_number(header, height);
  header += {kBitsPerSample, kColorTypes[channels - 1], 0, 0, 0};

  std::string png = "\x89PNG\r\n\x1a\n";
  append_png_chunk(png, "IHDR", header);
  append_png_chunk(png, "IDAT", deflated);
  append_png_chunk(png, "IEND", "");
  return png;
}

}  // namespace shardloop::io
