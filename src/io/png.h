#pragma once

#include <cstdint>
#include <span>
#include <string>

namespace shardloop::io {

/// A PNG of row-major pixels with 1 to 4 channels: grey, grey and alpha, RGB or RGBA. Throws
/// InvalidArgumentError for an image that is empty or beyond 1 GiB.
std::string encode_png(std::span<const std::uint8_t> pixels, std::int64_t height,
                       std::int64_t width, std::int64_t channels, int level = -1);

}  // namespace shardloop::io
