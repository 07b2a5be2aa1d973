#include "ops/image_formulas.h"

#include <cmath>
#include <numbers>
#include <numeric>

#include "core/dtypes.h"
#include "ops/array_formulas.h"
#include "ops/number_ranges.h"
#include "ops/rules.h"
#include "shardloop/spatial.h"

namespace shardloop::ops {
namespace {

Dims image_axes() { return {-3, -2, -1}; }

// The sizes of one image, and those of the axes before them.
Value own_sizes(const Value& images) {
  return slice(shape(images), stack({rank(images) - 3}), {3});
}
Value batch_sizes(const Value& images) {
  return slice(shape(images), {0}, stack({rank(images) - 3}));
}

// The images without their first or last row (axis 0) or column (axis 1).
Value without_edge(const Value& images, int axis, bool first) {
  // The subscripts are an ellipsis, the rows, the columns and the channels.
  constexpr std::int64_t kAll = 0b1110;
  const std::int64_t others = kAll - (std::int64_t{2} << axis);
  return call("StridedSlice", {images, Dims(4, 1), Dims(4, -1), Dims(4, 1)},
              {{"ellipsis_mask", std::int64_t{1}},
               {"begin_mask", first ? others : kAll},
               {"end_mask", first ? kAll : others}});
}

Value steps_along(const Value& images, int axis) {
  return without_edge(images, axis, true) - without_edge(images, axis, false);
}

// Each channel under each of the filters, which are [height, width, 1, filters].
Value filter_channels(const Value& batch, const Tensor& filters) {
  const Value own = cast(constant(batch.graph(), filters), batch.dtype());
  return depthwise_conv2d(batch, tile(own, stack({1, 1, gather(shape(batch), 3), 1})));
}

Tensor gaussian_window(std::int64_t size, double sigma) {
  if (size < 1) invalid("'filter_size' cannot be {}", size);
  Tensor window(DType::kFloat64, {size, size, 1, 1});
  const std::span<double> weights = window.data<double>();
  // Less that of the middle, so that a narrow bell does not vanish.
  const auto square_at = [&](std::int64_t i) {
    const double offset = static_cast<double>(2 * i + 1 - size) / 2;
    return offset * offset - (size % 2 == 0 ? 0.25 : 0);
  };
  for (std::int64_t i = 0; i < window.size(); ++i) {
    weights[i] = std::exp(-0.5 * (square_at(i / size) + square_at(i % size)) / (sigma * sigma));
  }
  const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
  for (double& weight : weights) weight /= total;
  return window;
}

Value float_images(const Value& images) {
  return convert_image_type(images, DType::kFloat32, false);
}

Value affine_transforms(Operands columns) {
  columns.insert(columns.end(), 2, zeros_like(columns[0]));
  return stack(columns, 1);
}

}  // namespace

Value convert_image_type(const Value& images, DType dtype, bool saturate, const Name& name) {
  const NumberRange from = number_range(images.dtype());
  const NumberRange to = number_range(dtype);
  const auto computed = [](DType type) { return is_stored_only(type) ? DType::kFloat32 : type; };
  const auto convert = saturate ? saturate_cast : as_type;
  if (!to.whole) {
    if (!from.whole) return as_type(images, dtype, name);
    return as_type(cast(images, computed(dtype)) * (1 / from.high), dtype, name);
  }
  if (!from.whole) {
    // The half gives the greatest integer a share of the floats, and keeps 1 in range.
    return convert(as_type(images, computed(images.dtype())) * (to.high + 0.5), dtype, name);
  }
  const std::int64_t ratio = std::int64_t{1} << std::abs(from.digits - to.digits);
  if (from.digits > to.digits) return convert(floor_div(images, ratio), dtype, name);
  const Value wide = convert(images, dtype, {});
  return as_type((dtype == DType::kUInt64 ? cast(wide, DType::kInt64) : wide) * ratio, dtype, name);
}

Value standardize_images(const Value& images, const Name& name) {
  const Value x = as_type(images, DType::kFloat32);
  const Value centred = x - reduce_mean(x, image_axes(), {.keepdims = true});
  const Value deviation = sqrt(reduce_mean(square(centred), image_axes(), {.keepdims = true}));
  const Value least = rsqrt(cast(reduce_prod(own_sizes(x)), DType::kFloat32));
  return divide(centred, maximum(deviation, least), name);
}

PixelSteps image_gradients(const Value& batch) {
  return {pad(steps_along(batch, 0), Tensor::of({4, 2}, Dims{0, 0, 0, 1, 0, 0, 0, 0})),
          pad(steps_along(batch, 1), Tensor::of({4, 2}, Dims{0, 0, 0, 0, 0, 1, 0, 0}))};
}

Value sobel_edges(const Value& batch) {
  const Tensor filters = Tensor::of<double>(
      {3, 3, 1, 2}, {-1, -1, -2, 0, -1, 1, 0, -2, 0, 0, 0, 2, 1, -1, 2, 0, 1, 1});
  const Value framed = call("MirrorPad", {batch, Tensor::of({4, 2}, Dims{0, 0, 1, 1, 1, 1, 0, 0})},
                            {{"mode", std::string("REFLECT")}});
  return reshape(filter_channels(framed, filters), concat({shape(batch), {2}}, 0));
}

Value total_variation(const Value& images) {
  const Value down = reduce_sum(abs(steps_along(images, 0)), image_axes());
  return down + reduce_sum(abs(steps_along(images, 1)), image_axes());
}

Value peak_signal_to_noise(const Value& a, const Value& b, const Value& peak) {
  const Value signal = float_images(as_type(peak, a.dtype()));
  const Value noise =
      reduce_mean(squared_difference(float_images(a), float_images(b)), image_axes());
  return (2 * log(signal) - log(noise)) * (10 / std::numbers::ln10);
}

Value structural_similarity(const Value& a, const Value& b, const Value& peak,
                            const SimilarityOptions& options) {
  const Tensor window = gaussian_window(options.filter_size, options.filter_sigma);
  const auto local_mean = [&](const Value& images) {
    const Value batch = reshape(images, concat({{-1}, own_sizes(images)}, 0));
    const Value means = filter_channels(batch, window);
    return reshape(means, concat({batch_sizes(images), own_sizes(means)}, 0));
  };
  const Value x = float_images(a);
  const Value y = float_images(b);
  const Value signal = float_images(as_type(peak, a.dtype()));
  const Value c1 = square(options.k1 * signal);
  const Value c2 = square(options.k2 * signal);
  const Value mean_x = local_mean(x);
  const Value mean_y = local_mean(y);
  const Value product = mean_x * mean_y;
  const Value squares = mean_x * mean_x + mean_y * mean_y;
  const Value covariance = local_mean(x * y) - product;
  const Value variances = local_mean(x * x + y * y) - squares;
  const Value index =
      (2 * product + c1) / (squares + c1) * (2 * covariance + c2) / (variances + c2);
  return reduce_mean(index, options.for_each_window ? Dims{-1} : image_axes());
}

Value rotation_transforms(const Value& angles, const Value& height, const Value& width) {
  const Value each = reshape(angles, {-1});
  const Value c = cos(each);
  const Value s = sin(each);
  const Value y = (as_type(height, DType::kFloat32) - 1) / 2;
  const Value x = (as_type(width, DType::kFloat32) - 1) / 2;
  return affine_transforms({c, -s, x - (c * x - s * y), s, c, y - (s * x + c * y)});
}

Value translation_transforms(const Value& moves) {
  const std::vector<Value> back = unstack(-reshape(moves, {-1, 2}), 1);
  const Value one = ones_like(back[0]);
  const Value zero = zeros_like(back[0]);
  return affine_transforms({one, zero, back[0], zero, one, back[1]});
}

}  // namespace shardloop::ops
