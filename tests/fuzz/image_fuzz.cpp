// Any bytes must give an image or an InvalidArgumentError, and a PNG of that image must hold it.

#include <zlib.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "core/tensors.h"
#include "fuzz/target.h"
#include "io/images.h"
#include "io/png.h"

namespace shardloop::fuzz {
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
bool try_image(const std::uint8_t* choices, std::string_view bytes) {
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
    return false;
  }
  ensure(identical(image, io::decode_png(io::encode_png(image, 0), {.wide = chosen(5)})),
         "a PNG keeps every sample");
  return true;
}

constexpr std::size_t kImageChoices = 7;

// The options come last, so that any picture serves to start from.
bool try_image_and_options(std::string_view input) {
  if (input.size() < kImageChoices) return false;
  std::string bytes(input.substr(0, input.size() - kImageChoices));
  mend_png_checksums(bytes);
  return try_image(reinterpret_cast<const std::uint8_t*>(input.data()) + bytes.size(), bytes);
}

Inputs sound_images() {
  Inputs seeds;
  for (const std::int64_t channels : {1, 3}) {
    Tensor image(DType::kUInt8, {17, 9, channels});
    std::ranges::generate(image.data<std::uint8_t>(), [at = 0]() mutable { return at += 37; });
    seeds.insert(seeds.end(), {io::encode_png(image, 0), io::encode_jpeg(image),
                               io::encode_jpeg(image, {.progressive = true})});
  }
  seeds.push_back(io::encode_png(Tensor(DType::kUInt16, {2, 2, 4})));
  for (std::string& seed : seeds) seed.append(kImageChoices, '\0');
  return seeds;
}

const Registration kImage("image", {try_image_and_options, sound_images});

}  // namespace
}  // namespace shardloop::fuzz
