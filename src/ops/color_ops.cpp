// Ops on the colours of images. Hue, saturation and value each run from 0 to 1.

#include "ops/image_ops.h"

namespace shardloop::ops {
namespace {

using Channels = std::vector<Value>;

Channels channels_of(const Value& images) {
  const Attrs attrs{{"num", std::int64_t{3}}, {"axis", std::int64_t{-1}}};
  return call_in(images.graph(), "Unpack", {images}, attrs, {}).outputs();
}

// Zero unless `y` is positive, and with a finite gradient there too.
Value share_of(const Value& x, const Value& y) { return select(y > 0, x / select(y > 0, y, 1), 0); }

// A colour as its hue and the bounds of its channels.
struct Hexcone {
  explicit Hexcone(const Value& images)
      : rgb(channels_of(images)),
        most(maximum(maximum(rgb[0], rgb[1]), rgb[2])),
        least(minimum(minimum(rgb[0], rgb[1]), rgb[2])),
        chroma(most - least) {}

  Value saturation() const { return share_of(chroma, most); }

  Value hue() const {
    const Value sixths = select(
        equal(rgb[0], most), rgb[1] - rgb[2],
        select(equal(rgb[1], most), rgb[2] - rgb[0] + 2 * chroma, rgb[0] - rgb[1] + 4 * chroma));
    const Value turn = share_of(sixths, 6 * chroma);
    return select(turn < 0, turn + 1, turn);
  }

  Channels rgb;
  Value most;
  Value least;
  Value chroma;
};

// The images whose channels run from `least` to `least + chroma`.
Value with_hue(const Value& hue, const Value& least, const Value& chroma) {
  const Value sixths = hue * 6;
  const auto channel = [&](const Value& ramp) {
    return least + chroma * clip_by_value(ramp, 0, 1);
  };
  return stack(
      {channel(abs(sixths - 3) - 1), channel(2 - abs(sixths - 2)), channel(2 - abs(sixths - 4))},
      -1);
}

Value rgb_to_hsv(const Channels& in) {
  const Hexcone color(in[0]);
  return stack({color.hue(), color.saturation(), color.most}, -1);
}

Value hsv_to_rgb(const Channels& in) {
  const Channels hsv = channels_of(in[0]);
  return with_hue(hsv[0], (1 - hsv[1]) * hsv[2], hsv[1] * hsv[2]);
}

Value turn_hue(const Channels& in) {
  const Hexcone color(in[0]);
  const Value hue = color.hue() + cast(in[1], in[0].dtype());
  return with_hue(hue - floor(hue), color.least, color.chroma);
}

// Keeping the hue keeps each channel's share of the way down from the greatest.
Value scale_saturation(const Channels& in) {
  const Hexcone color(in[0]);
  const Value saturation = clip_by_value(color.saturation() * cast(in[1], in[0].dtype()), 0, 1);
  const Value stretch = share_of(saturation * color.most, color.chroma);
  const auto channel = [&](int i) { return color.most - (color.most - color.rgb[i]) * stretch; };
  return stack({channel(0), channel(1), channel(2)}, -1);
}

Value scale_contrast(const Channels& in) {
  const Value mean = reduce_mean(in[0], Dims{-3, -2}, {.keepdims = true});
  return (in[0] - mean) * cast(in[1], in[0].dtype()) + mean;
}

ValueInfos infer_colors(const OpUse& op) {
  const bool adjusts = op.input_count() > 1;
  op.expect_rank(0, adjusts ? 3 : 1, Shape::kMaxRank);
  if (adjusts) op.expect_rank(1, 0);
  const Shape& shape = op.shape(0);
  if (!shape.has_rank() || op.def().name == "AdjustContrastv2") return like_first_input(op);
  const Shape colors = shape_like(op, 0, with_size(shape, shape.rank() - 1, 3));
  return {{op.dtype(0), adjusts ? shape : colors}};
}

void define_color_op(OpTable& table, std::string_view name, Value (*formula)(const Channels&),
                     std::string_view amount = {}) {
  table.push_back({
      .name = name,
      .inputs = {{"images", kFloats}},
      .infer = infer_colors,
      .expand = [=](const Channels& in, const Attrs& /*attrs*/) { return Channels{formula(in)}; },
  });
  if (!amount.empty()) table.back().inputs.push_back(own_type(amount, {DType::kFloat32}));
}

}  // namespace

void define_color_ops(OpTable& table) {
  define_color_op(table, "RGBToHSV", rgb_to_hsv);
  define_color_op(table, "HSVToRGB", hsv_to_rgb);
  // TensorFlow declares it to have none.
  table.back().gradient = no_gradient;
  define_color_op(table, "AdjustHue", turn_hue, "delta");
  define_color_op(table, "AdjustSaturation", scale_saturation, "scale");
  define_color_op(table, "AdjustContrastv2", scale_contrast, "contrast_factor");
}

}  // namespace shardloop::ops
