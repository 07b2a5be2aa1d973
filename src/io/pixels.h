#pragma once

// What the codecs share. An image is a tensor of [height, width, channels].

#include <cstdint>

#include "core/errors.h"
#include "core/tensors.h"

namespace shardloop::io {

/// The most samples, or height × width × channels, in an image that is read or written. A small
/// file can claim a huge image, so this is checked before anything is allocated.
inline constexpr std::int64_t kMaxImageSamples = std::int64_t{1} << 29U;

inline void expect_image_size(const Shape& shape, std::int64_t limit = kMaxImageSamples) {
  if (shape.elements() == 0) invalid("an image of {} is empty", shape);
  if (shape.elements() > limit) {
    invalid("an image of {} is beyond the limit of {} samples", shape, limit);
  }
}

}  // namespace shardloop::io
