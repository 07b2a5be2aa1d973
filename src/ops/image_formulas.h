#pragma once

// The functions of `tf.image` that are formulas over other ops. Images end in the axes [height,
// width, channels]. The terms of ops/array_formulas.h apply.

#include <cstdint>

#include "shardloop/graph.h"

namespace shardloop::ops {

/// Floats run from 0 to 1, and integers from 0 to their type's greatest.
Value convert_image_type(const Value& images, DType dtype, bool saturate, const Name& name = {});

/// Each image as float32, with mean 0 and deviation 1. One of a single colour gives zeros.
Value standardize_images(const Value& images, const Name& name);

/// From each pixel to the one below, and to the one on its right.
struct PixelSteps {
  Value down;
  Value right;
};

/// For a batch of rank 4. The last row and column have steps of zero.
PixelSteps image_gradients(const Value& batch);
/// For a batch of rank 4. It adds a last axis, for downwards and to the right.
Value sobel_edges(const Value& batch);
Value total_variation(const Value& images);

/// The peak signal-to-noise ratio in decibels. `peak` is on the scale of `a`.
Value peak_signal_to_noise(const Value& a, const Value& b, const Value& peak);

struct SimilarityOptions {
  std::int64_t filter_size = 11;
  double filter_sigma = 1.5;
  double k1 = 0.01;
  double k2 = 0.03;
  bool for_each_window = false;
};

/// The index of Wang, Bovik, Sheikh and Simoncelli. `peak` is on the scale of `a`.
Value structural_similarity(const Value& a, const Value& b, const Value& peak,
                            const SimilarityOptions& options);

/// Rows for ImageProjectiveTransformV3. These turn anticlockwise about the centre, in radians.
Value rotation_transforms(const Value& angles, const Value& height, const Value& width);
/// Each of `moves` is a number of pixels to the right, and a number down.
Value translation_transforms(const Value& moves);

}  // namespace shardloop::ops
