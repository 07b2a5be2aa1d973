#pragma once

// Images of any format that we read. Their first bytes say which, whatever the caller expects:
// public data sets have PNGs that are named as JPEGs.

#include <string_view>

#include "io/jpeg.h"

namespace shardloop::io {

/// `dtype` is uint8, uint16, or float32 from 0 to 1. For a PNG, only the options `channels` and
/// `max_samples` count, and one that would change the shape is refused.
Tensor decode_image(std::string_view bytes, DType dtype, const JpegReadOptions& options = {});

}  // namespace shardloop::io
