#pragma once

// PNG, through libpng. Faults are InvalidArgumentErrors.

#include <cstdint>
#include <string>
#include <string_view>

#include "io/pixels.h"

namespace shardloop::io {

struct PngReadOptions {
  /// Grey, grey and alpha, RGB or RGBA. With 0 it is the file's own, and a palette gives RGB or
  /// RGBA.
  int channels = 0;
  /// Whether to give uint16 rather than uint8. Either uses its whole range, whatever the file's.
  bool wide = false;
  std::int64_t max_samples = kMaxImageSamples;
};

Tensor decode_png(std::string_view bytes, const PngReadOptions& options = {});

/// `image` is uint8 or uint16, with 1 to 4 channels. `level` is zlib's.
std::string encode_png(const Tensor& image, int level = -1);

}  // namespace shardloop::io
