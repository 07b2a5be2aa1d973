#include "io/images.h"

#include <algorithm>
#include <limits>

#include "io/png.h"

namespace shardloop::io {
namespace {

template <class From, class To>
Tensor scaled_samples(const Tensor& image, DType dtype, To factor) {
  Tensor result = uninitialized_tensor(dtype, image.shape());
  const auto* from = reinterpret_cast<const From*>(image.bytes());
  std::transform(from, from + image.size(), reinterpret_cast<To*>(result.bytes()),
                 [=](From sample) { return static_cast<To>(static_cast<To>(sample) * factor); });
  return result;
}

template <class From>
Tensor unit_samples(const Tensor& image) {
  return scaled_samples<From>(image, DType::kFloat32, 1.0F / std::numeric_limits<From>::max());
}

[[noreturn]] void refuse_image(std::string_view bytes) {
  if (bytes.empty()) invalid("the image has no bytes");
  if (bytes.starts_with("GIF8") || bytes.starts_with("BM")) {
    invalid("the image is a {}, and only JPEG and PNG are read", bytes[0] == 'G' ? "GIF" : "BMP");
  }
  invalid("the image's {} bytes do not start as a JPEG or a PNG does", bytes.size());
}

}  // namespace

Tensor decode_image(std::string_view bytes, DType dtype, const JpegReadOptions& options) {
  if (bytes.starts_with("\xff\xd8\xff")) {
    Tensor image = decode_jpeg(bytes, options);
    if (dtype == DType::kUInt8) return image;
    if (dtype == DType::kFloat32) return unit_samples<std::uint8_t>(image);
    return scaled_samples<std::uint8_t>(image, dtype, std::uint16_t{256});
  }
  if (!bytes.starts_with("\x89PNG")) refuse_image(bytes);
  if (options.window || options.ratio != 1) {
    invalid("the image is a PNG, and only a JPEG can be cropped or shrunk as it is read");
  }
  const Tensor image =
      decode_png(bytes, {options.channels, dtype != DType::kUInt8, options.max_samples});
  return dtype == DType::kFloat32 ? unit_samples<std::uint16_t>(image) : image;
}

}  // namespace shardloop::io
