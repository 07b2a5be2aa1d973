// Ops that resize batches of images, and their gradients. Each is lowered where shapes are static,
// as in a model, and has a host rule for a pipeline in which every picture has its own size.

#include <array>

#include "ops/image_ops.h"
#include "ops/resampling.h"

namespace shardloop::ops {
namespace {

struct ResizeMethod {
  std::string_view name;
  std::string_view gradient;
  /// Null for ScaleAndTranslate.
  Taps (*taps)(const Stretch&);
};

constexpr std::array<ResizeMethod, 5> kResizeMethods{{
    {"ResizeNearestNeighbor", "ResizeNearestNeighborGrad", nearest_taps},
    {"ResizeBilinear", "ResizeBilinearGrad", bilinear_taps},
    {"ResizeBicubic", "ResizeBicubicGrad", bicubic_taps},
    {"ResizeArea", "", area_taps},
    {"ScaleAndTranslate", "ScaleAndTranslateGrad", nullptr},
}};

// One of the ops: a method, forward or back. Its inputs are the images, their new size or else
// images that have it, and perhaps a scale and a translation.
class Resizing {
 public:
  Resizing(const ResizeMethod& method, bool back) : method_(&method), back_(back) {}

  bool picks() const { return method_->taps == nearest_taps; }
  bool takes_size() const { return !back_ || picks(); }

  ValueInfos infer(const OpUse& op) const {
    const Shape images = shape_like(op, 0, shape_of_rank(4));
    if (images[1] == 0 || images[2] == 0) invalid("images of {} have no pixels", images);
    if (method_->taps == nullptr) {
      shape_like(op, 2, {2});
      shape_like(op, 3, {2});
      resampling_kernel(op.attr<std::string>("kernel_type"));
    } else if (flag(op, "align_corners") && flag(op, "half_pixel_centers")) {
      invalid("'align_corners' and 'half_pixel_centers' cannot both be true");
    }
    if (!takes_size()) {
      const Shape original = shape_like(op, 1, {images[0], kUnknown, kUnknown, images[3]});
      if (original[1] == 0 || original[2] == 0) invalid("images of {} have no pixels", original);
      return {{op.dtype(1), original}};
    }
    const Shape size = image_extent(op, 1);
    return {{picks() ? op.dtype(0) : DType::kFloat32, {images[0], size[0], size[1], images[3]}}};
  }

  /// `known` holds the values of the static inputs.
  template <class Images>
  Images run(const OpUse& op, Images images, const Tensors& known) const {
    const Shape result = infer(op)[0].shape;
    // TensorFlow's order, which settles the last bit.
    const bool rows_first = method_->taps != bilinear_taps && method_->taps != area_taps;
    for (const int axis : {rows_first ? 1 : 2, rows_first ? 2 : 1}) {
      const Stretch stretch{back_ ? result[axis] : op.shape(0)[axis],
                            back_ ? op.shape(0)[axis] : result[axis], flag(op, "align_corners"),
                            flag(op, "half_pixel_centers")};
      const Taps taps = taps_of(op, stretch, axis, known);
      images = resample(images, axis, back_ ? transposed(taps) : taps);
    }
    return images;
  }

  Gradients gradient(const GradientContext& c) const {
    const bool wants_size = back_ || picks();
    Operands operands{back_ && !picks() ? cast(c.grad(), DType::kFloat32) : c.grad(),
                      wants_size ? slice(shape_of(c.input(0)), Dims{1}, Dims{2}) : c.input(0)};
    for (int i = 2; i < c.input_count(); ++i) operands.emplace_back(c.input(i));
    return {repeat_op(c, operands, back_ ? method_->name : method_->gradient)};
  }

 private:
  static bool flag(const OpUse& op, std::string_view name) {
    return op.attrs().contains(name) && op.attr<bool>(name);
  }

  Taps taps_of(const OpUse& op, const Stretch& stretch, int axis, const Tensors& known) const {
    if (method_->taps != nullptr) return method_->taps(stretch);
    return kernel_taps(stretch, resampling_kernel(op.attr<std::string>("kernel_type")),
                       known[2].data<float>()[axis - 1], known[3].data<float>()[axis - 1],
                       flag(op, "antialias"));
  }

  const ResizeMethod* method_;
  bool back_;
};

graph::OpDef resize_op(const ResizeMethod& method, bool back) {
  const Resizing resizing(method, back);
  graph::OpDef def{
      .name = back ? method.gradient : method.name,
      .inputs = {{"images", kNumbers}, static_input("size")},
      .attrs = {{"align_corners", false}, {"half_pixel_centers", false}},
      .infer = [=](const OpUse& op) { return resizing.infer(op); },
      .gradient = [=](const GradientContext& c) { return resizing.gradient(c); },
      .lower = [=](const Lowering& op) -> Vals {
        return {ir::cast(resizing.run(op, op[0], op.constants), op.outputs[0].dtype)};
      },
  };
  if (back) {
    def.inputs[0] = {"grads", resizing.picks() ? kFloats : TypeSet{DType::kFloat32}};
    if (!resizing.takes_size()) def.inputs[1] = own_type("original_image", kFloats);
  } else {
    def.host = [=](const OpUse& op, const Tensors& in) -> Tensors {
      return {resizing.run(op, in[0], in)};
    };
  }
  if (method.gradient.empty()) {
    def.attrs.pop_back();
    def.gradient = [](const GradientContext& /*c*/) -> Gradients {
      fail(ErrorCode::kUnimplemented, "resizing by area has no gradient; use the bilinear method");
    };
  } else if (method.taps == nullptr) {
    def.attrs = {{"kernel_type", "lanczos3"}, {"antialias", true}};
    def.inputs.push_back(static_input("scale", {DType::kFloat32}));
    def.inputs.push_back(static_input("translation", {DType::kFloat32}));
  }
  return def;
}

}  // namespace

void define_resize_ops(OpTable& table) {
  for (const ResizeMethod& method : kResizeMethods) {
    table.push_back(resize_op(method, false));
    if (!method.gradient.empty()) table.push_back(resize_op(method, true));
  }
}

}  // namespace shardloop::ops
