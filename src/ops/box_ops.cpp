// Ops that choose and draw boxes. A box is its top, left, bottom and right, as shares of the image.

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "ops/image_ops.h"

namespace shardloop::ops {
namespace {

constexpr std::int64_t kMaxCropAttempts = 1'000'000;

// SplitMix64. How many numbers a crop takes depends on its luck, which kRandom cannot express.
class CropDice {
 public:
  explicit CropDice(const Dims& keys) {
    for (const std::int64_t key : keys) state_ = next() ^ static_cast<std::uint64_t>(key);
  }

  double share() { return static_cast<double>(next() >> 11U) * 0x1p-53; }
  /// From 0 up to `limit`, or 0 if that leaves nothing.
  std::int64_t below(std::int64_t limit) {
    return limit > 0 ? static_cast<std::int64_t>(next() % static_cast<std::uint64_t>(limit)) : 0;
  }

 private:
  std::uint64_t next() {
    std::uint64_t bits = state_ += 0x9e3779b97f4a7c15U;
    bits = (bits ^ (bits >> 30U)) * 0xbf58476d1ce4e5b9U;
    bits = (bits ^ (bits >> 27U)) * 0x94d049bb133111ebU;
    return bits ^ (bits >> 31U);
  }

  std::uint64_t state_ = 0;
};

struct PixelBox {
  double area() const {
    return static_cast<double>(std::max<std::int64_t>(bottom - top, 0)) *
           static_cast<double>(std::max<std::int64_t>(right - left, 0));
  }
  PixelBox within(const PixelBox& other) const {
    return {std::max(top, other.top), std::max(left, other.left), std::min(bottom, other.bottom),
            std::min(right, other.right)};
  }

  std::int64_t top = 0;
  std::int64_t left = 0;
  std::int64_t bottom = 0;
  std::int64_t right = 0;
};

// Rounds toward zero. A corner that is far out, or NaN, ends up just far enough.
PixelBox in_pixels(const float* box, std::int64_t height, std::int64_t width) {
  const auto at = [&](int corner, std::int64_t size) {
    const float place = box[corner] * static_cast<float>(size);
    return static_cast<std::int64_t>(place > -0x1p40F ? std::min(place, 0x1p40F) : -0x1p40F);
  };
  return {at(0, height), at(1, width), at(2, height), at(3, width)};
}

std::array<double, 2> positive_range(const OpUse& op, std::string_view name, double most) {
  const auto& range = op.attr<std::vector<double>>(name);
  const auto fits = [&](double bound) { return bound > 0 && bound <= most; };
  if (range.size() != 2 || !std::ranges::all_of(range, fits)) {
    invalid("'{}' must be two numbers above 0, and at most {}", name, most);
  }
  return {range[0], range[1]};
}

// As in TensorFlow, it is the height that is uniform, among those that the shape and areas allow.
std::optional<PixelBox> try_crop(const PixelBox& image, double aspect, std::array<double, 2> shares,
                                 CropDice& dice) {
  const double least = shares[0] * image.area();
  const double most = shares[1] * image.area();
  const auto width_at = [&](std::int64_t rows) {
    return std::llrint(static_cast<double>(rows) * aspect);
  };
  const auto area_at = [&](std::int64_t rows) {
    return PixelBox{0, 0, rows, width_at(rows)}.area();
  };
  const auto fitting =
      static_cast<std::int64_t>((static_cast<double>(image.right) + 0.4999) / aspect);
  const auto tallest =
      std::min<std::int64_t>({std::llrint(std::sqrt(most / aspect)), fitting, image.bottom});
  std::int64_t height = std::min<std::int64_t>(std::llrint(std::sqrt(least / aspect)), tallest);
  height += dice.below(tallest - height + 1);
  if (area_at(height) < least) ++height;
  if (area_at(height) > most) --height;
  const std::int64_t width = width_at(height);
  if (area_at(height) < least || area_at(height) > most || height > image.bottom ||
      width > image.right) {
    return std::nullopt;
  }
  const std::int64_t top = dice.below(image.bottom - height);
  const std::int64_t left = dice.below(image.right - width);
  return PixelBox{top, left, top + height, left + width};
}

std::vector<PixelBox> objects_in(const OpUse& op, const Tensor& boxes, const PixelBox& image) {
  const std::span<const float> corners = boxes.data<float>();
  if (!std::ranges::all_of(corners, [](float corner) { return corner >= 0 && corner <= 1; })) {
    invalid("'bounding_boxes' must be from 0 to 1, but is {}", to_string(boxes));
  }
  if (corners.empty() && !op.attr<bool>("use_image_if_no_bounding_boxes")) {
    invalid("there are no boxes; set 'use_image_if_no_bounding_boxes' to allow that");
  }
  if (corners.empty()) return {image};
  std::vector<PixelBox> objects;
  for (std::size_t i = 0; i < corners.size(); i += 4) {
    objects.push_back(in_pixels(&corners[i], image.bottom, image.right));
  }
  return objects;
}

ValueInfos infer_distorted_box(const OpUse& op) {
  shape_like(op, 0, {3});
  shape_like(op, 1, {kUnknown, kUnknown, 4});
  op.expect_rank(2, 0);
  if (!op.def().random) shape_like(op, 3, {2});
  positive_range(op, "area_range", 1);
  if (std::ranges::min(positive_range(op, "aspect_ratio_range", 1e6)) < 1e-6) {
    invalid("'aspect_ratio_range' must be at least 1e-6");
  }
  const auto attempts = op.attr<std::int64_t>("max_attempts");
  if (attempts < 1 || attempts > kMaxCropAttempts) {
    invalid("'max_attempts' must be from 1 to {}, not {}", kMaxCropAttempts, attempts);
  }
  // The channels are never cropped, and knowing that keeps their number in a slice's shape.
  return {{op.dtype(0), {3}, KnownInts{{}, {}, 0}},
          {op.dtype(0), {3}, KnownInts{{}, {}, -1}},
          {DType::kFloat32, {1, 1, 4}}};
}

PixelBox distorted_box(const OpUse& op, const Tensors& in, const PixelBox& image) {
  const auto covered = in[2].item<float>();
  if (!(covered >= 0)) invalid("'min_object_covered' cannot be {}", covered);
  const std::vector<PixelBox> objects = objects_in(op, in[1], image);
  CropDice dice(op.def().random
                    ? Dims{op.attr<std::int64_t>("seed"), op.attr<std::int64_t>("seed2"),
                           in[3].item<std::int64_t>(), in[4].item<std::int64_t>()}
                    : index_values(in[3]));
  const auto& aspects = op.attr<std::vector<double>>("aspect_ratio_range");
  const std::array<double, 2> shares = positive_range(op, "area_range", 1);
  for (std::int64_t left = op.attr<std::int64_t>("max_attempts"); left > 0; --left) {
    const double aspect = std::lerp(aspects[0], aspects[1], dice.share());
    const std::optional<PixelBox> crop = try_crop(image, aspect, shares, dice);
    const auto is_kept = [&](const PixelBox& object) {
      return object.area() > 0 &&
             static_cast<float>(object.within(*crop).area() / object.area()) >= covered;
    };
    if (crop && std::ranges::any_of(objects, is_kept)) return *crop;
  }
  return image;
}

Tensors sample_box(const OpUse& op, const Tensors& in) {
  const Dims size = index_values(in[0]);
  if (std::min(size[0], size[1]) < 1 ||
      std::max(size[0], size[1]) > std::numeric_limits<std::int32_t>::max()) {
    invalid("'image_size' cannot be {}", to_string(size));
  }
  const PixelBox crop = distorted_box(op, in, {0, 0, size[0], size[1]});
  const auto share = [&](std::int64_t place, int axis) {
    return static_cast<float>(place) / static_cast<float>(size[axis]);
  };
  return {index_tensor(op.dtype(0), {3}, {crop.top, crop.left, 0}),
          index_tensor(op.dtype(0), {3}, {crop.bottom - crop.top, crop.right - crop.left, -1}),
          Tensor::of<float>({1, 1, 4}, {share(crop.top, 0), share(crop.left, 1),
                                        share(crop.bottom, 0), share(crop.right, 1)})};
}

ValueInfos infer_drawn_boxes(const OpUse& op) {
  const Shape images = shape_like(op, 0, shape_of_rank(4));
  if (images[3] == 0 || images[3] == 2 || images[3] > 4) {
    invalid("'images' must have 1, 3 or 4 channels, but has shape {}", images);
  }
  shape_like(op, 1, {images[0], kUnknown, 4});
  if (op.input_count() > 2) {
    const Shape colors = shape_like(op, 2, shape_of_rank(2));
    if (colors[1] != kUnknown && colors[1] < images[3]) {
      invalid("colours of {} are too short for images of {}", colors, images);
    }
  }
  return {{op.dtype(0), images}};
}

// Each edge that lies within the image.
void draw_box(const PixelBox& box, const float* color, const Shape& shape, float* image) {
  const PixelBox seen = box.within({0, 0, shape[1] - 1, shape[2] - 1});
  if (seen.top > seen.bottom || seen.left > seen.right) return;
  const auto paint = [&](std::int64_t y, std::int64_t x) {
    std::copy_n(color, shape[3], image + (y * shape[2] + x) * shape[3]);
  };
  for (std::int64_t x = seen.left; x <= seen.right; ++x) {
    if (seen.top == box.top) paint(box.top, x);
    if (seen.bottom == box.bottom) paint(box.bottom, x);
  }
  for (std::int64_t y = seen.top; y <= seen.bottom; ++y) {
    if (seen.left == box.left) paint(y, box.left);
    if (seen.right == box.right) paint(y, box.right);
  }
}

Tensors draw_boxes(const OpUse& /*op*/, const Tensors& in) {
  // Yellow, blue, red, lime, purple, olive, maroon, navy, aqua and fuchsia.
  static const Tensor usual = Tensor::of<float>(
      {10, 4}, {1,   1,   0, 1, 0,   0, 1, 1, 1, 0, 0,   1, 0, 1, 0, 1, 0.5, 0, 0.5, 1,
                0.5, 0.5, 0, 1, 0.5, 0, 0, 1, 0, 0, 0.5, 1, 0, 1, 1, 1, 1,   0, 1,   1});
  const Tensor& colors = in.size() > 2 && in[2].size() > 0 ? in[2] : usual;
  Tensor images = in[0].clone();
  const Shape& shape = images.shape();
  const std::int64_t each = in[1].shape()[1];
  for (std::int64_t i = 0; images.size() > 0 && i < shape[0] * each; ++i) {
    draw_box(in_pixels(&in[1].data<float>()[4 * i], shape[1] - 1, shape[2] - 1),
             &colors.data<float>()[i % each % colors.shape()[0] * colors.shape()[1]], shape,
             &images.data<float>()[i / each * shape[1] * shape[2] * shape[3]]);
  }
  return {images};
}

}  // namespace

void define_box_ops(OpTable& table) {
  constexpr TypeSet kFloat32{DType::kFloat32};
  graph::OpDef sampler{
      .name = "StatelessSampleDistortedBoundingBox",
      .inputs = {{"image_size", kIndices},
                 own_type("bounding_boxes", kFloat32),
                 own_type("min_object_covered", kFloat32),
                 own_type("seed", kIndices)},
      .attrs = {{"aspect_ratio_range", std::vector{0.75, 1.33}},
                {"area_range", std::vector{0.05, 1.0}},
                {"max_attempts", std::int64_t{100}},
                {"use_image_if_no_bounding_boxes", false}},
      .infer = infer_distorted_box,
      .gradient = no_gradient,
      .host = sample_box,
  };
  table.push_back(sampler);
  sampler.name = "SampleDistortedBoundingBoxV2";
  sampler.inputs.pop_back();
  sampler.attrs.insert(sampler.attrs.end(),
                       {{"seed", std::int64_t{0}}, {"seed2", std::int64_t{0}}});
  sampler.random = true;
  table.push_back(sampler);

  graph::OpDef painter{
      .name = "DrawBoundingBoxes",
      .inputs = {{"images", kFloat32}, {"boxes"}},
      .infer = infer_drawn_boxes,
      .gradient = no_gradient,
      .host = draw_boxes,
  };
  table.push_back(painter);
  painter.name = "DrawBoundingBoxesV2";
  painter.inputs.push_back({"colors"});
  table.push_back(painter);
}

}  // namespace shardloop::ops
