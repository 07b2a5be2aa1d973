#pragma once

// Resizing along one axis. Every method is a weighted sum of a few neighbours, so each is just a
// table of taps. Positions are worked out in float32, as TensorFlow's are, since a position that
// rounds the other way picks another pixel.

#include <cstdint>
#include <string_view>
#include <vector>

#include "ir/builder.h"
#include "shardloop/tensor.h"

namespace shardloop::ops {

/// For each output, the inputs that it is made of.
struct Taps {
  enum class Kind : std::uint8_t {
    kPick,  ///< One input, as it is and of any type.
    kLerp,  ///< Of two, as a + (b - a) * the second weight, so that a flat region stays flat.
    kSum,
  };

  Kind kind = Kind::kSum;
  std::int64_t inputs = 0;
  std::int64_t outputs = 0;
  std::int64_t count = 0;  ///< For each output. One with fewer repeats its last, with no weight.
  Dims indices;
  std::vector<float> weights;
};

/// How the pixels of an axis correspond before and after.
struct Stretch {
  std::int64_t inputs = 0;
  std::int64_t outputs = 0;
  bool align_corners = false;
  bool half_pixel_centers = false;
};

Taps nearest_taps(const Stretch& stretch);
Taps bilinear_taps(const Stretch& stretch);
Taps bicubic_taps(const Stretch& stretch);
Taps area_taps(const Stretch& stretch);

struct ResamplingKernel {
  std::string_view name;
  float radius;
  float (*weight)(float distance);
};

/// Throws InvalidArgumentError for a name that TensorFlow's ScaleAndTranslate lacks.
const ResamplingKernel& resampling_kernel(std::string_view name);

/// Input `i` moves to `i * scale + shift`. With `antialias`, shrinking widens the kernel.
Taps kernel_taps(const Stretch& stretch, const ResamplingKernel& kernel, float scale, float shift,
                 bool antialias);

/// The taps that carry a gradient back.
Taps transposed(const Taps& taps);

/// On the host, or as primitives. Unless the taps pick, the result is float32.
Tensor resample(const Tensor& x, int axis, const Taps& taps);
ir::Val resample(ir::Val x, int axis, const Taps& taps);

}  // namespace shardloop::ops
