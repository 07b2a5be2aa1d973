// Ops that read images at other places than their pixels: boxes, patches and projections.

#include <array>
#include <cmath>

#include "core/dtypes.h"
#include "ops/image_ops.h"

namespace shardloop::ops {
namespace {

using WarpValues = std::vector<Value>;

// CropAndResize.

ValueInfos infer_crops(const OpUse& op) {
  const Shape images = shape_like(op, 0, shape_of_rank(4));
  if (images[1] == 0 || images[2] == 0) invalid("images of {} have no pixels", images);
  const std::int64_t count = shape_like(op, 2, {shape_like(op, 1, {kUnknown, 4})[0]})[0];
  const auto& method = op.attr<std::string>("method");
  if (method != "bilinear" && method != "nearest") {
    invalid("'method' must be bilinear or nearest, not '{}'", method);
  }
  const Shape size = image_extent(op, 3);
  return {{DType::kFloat32, {count, size[0], size[1], images[3]}}};
}

// Where each box's crop reads along one axis, as [boxes, rows, 1] or [boxes, 1, columns].
struct CropPlaces {
  CropPlaces(const WarpValues& in, int axis) {
    const auto edge = [&](int column) { return gather(in[1], Dims{column}, 1); };
    const Value last = cast(gather(shape(in[0]), axis + 1) - 1, DType::kFloat32);
    const Value count = gather(in[3], axis);
    const Value gaps = cast(maximum(count - 1, 1), DType::kFloat32);
    const Value steps = cast(range(0, count), DType::kFloat32);
    const Value spread = edge(axis) * last + steps * ((edge(axis + 2) - edge(axis)) * last / gaps);
    const Value centred = 0.5 * (edge(axis) + edge(axis + 2)) * last;
    const Value all = expand_dims(select(count > 1, spread, centred), 2 - axis);
    inside = logical_and(all >= 0, all <= last);
    at = select(inside, all, 0);
  }

  Value inside;
  Value at;
};

WarpValues expand_crops(const WarpValues& in, const Attrs& attrs) {
  const CropPlaces rows(in, 0);
  const CropPlaces columns(in, 1);
  const Value sizes = shape(in[0], DType::kInt64);
  const Value pixels =
      reshape(in[0], stack({reduce_prod(gather(sizes, Dims{0, 1, 2})), gather(sizes, 3)}));
  const Value first_row = reshape(cast(in[2], DType::kInt64), Dims{-1, 1, 1}) * gather(sizes, 1);
  const auto read = [&](const Value& y, const Value& x) {
    const Value index =
        (first_row + cast(y, DType::kInt64)) * gather(sizes, 2) + cast(x, DType::kInt64);
    return cast(gather(pixels, index), DType::kFloat32);
  };
  const auto between = [](const Value& at, const auto& read_at) {
    const Value below = read_at(floor(at));
    return below + (read_at(ceil(at)) - below) * expand_dims(at - floor(at), 3);
  };
  const auto along_row = [&](const Value& y) {
    return between(columns.at, [&](const Value& x) { return read(y, x); });
  };
  const Value crops = std::get<std::string>(attrs.at("method")) == "nearest"
                          ? read(floor(rows.at + 0.5), floor(columns.at + 0.5))
                          : between(rows.at, along_row);
  return {select(expand_dims(logical_and(rows.inside, columns.inside), 3), crops,
                 std::get<double>(attrs.at("extrapolation_value")))};
}

// ExtractImagePatches.

// The window along the rows (axis 1) or columns (2).
struct PatchWindow {
  PatchWindow(const Attrs& attrs, int axis)
      : size(setting(attrs, "ksizes", axis)),
        stride(setting(attrs, "strides", axis)),
        rate(setting(attrs, "rates", axis)),
        reach(multiply_sizes(size - 1, rate) + 1),
        same(std::get<std::string>(attrs.at("padding")) == "SAME") {}

  static std::int64_t setting(const Attrs& attrs, const char* name, int axis) {
    const Dims& all = std::get<Dims>(attrs.at(name));
    if (all.size() != 4 || all[0] != 1 || all[3] != 1 || all[axis] < 1 || all[axis] > 1 << 20) {
      invalid("'{}' must be [1, rows, columns, 1], each from 1 to 2^20, not {}", name,
              to_string(all));
    }
    return all[axis];
  }

  /// Added to the image's size, it gives the number of places times the stride.
  std::int64_t slack() const { return stride - (same ? 1 : reach); }

  std::int64_t size;
  std::int64_t stride;
  std::int64_t rate;
  std::int64_t reach;
  bool same;
};

ValueInfos infer_patches(const OpUse& op) {
  const auto& padding = op.attr<std::string>("padding");
  if (padding != "SAME" && padding != "VALID") {
    invalid("'padding' must be SAME or VALID, not '{}'", padding);
  }
  Dims dims = shape_like(op, 0, shape_of_rank(4)).dims();
  for (const int axis : {1, 2}) {
    const PatchWindow window(op.attrs(), axis);
    dims[3] = multiply_sizes(dims[3], window.size);
    if (dims[axis] == kUnknown) continue;
    if (dims[axis] + window.slack() < 0) {
      invalid("a patch that spans {} does not fit images of {}", window.reach, op.shape(0));
    }
    dims[axis] = (dims[axis] + window.slack()) / window.stride;
  }
  return {{op.dtype(0), dims}};
}

WarpValues expand_patches(const WarpValues& in, const Attrs& attrs) {
  const Graph graph = in[0].graph();
  const Value sizes = shape(in[0]);
  const Value none = constant(graph, Dims{0, 0});
  Operands margins{none};
  WarpValues places;
  Operands result{gather(sizes, 0)};
  Value depth = gather(sizes, 3);
  for (const int axis : {1, 2}) {
    const PatchWindow window(attrs, axis);
    const Value count = floor_div(gather(sizes, axis) + window.slack(), window.stride);
    const Value extra =
        maximum((count - 1) * window.stride + window.reach - gather(sizes, axis), 0);
    margins.emplace_back(stack({floor_div(extra, 2), extra - floor_div(extra, 2)}));
    places.push_back(expand_dims(range(0, count) * window.stride, 1) +
                     range(0, constant(graph, window.size)) * window.rate);
    result.emplace_back(count);
    depth = depth * window.size;
  }
  margins.emplace_back(none);
  result.emplace_back(depth);
  const Value patches = gather(gather(pad(in[0], stack(margins)), places[1], 2), places[0], 1);
  return {reshape(transpose(patches, Dims{0, 1, 3, 2, 4, 5}), stack(result))};
}

// ImageProjectiveTransformV3.

ValueInfos infer_projection(const OpUse& op) {
  const Shape images = shape_like(op, 0, shape_of_rank(4));
  if (shape_like(op, 1, {kUnknown, 8})[0] != 1) shape_like(op, 1, {images[0], 8});
  op.expect_rank(3, 0);
  const auto& method = op.attr<std::string>("interpolation");
  if (method != "BILINEAR" && method != "NEAREST") {
    invalid("'interpolation' must be BILINEAR or NEAREST, not '{}'", method);
  }
  if (op.attr<std::string>("fill_mode") != "CONSTANT") {
    fail(ErrorCode::kUnimplemented, "the only 'fill_mode' is CONSTANT");
  }
  const Shape size = image_extent(op, 2);
  return {{op.dtype(0), {images[0], size[0], size[1], images[3]}}};
}

// One image, surrounded by a filler.
template <class T>
struct Backdrop {
  // Null outside, and so for coordinates that are not finite.
  const T* pixel(float y, float x) const {
    const bool inside =
        y >= 0 && x >= 0 && y < static_cast<double>(height) && x < static_cast<double>(width);
    if (!inside) return nullptr;
    return pixels +
           (static_cast<std::int64_t>(y) * width + static_cast<std::int64_t>(x)) * channels;
  }

  void nearest(float y, float x, T* to) const {
    const T* from = pixel(std::round(y), std::round(x));
    for (std::int64_t c = 0; c < channels; ++c) to[c] = from == nullptr ? filler : from[c];
  }

  void bilinear(float y, float x, T* to) const {
    const float top = std::floor(y);
    const float left = std::floor(x);
    const std::array from{pixel(top, left), pixel(top, left + 1), pixel(top + 1, left),
                          pixel(top + 1, left + 1)};
    if (from == std::array<const T*, 4>{}) return nearest(-1, -1, to);
    for (std::int64_t c = 0; c < channels; ++c) {
      const auto at = [&](int i) {
        return static_cast<float>(from[i] == nullptr ? filler : from[i][c]);
      };
      const auto row = [&](int i) { return (left + 1 - x) * at(i) + (x - left) * at(i + 1); };
      to[c] = static_cast<T>((top + 1 - y) * row(0) + (y - top) * row(2));
    }
  }

  const T* pixels;
  std::int64_t height;
  std::int64_t width;
  std::int64_t channels;
  T filler;
};

template <class T>
void project_images(const Tensors& in, bool nearest, Tensor& result) {
  const Shape& given = in[0].shape();
  Backdrop<T> image{in[0].data<T>().data(), given[1], given[2], given[3], T()};
  const auto filler = in[3].item<float>();
  image.filler = scalar_tensor(result.dtype(), double{filler}).item<T>();
  const Dims& sizes = result.shape().dims();
  T* to = result.data<T>().data();
  for (std::int64_t i = 0; i < sizes[0]; ++i, image.pixels += given[1] * given[2] * given[3]) {
    const float* t = &in[1].data<float>()[in[1].size() == 8 ? 0 : 8 * i];
    for (std::int64_t row = 0; row < sizes[1]; ++row) {
      for (std::int64_t column = 0; column < sizes[2]; ++column, to += sizes[3]) {
        const auto y = static_cast<float>(row);
        const auto x = static_cast<float>(column);
        const float depth = t[6] * x + t[7] * y + 1;
        (image.*(nearest ? &Backdrop<T>::nearest : &Backdrop<T>::bilinear))(
            (t[3] * x + t[4] * y + t[5]) / depth, (t[0] * x + t[1] * y + t[2]) / depth, to);
      }
    }
  }
}

Tensors project(const OpUse& op, const Tensors& in) {
  Tensor result = uninitialized_tensor(in[0].dtype(), infer_projection(op)[0].shape);
  visit_dtype(result.dtype(), [&]<class T>(std::type_identity<T>) {
    if constexpr (!std::same_as<T, std::string> && !std::same_as<T, bool>) {
      project_images<T>(in, op.attr<std::string>("interpolation") == "NEAREST", result);
    }
  });
  return {result};
}

}  // namespace

void define_warp_ops(OpTable& table) {
  constexpr TypeSet kFloat32{DType::kFloat32};
  table.push_back({
      .name = "CropAndResize",
      .inputs = {{"image", kNumbers},
                 own_type("boxes", kFloat32),
                 own_type("box_ind", kIndices),
                 static_input("crop_size", {DType::kInt32})},
      .attrs = {{"method", "bilinear"}, {"extrapolation_value", 0.0}},
      .infer = infer_crops,
      .expand = expand_crops,
  });
  table.push_back({
      .name = "ExtractImagePatches",
      .inputs = {{"images", kNumbers | kBools}},
      .attrs = {required("ksizes", Dims()), required("strides", Dims()), required("rates", Dims()),
                required("padding", "")},
      .infer = infer_patches,
      .expand = expand_patches,
  });
  table.push_back({
      .name = "ImageProjectiveTransformV3",
      .inputs = {{"images", kNumbers},
                 own_type("transforms", kFloat32),
                 static_input("output_shape"),
                 own_type("fill_value", kFloat32)},
      .attrs = {required("interpolation", ""), {"fill_mode", "CONSTANT"}},
      .infer = infer_projection,
      .gradient = [](const GradientContext& /*c*/) -> Gradients {
        fail(ErrorCode::kUnimplemented,
             "a projective transform has no gradient; use stop_gradient");
      },
      .host = project,
  });
}

}  // namespace shardloop::ops
