#pragma once

// JPEG, through libjpeg-turbo. Faults are InvalidArgumentErrors.

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "io/pixels.h"

namespace shardloop::io {

/// Each scan of a progressive file may visit the whole image, so their number bounds the time.
inline constexpr int kMaxJpegScans = 500;

struct JpegReadOptions {
  int channels = 0;  ///< 1 or 3. With 0 it is the file's own, and CMYK gives RGB.
  int ratio = 1;     ///< Shrinks the image 1, 2, 4 or 8 times.
  bool fancy_upscaling = true;
  bool accurate = false;  ///< Whether to use the slower inverse cosine transform.
  /// Whether a truncated file gives what libjpeg makes of it.
  bool recover = false;
  /// Otherwise, the share of the rows that it must have. The rest are black.
  double acceptable_fraction = 1;
  /// The top, left, height and width of the only part to decode, after shrinking.
  std::optional<std::array<std::int64_t, 4>> window;
  std::int64_t max_samples = kMaxImageSamples;
};

/// Gives uint8.
Tensor decode_jpeg(std::string_view bytes, const JpegReadOptions& options = {});

/// The height, width and channels that the header gives: 4 for CMYK.
Dims jpeg_shape(std::string_view bytes);

struct JpegWriteOptions {
  std::int64_t quality = 95;
  bool progressive = false;
  bool optimize_size = false;
  bool chroma_downsampling = true;
  bool density_per_cm = false;  ///< Rather than per inch.
  std::int64_t x_density = 300;
  std::int64_t y_density = 300;
  std::string_view xmp_metadata;
};

/// `image` is uint8, with 1 or 3 channels.
std::string encode_jpeg(const Tensor& image, const JpegWriteOptions& options = {});

}  // namespace shardloop::io
