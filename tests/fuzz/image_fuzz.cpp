// Any bytes must give an image or an InvalidArgumentError, and a PNG of that image must hold it.

#include <zlib.h>

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "io/images.h"
#include "io/png.h"

namespace shardloop {
namespace {

// The fuzzer cannot forge a checksum, so it needs this help to get past a PNG's first chunk.
void mend_png_checksums(std::string& bytes) {
  auto* data = reinterpret_cast<Bytef*>(bytes.data());
  for (std::size_t at = 8; bytes.starts_with("\x89PNG") && at + 12 <= bytes.size();) {
    std::size_t length = 0;
    for (std::size_t i = 0; i < 4; ++i) length = length << 8U | data[at + i];
    if (length > bytes.size() - at - 12) return;
    const uLong sum = crc32_z(0, data + at + 4, length + 4);
    for (std::size_t i = 0; i < 4; ++i) data[at + 8 + length + i] = sum >> (24 - 8 * i);
    at += length + 12;
  }
}

// `choices` holds three bytes of options, then a window.
void try_image(const std::uint8_t* choices, std::string_view bytes) {
  const auto chosen = [&](unsigned bit) { return (choices[0] >> bit & 1U) != 0; };
  io::JpegReadOptions options{.channels = choices[1] % 5,
                              .ratio = 1 << (choices[2] % 4U),
                              .fancy_upscaling = chosen(0),
                              .accurate = chosen(1),
                              .recover = chosen(2),
                              .acceptable_fraction = chosen(3) ? 0.0 : 1.0,
                              .max_samples = 1 << 18U};
  if (chosen(4)) options.window = {choices[3], choices[4], choices[5], choices[6]};
  Tensor image;
  try {
    image = io::decode_image(bytes, chosen(5) ? DType::kUInt16 : DType::kUInt8, options);
  } catch (const InvalidArgumentError&) {
    return;
  }
  ensure(identical(image, io::decode_png(io::encode_png(image, 0), {.wide = chosen(5)})),
         "a PNG keeps every sample");
}

}  // namespace
}  // namespace shardloop

// The options come last, so that any picture serves to start from.
// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer chooses the name.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  constexpr std::size_t kChoices = 7;
  if (size < kChoices) return 0;
  std::string bytes(reinterpret_cast<const char*>(data), size - kChoices);
  shardloop::mend_png_checksums(bytes);
  shardloop::try_image(data + bytes.size(), bytes);
  return 0;
}
