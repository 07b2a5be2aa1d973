// Ops between images and the bytes of JPEGs and PNGs.

#include <algorithm>

#include "io/images.h"
#include "io/png.h"
#include "ops/image_ops.h"

namespace shardloop::ops {
namespace {

bool has_attr(const OpUse& op, std::string_view name) { return op.attrs().contains(name); }

DType sample_type(const OpUse& op) {
  if (!has_attr(op, "dtype")) return DType::kUInt8;
  const TypeSet types{DType::kUInt8, DType::kUInt16};
  const bool any_format = op.def().name == "DecodeImage";
  return dtype_attr(op, "dtype", any_format ? types | TypeSet{DType::kFloat32} : types);
}

io::JpegReadOptions read_options(const OpUse& op) {
  const auto channels = op.attr<std::int64_t>("channels");
  if (channels < 0 || channels == 2 || channels > 4) {
    invalid("'channels' must be 0, 1, 3 or 4, not {}", channels);
  }
  if (!has_attr(op, "ratio")) return {.channels = static_cast<int>(channels)};
  const auto ratio = op.attr<std::int64_t>("ratio");
  if (ratio != 1 && ratio != 2 && ratio != 4 && ratio != 8) {
    invalid("'ratio' must be 1, 2, 4 or 8, not {}", ratio);
  }
  const auto& method = op.attr<std::string>("dct_method");
  if (!method.empty() && method != "INTEGER_FAST" && method != "INTEGER_ACCURATE") {
    invalid("'dct_method' must be empty, INTEGER_FAST or INTEGER_ACCURATE, not '{}'", method);
  }
  return {.channels = static_cast<int>(channels),
          .ratio = static_cast<int>(ratio),
          .fancy_upscaling = op.attr<bool>("fancy_upscaling"),
          .accurate = method == "INTEGER_ACCURATE",
          .recover = op.attr<bool>("try_recover_truncated"),
          .acceptable_fraction = op.attr<double>("acceptable_fraction")};
}

ValueInfos infer_decoded(const OpUse& op) {
  op.expect_rank(0, 0);
  const int channels = read_options(op).channels;
  // TensorFlow leaves room for a GIF's frames, and programs test for that or set the shape.
  if (has_attr(op, "expand_animations") && op.attr<bool>("expand_animations")) {
    return {{sample_type(op), Shape::unknown()}};
  }
  Dims dims{kUnknown, kUnknown, channels == 0 ? kUnknown : channels};
  if (op.input_count() > 1) {
    shape_like(op, 1, {4});
    const std::optional<Dims> window = op.ints(1);
    if (window && (*window)[2] > 0 && (*window)[3] > 0)
      dims = {(*window)[2], (*window)[3], dims[2]};
  }
  return {{sample_type(op), dims}};
}

Tensors decode_one_image(const OpUse& op, const Tensors& in) {
  io::JpegReadOptions options = read_options(op);
  if (in.size() > 1) std::ranges::copy(index_values(in[1]), options.window.emplace().begin());
  return {io::decode_image(texts(in[0])[0], sample_type(op), options)};
}

void define_decoder(OpTable& table, std::string_view name, std::vector<graph::AttrDef> attrs) {
  attrs.push_back({"channels", std::int64_t{0}});
  table.push_back({
      .name = name,
      .inputs = {text_input("contents")},
      .attrs = std::move(attrs),
      .infer = infer_decoded,
      .gradient = no_gradient,
      .host = decode_one_image,
  });
}

io::JpegWriteOptions write_options(const OpUse& op) {
  const auto& format = op.attr<std::string>("format");
  const std::int64_t channels = op.shape(0).has_rank() ? op.shape(0)[2] : kUnknown;
  if (!format.empty() && format != "grayscale" && format != "rgb") {
    invalid("'format' must be empty, grayscale or rgb, not '{}'", format);
  }
  if (!format.empty() && channels != kUnknown && channels != (format == "rgb" ? 3 : 1)) {
    invalid("the format {} does not fit an image of {}", format, op.shape(0));
  }
  const auto& unit = op.attr<std::string>("density_unit");
  if (unit != "in" && unit != "cm") invalid("'density_unit' must be in or cm, not '{}'", unit);
  return {.quality = op.attr<std::int64_t>("quality"),
          .progressive = op.attr<bool>("progressive"),
          .optimize_size = op.attr<bool>("optimize_size"),
          .chroma_downsampling = op.attr<bool>("chroma_downsampling"),
          .density_per_cm = unit == "cm",
          .x_density = op.attr<std::int64_t>("x_density"),
          .y_density = op.attr<std::int64_t>("y_density"),
          .xmp_metadata = op.attr<std::string>("xmp_metadata")};
}

ValueInfos infer_jpeg(const OpUse& op) {
  op.expect_rank(0, 3);
  if (op.input_count() > 1) {
    op.expect_rank(1, 0);
  } else {
    write_options(op);
  }
  return {{DType::kString, {}}};
}

ValueInfos infer_pngs(const OpUse& op) {
  op.expect_rank(0, 3, Shape::kMaxRank);
  if (!op.shape(0).has_rank()) return {{DType::kString, Shape::unknown()}};
  const Dims& dims = op.shape(0).dims();
  return {{DType::kString, Dims(dims.begin(), dims.end() - 3)}};
}

Tensors encode_pngs(const OpUse& op, const Tensors& in) {
  const Shape& shape = in[0].shape();
  const Shape each{shape[-3], shape[-2], shape[-1]};
  const auto level =
      static_cast<int>(std::clamp<std::int64_t>(op.attr<std::int64_t>("compression"), -2, 10));
  Tensor result(DType::kString, infer_pngs(op)[0].shape);
  const Tensor images = in[0].reshaped(with_axis(each, 0, result.size()));
  for (std::int64_t i = 0; i < result.size(); ++i) {
    result.data<std::string>()[i] = io::encode_png(images.rows(i, i + 1).reshaped(each), level);
  }
  return {result};
}

void define_encoders(OpTable& table) {
  table.push_back({
      .name = "EncodeJpeg",
      .inputs = {{"image", {DType::kUInt8}}},
      .attrs = {{"format", ""},
                {"quality", std::int64_t{95}},
                {"progressive", false},
                {"optimize_size", false},
                {"chroma_downsampling", true},
                {"density_unit", "in"},
                {"x_density", std::int64_t{300}},
                {"y_density", std::int64_t{300}},
                {"xmp_metadata", ""}},
      .infer = infer_jpeg,
      .gradient = no_gradient,
      .host = [](const OpUse& op, const Tensors& in) -> Tensors {
        return {Tensor::scalar(io::encode_jpeg(in[0], write_options(op)))};
      },
  });
  table.push_back({
      .name = "EncodeJpegVariableQuality",
      .inputs = {{"images", {DType::kUInt8}}, own_type("quality", kIndices)},
      .infer = infer_jpeg,
      .gradient = no_gradient,
      .host = [](const OpUse& /*op*/, const Tensors& in) -> Tensors {
        return {Tensor::scalar(io::encode_jpeg(in[0], {.quality = index_values(in[1])[0]}))};
      },
  });
  table.push_back({
      .name = "EncodePng",
      .inputs = {{"image", {DType::kUInt8, DType::kUInt16}}},
      .attrs = {{"compression", std::int64_t{-1}}},
      .infer = infer_pngs,
      .gradient = no_gradient,
      .host = encode_pngs,
  });
}

}  // namespace

void define_codec_ops(OpTable& table) {
  const std::vector<graph::AttrDef> jpeg{{"ratio", std::int64_t{1}},
                                         {"fancy_upscaling", true},
                                         {"try_recover_truncated", false},
                                         {"acceptable_fraction", 1.0},
                                         {"dct_method", ""}};
  define_decoder(table, "DecodeJpeg", jpeg);
  define_decoder(table, "DecodeAndCropJpeg", jpeg);
  table.back().inputs.push_back(own_type("crop_window", kIndices));
  define_decoder(table, "DecodePng", {{"dtype", DType::kUInt8}});
  define_decoder(table, "DecodeImage", {{"dtype", DType::kUInt8}, {"expand_animations", true}});
  table.push_back({
      .name = "ExtractJpegShape",
      .inputs = {text_input("contents")},
      .attrs = {{"output_type", DType::kInt32}},
      .infer = [](const OpUse& op) -> ValueInfos {
        op.expect_rank(0, 0);
        return {{dtype_attr(op, "output_type", kIndices), {3}}};
      },
      .gradient = no_gradient,
      .host = [](const OpUse& op, const Tensors& in) -> Tensors {
        return {index_tensor(op.attr<DType>("output_type"), {3}, io::jpeg_shape(texts(in[0])[0]))};
      },
  });
  define_encoders(table);
}

}  // namespace shardloop::ops
