#pragma once

// The forms of `shardloop/events.h` that only the summary ops need.

#include <array>
#include <cstdint>
#include <string>
#include <string_view>

#include "shardloop/tensor.h"

namespace shardloop::io {

/// One scalar for each tag.
std::string scalars_summary(const Tensor& tags, const Tensor& values);

/// `metadata` is a serialised SummaryMetadata.
std::string described_summary(std::string_view tag, const Tensor& tensor,
                              std::string_view metadata);

/// Red, green, blue and alpha.
using Color = std::array<std::uint8_t, 4>;

/// Pixels that are not finite get `bad_color`.
std::string images_summary(std::string_view tag, const Tensor& images, std::int64_t max_images,
                           const Color& bad_color);

/// TensorFlow 2's histogram: float64 [count, 3], where each row has the edges of one of `count`
/// equal buckets, and the number of values in it.
Tensor equal_buckets(const Tensor& values, std::int64_t count);

}  // namespace shardloop::io
