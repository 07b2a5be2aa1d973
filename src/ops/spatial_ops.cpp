// Convolution, pooling and batch normalisation. Their rules work with the channels last.

#include <algorithm>

#include "ir/window.h"
#include "ops/image_ops.h"
#include "shardloop/spatial.h"

namespace shardloop {
namespace ops {
namespace {

using ir::Window;

// So that sizes times strides and dilations cannot overflow.
constexpr std::int64_t kMaxWindow = std::int64_t{1} << 24;

// Takes a list with `width` entries an axis from the op's order of axes to ours, or back.
Dims channels_last(const OpUse& op, Dims list, int width = 1) {
  if (channels_first(op)) std::rotate(list.begin() + width, list.begin() + 2 * width, list.end());
  return list;
}

Dims in_own_format(const OpUse& op, Dims dims) {
  if (channels_first(op)) std::rotate(dims.begin() + 1, dims.end() - 1, dims.end());
  return dims;
}

Dims four_sizes(const Shape& shape, std::string_view what) {
  if (!shape.is_compatible_with(shape_of_rank(4))) {
    invalid("{} must have rank 4, but has shape {}", what, shape);
  }
  return merge_shapes(shape, shape_of_rank(4)).dims();
}

Dims image_sizes(const OpUse& op, const Shape& shape) {
  return channels_last(op, four_sizes(shape, "a batch of images"));
}

Val load(const Lowering& op, int input) {
  return channels_first(op) ? ir::transpose(op[input], {0, 2, 3, 1}) : op[input];
}

Vals store(const Lowering& op, Val images) {
  return {channels_first(op) ? ir::transpose(images, {0, 3, 1, 2}) : images};
}

Extent spatial_attr(const OpUse& op, std::string_view name) {
  if (!op.attrs().contains(name)) return {1, 1};
  const auto& given = op.attr<Dims>(name);
  if (given.size() != 4) invalid("'{}' needs 4 entries, but is {}", name, to_string(given));
  const Dims list = channels_last(op, given);
  if (list[0] != 1 || list[3] != 1 || std::ranges::min(list) < 1 ||
      std::ranges::max(list) > kMaxWindow) {
    invalid("'{}' must be 1 for the batch and channels, and otherwise 1 to {}, but is {}", name,
            kMaxWindow, to_string(given));
  }
  return {list[1], list[2]};
}

// Before and after each of the four axes.
Dims margins(const OpUse& op) {
  const auto& padding = op.attr<std::string>("padding");
  const bool has_list = op.attrs().contains("explicit_paddings");
  const Dims given = has_list ? op.attr<Dims>("explicit_paddings") : Dims();
  if (padding == "SAME" || padding == "VALID") {
    if (!given.empty()) invalid("'explicit_paddings' must be empty unless the padding is EXPLICIT");
    return Dims(8, 0);
  }
  if (padding != "EXPLICIT" || !has_list) invalid("the padding cannot be '{}'", padding);
  const Dims list = given.size() == 8 ? channels_last(op, given, 2) : Dims(8, -1);
  if (std::ranges::min(list) < 0 || std::ranges::max(list) > kMaxWindow ||
      list[0] + list[1] + list[6] + list[7] != 0) {
    invalid(
        "'explicit_paddings' needs 8 margins, none negative and none on the batch or channels, "
        "but is {}",
        to_string(given));
  }
  return list;
}

Window window_over(const OpUse& op, const Dims& input, Extent size) {
  const Extent strides = spatial_attr(op, "strides");
  const Extent dilations = spatial_attr(op, "dilations");
  const Dims pads = margins(op);
  const bool same = op.attr<std::string>("padding") == "SAME";
  Window window;
  for (const int i : {0, 1}) {
    ir::WindowAxis& axis = window.axes[i];
    axis = {input[1 + i], kUnknown, size[i], strides[i], dilations[i], pads[2 + 2 * i]};
    if (axis.size == 0 || axis.size > kMaxWindow)
      invalid("a window cannot have size {}", axis.size);
    if (axis.input == kUnknown) continue;
    if (same) axis.output = ceil_div(axis.input, axis.stride);
    if (axis.size == kUnknown) continue;
    const std::int64_t reach = (axis.size - 1) * axis.dilation + 1;
    if (same) {
      axis.before =
          std::max<std::int64_t>((axis.output - 1) * axis.stride + reach - axis.input, 0) / 2;
      continue;
    }
    const std::int64_t padded = axis.input + axis.before + pads[3 + 2 * i];
    if (padded < reach) {
      invalid("a window that spans {} does not fit an image side of {}", reach, padded);
    }
    axis.output = (padded - reach) / axis.stride + 1;
  }
  return window;
}

Shape output_shape(const OpUse& op, const Dims& input, const Window& window,
                   std::int64_t channels) {
  return in_own_format(op, {input[0], window.axes[0].output, window.axes[1].output, channels});
}

// What a convolution and its two gradients have in common.
class Convolution {
 public:
  Convolution(const OpUse& op, const Shape& images, const Shape& weights)
      : depthwise_(op.def().name.starts_with("Depthwise")),
        input_(image_sizes(op, images)),
        filter_(four_sizes(weights, "the filter")),
        window_(window_over(op, input_, {filter_[0], filter_[1]})) {
    const std::int64_t channels = input_[3];
    const std::int64_t in = filter_[2];
    const std::int64_t out = filter_[3];
    if (channels != kUnknown && in != kUnknown && channels != in) {
      groups_ = depthwise_ || in == 0 || channels % in != 0 ? 0 : channels / in;
      if (groups_ == 0 || (out != kUnknown && out % groups_ != 0)) {
        invalid("a filter of shape {} does not fit images with {} channels", weights, channels);
      }
    }
    output_ = output_shape(op, input_, window_,
                           depthwise_ ? multiply_sizes(in != kUnknown ? in : channels, out) : out);
  }

  const Shape& output() const { return output_; }

  Val forward(Val x, Val filter) const {
    if (depthwise_) return ir::convolve(repeated(x), flat(filter), window_);
    return by_group(x, filter, [&](Val a, Val b) { return ir::convolve(a, b, window_); });
  }

  Val input_gradient(Val dy, Val filter) const {
    if (!depthwise_) {
      return by_group(dy, filter, [&](Val a, Val b) { return ir::convolve_input(a, b, window_); });
    }
    const Val all = ir::convolve_input(ir::widen(dy), ir::widen(flat(filter)), window_);
    const Val sums =
        ir::reduce(Prim::kAdd, ir::reshape(all, concatenate(input_, {filter_[3]})), {4});
    return ir::cast(ir::reshape(sums, input_), dy.dtype());
  }

  Val filter_gradient(Val x, Val dy) const {
    if (depthwise_)
      return ir::reshape(ir::convolve_filter(repeated(x), dy, window_, true), filter_);
    return by_group(x, dy, [&](Val a, Val b) { return ir::convolve_filter(a, b, window_, false); });
  }

 private:
  Val by_group(Val a, Val b, FunctionRef<Val(Val, Val)> convolve) const {
    Vals parts;
    for (std::int64_t i = 0; i < groups_; ++i) {
      const auto part = [&](Val x) {
        return ir::slice(x, 3, i * x.dims()[3] / groups_, x.dims()[3] / groups_);
      };
      parts.push_back(convolve(part(a), part(b)));
    }
    return ir::concat(parts, 3);
  }

  Val repeated(Val x) const {
    const Val copies =
        ir::broadcast(ir::reshape(x, concatenate(input_, {1})), concatenate(input_, {filter_[3]}));
    return ir::reshape(copies, with_size(input_, 3, input_[3] * filter_[3]));
  }

  Val flat(Val filter) const {
    return ir::reshape(filter, {filter_[0], filter_[1], filter_[2] * filter_[3]});
  }

  bool depthwise_;
  Dims input_;
  Dims filter_;
  Window window_;
  std::int64_t groups_ = 1;
  Shape output_;
};

std::vector<graph::AttrDef> window_attrs(bool with_margins, graph::AttrDef extra) {
  std::vector<graph::AttrDef> attrs{required("strides", Dims()),
                                    required("padding", std::string()),
                                    {"data_format", std::string("NHWC")},
                                    std::move(extra)};
  if (with_margins) attrs.push_back({"explicit_paddings", Dims()});
  return attrs;
}

// The three ops are each other's gradients.
void define_convolution(OpTable& table, std::string_view forward, std::string_view by_input,
                        std::string_view by_filter) {
  using C = const GradientContext&;
  using V = const Value&;
  std::vector<graph::AttrDef> attrs = window_attrs(true, {"dilations", Dims{1, 1, 1, 1}});
  if (forward == "Conv2D") attrs.push_back({"use_cudnn_on_gpu", true});
  const auto y = [=](C c, V x, V filter) { return repeat_op(c, {x, filter}, forward); };
  const auto dx = [=](C c, V x, V filter, V dy) {
    return repeat_op(c, {shape_of(x), filter, dy}, by_input);
  };
  const auto df = [=](C c, V x, V filter, V dy) {
    return repeat_op(c, {x, shape_of(filter), dy}, by_filter);
  };
  table.push_back({
      .name = forward,
      .inputs = {{"input", kFloats}, {"filter", kFloats}},
      .attrs = attrs,
      .infer = [](const OpUse& op) -> ValueInfos {
        return {{op.dtype(0), Convolution(op, op.shape(0), op.shape(1)).output()}};
      },
      .gradient =
          [=](C c) {
            return c.each({[&] { return dx(c, c.input(0), c.input(1), c.grad()); },
                           [&] { return df(c, c.input(0), c.input(1), c.grad()); }});
          },
      .lower =
          [](const Lowering& op) {
            return store(op, Convolution(op, op.shape(0), op.shape(1)).forward(load(op, 0), op[1]));
          },
  });
  table.push_back({
      .name = by_input,
      .inputs = {static_input("input_sizes"), {"filter", kFloats}, {"out_backprop", kFloats}},
      .attrs = attrs,
      .infer = [](const OpUse& op) -> ValueInfos {
        shape_like(op, 2, Convolution(op, op.as_shape(0), op.shape(1)).output());
        Dims dims = image_sizes(op, op.as_shape(0));
        if (dims[0] == kUnknown) dims[0] = image_sizes(op, op.shape(2))[0];
        return {{op.dtype(1), in_own_format(op, dims)}};
      },
      .gradient =
          [=](C c) {
            return c.each({{},
                           [&] { return df(c, c.grad(), c.input(1), c.input(2)); },
                           [&] { return y(c, c.grad(), c.input(1)); }});
          },
      .lower =
          [](const Lowering& op) {
            const Convolution convolution(op, op.output_shape(), op.shape(1));
            return store(op, convolution.input_gradient(load(op, 2), op[1]));
          },
  });
  table.push_back({
      .name = by_filter,
      .inputs = {{"input", kFloats}, static_input("filter_sizes"), {"out_backprop", kFloats}},
      .attrs = attrs,
      .infer = [](const OpUse& op) -> ValueInfos {
        shape_like(op, 2, Convolution(op, op.shape(0), op.as_shape(1)).output());
        return {{op.dtype(0), four_sizes(op.as_shape(1), "the filter")}};
      },
      .gradient =
          [=](C c) {
            return c.each({[&] { return dx(c, c.input(0), c.grad(), c.input(2)); },
                           {},
                           [&] { return y(c, c.input(0), c.grad()); }});
          },
      .lower = [](const Lowering& op) -> Vals {
        const Convolution convolution(op, op.shape(0), op.output_shape());
        return {convolution.filter_gradient(load(op, 0), load(op, 2))};
      },
  });
}

struct Pool {
  Pool(const OpUse& op, const Shape& images)
      : input(image_sizes(op, images)),
        window(window_over(op, input, spatial_attr(op, "ksize"))),
        output(output_shape(op, input, window, input[3])) {
    const Dims pads = margins(op);
    for (const int i : {0, 1}) {
      const std::int64_t margin = std::max(pads[2 + 2 * i], pads[3 + 2 * i]);
      if (margin >= window.axes[i].size || (margin > 0 && window.axes[i].input == 0)) {
        invalid("a margin of {} leaves a window with nothing but padding", margin);
      }
    }
  }

  Val ones(Val like, std::int64_t channels) const {
    return ir::broadcast(ir::scalar_like(like, 1),
                         {window.axes[0].size, window.axes[1].size, channels});
  }

  // How many of each window's elements are inside the image.
  Val counts(Val like) const {
    const Val image = ir::broadcast(ir::scalar_like(like, 1), {1, input[1], input[2], 1});
    return ir::convolve(image, ones(like, 1), window);
  }

  // Whether the one window is the image. Then an average is a reduction, which can be fused.
  bool is_whole() const {
    return std::ranges::all_of(window.axes, [](const ir::WindowAxis& axis) {
      return axis.output == 1 && axis.before == 0 && axis.size == axis.input;
    });
  }

  Dims input;
  Window window;
  Shape output;
};

ValueInfos infer_pool(const OpUse& op) { return {{op.dtype(0), Pool(op, op.shape(0)).output}}; }

// The gradient of a maximum, and the gradient of that, are each other's gradients.
void define_max_pool_gradient(OpTable& table, bool pools) {
  table.push_back({
      .name = pools ? "MaxPoolGradGrad" : "MaxPoolGrad",
      .inputs = {{"orig_input", kFloats}, {"orig_output", kFloats}, {"grad", kFloats}},
      .attrs = window_attrs(true, required("ksize", Dims())),
      .infer = [pools](const OpUse& op) -> ValueInfos {
        const Pool pool(op, op.shape(0));
        const Shape input = in_own_format(op, pool.input);
        shape_like(op, 1, pool.output);
        shape_like(op, 2, pools ? input : pool.output);
        return {{op.dtype(0), pools ? pool.output : input}};
      },
      .gradient =
          [pools](const GradientContext& c) {
            return c.each({[&] { return zeros_like(c.input(0)); },
                           [&] { return zeros_like(c.input(1)); },
                           [&] {
                             return repeat_op(c, {c.input(0), c.input(1), c.grad()},
                                              pools ? "MaxPoolGrad" : "MaxPoolGradGrad");
                           }});
          },
      .lower =
          [pools](const Lowering& op) {
            const auto rule = pools ? ir::max_pool : ir::max_unpool;
            return store(op, rule(load(op, 0), load(op, 2), Pool(op, op.shape(0)).window));
          },
  });
}

void define_pools(OpTable& table) {
  table.push_back({
      .name = "MaxPool",
      .inputs = {{"input", kFloats}},
      .attrs = window_attrs(true, required("ksize", Dims())),
      .infer = infer_pool,
      .gradient = [](const GradientContext& c) -> Gradients {
        return {repeat_op(c, {c.input(0), c.output(), c.grad()}, "MaxPoolGrad")};
      },
      .lower =
          [](const Lowering& op) {
            const Val x = load(op, 0);
            return store(op, ir::max_pool(x, x, Pool(op, op.shape(0)).window));
          },
  });
  define_max_pool_gradient(table, false);
  define_max_pool_gradient(table, true);
  table.push_back({
      .name = "AvgPool",
      .inputs = {{"value", kFloats}},
      .attrs = window_attrs(false, required("ksize", Dims())),
      .infer = infer_pool,
      .gradient = [](const GradientContext& c) -> Gradients {
        return {repeat_op(c, {shape_of(c.input(0)), c.grad()}, "AvgPoolGrad")};
      },
      .lower =
          [](const Lowering& op) {
            const Pool pool(op, op.shape(0));
            const Val x = ir::widen(load(op, 0));
            const Val sums = pool.is_whole()
                                 ? ir::reduce(Prim::kAdd, x, {1, 2})
                                 : ir::convolve(x, pool.ones(x, pool.input[3]), pool.window);
            return store(op, ir::cast(sums / pool.counts(x), op.dtype(0)));
          },
  });
  table.push_back({
      .name = "AvgPoolGrad",
      .inputs = {static_input("orig_input_shape"), {"grad", kFloats}},
      .attrs = window_attrs(false, required("ksize", Dims())),
      .infer = [](const OpUse& op) -> ValueInfos {
        const Pool pool(op, op.as_shape(0));
        shape_like(op, 1, pool.output);
        return {{op.dtype(1), in_own_format(op, pool.input)}};
      },
      .gradient = [](const GradientContext& c) -> Gradients {
        return {{}, repeat_op(c, {c.grad()}, "AvgPool")};
      },
      .lower =
          [](const Lowering& op) {
            const Pool pool(op, op.output_shape());
            const Val dy = ir::widen(load(op, 1));
            const Val shares = dy / pool.counts(dy);
            const Val dx = pool.is_whole() ? ir::broadcast(shares, pool.input)
                                           : ir::convolve_input(
                                                 shares, pool.ones(dy, pool.input[3]), pool.window);
            return store(op, ir::cast(dx, op.dtype(1)));
          },
  });
}

ValueInfos infer_batch_norm(const OpUse& op) {
  Dims dims = image_sizes(op, op.shape(0));
  const bool uses_averages =
      !op.attr<bool>("is_training") || op.attr<double>("exponential_avg_factor") != 1;
  for (int i = 1; i < (uses_averages ? 5 : 3); ++i) {
    dims[3] = shape_like(op, i, {dims[3]})[0];
  }
  ValueInfos outputs(6, {op.dtype(1), {dims[3]}});
  outputs.front() = {op.dtype(0), in_own_format(op, dims)};
  outputs.back().shape = {};
  return outputs;
}

// Gives the images, the new running mean and variance, those that were applied, and a spare zero.
std::vector<Value> expand_batch_norm(const std::vector<Value>& in, const Attrs& attrs) {
  const bool first = std::get<std::string>(attrs.at("data_format")) == "NCHW";
  const DType dtype = in[1].dtype();
  const Value x = cast(in[0], dtype);
  const auto spread = [&](const Value& channels) {
    return first ? expand_dims(expand_dims(channels, 1), 1) : channels;
  };
  std::vector<Value> out{{}, in[3], in[4], in[3], in[4], constant(x.graph(), 0, dtype)};
  Value centred;
  if (std::get<bool>(attrs.at("is_training"))) {
    const Dims axes = first ? Dims{0, 2, 3} : Dims{0, 1, 2};
    out[1] = out[3] = reduce_mean(x, axes);
    centred = x - spread(out[3]);
    out[4] = reduce_mean(square(centred), axes);
    // The running variance is the unbiased estimate.
    const Value count = cast(reduce_prod(gather(shape(x, DType::kInt64), axes)), dtype);
    out[2] = out[4] * (count / maximum(count - 1, 1));
    if (const double factor = std::get<double>(attrs.at("exponential_avg_factor")); factor != 1) {
      for (const int i : {1, 2}) out[i] = in[2 + i] * (1 - factor) + out[i] * factor;
    }
  } else {
    centred = x - spread(in[3]);
  }
  const Value gain = rsqrt(out[4] + std::get<double>(attrs.at("epsilon"))) * in[1];
  out[0] = cast(centred * spread(gain) + spread(in[2]), in[0].dtype());
  return out;
}

Dims per_axis(Extent extent, bool first) {
  return first ? Dims{1, 1, extent[0], extent[1]} : Dims{1, extent[0], extent[1], 1};
}

template <class Options>
Attrs attrs_for(const Options& options, const char* name, Extent extent) {
  return {{"strides", per_axis(options.strides, options.channels_first)},
          {"padding", std::string(options.padding == Padding::kSame ? "SAME" : "VALID")},
          {"data_format", std::string(options.channels_first ? "NCHW" : "NHWC")},
          {name, per_axis(extent, options.channels_first)}};
}

Attrs attrs_for(const ConvOptions& o) { return attrs_for(o, "dilations", o.dilations); }
Attrs attrs_for(const PoolOptions& o) { return attrs_for(o, "ksize", o.size); }

}  // namespace

void define_spatial_ops(OpTable& table) {
  define_convolution(table, "Conv2D", "Conv2DBackpropInput", "Conv2DBackpropFilter");
  define_convolution(table, "DepthwiseConv2dNative", "DepthwiseConv2dNativeBackpropInput",
                     "DepthwiseConv2dNativeBackpropFilter");
  define_pools(table);
  const TypeSet wide{DType::kFloat32, DType::kFloat64};
  table.push_back({
      .name = "FusedBatchNormV3",
      .inputs = {own_type("x", kFloats),
                 {"scale", wide},
                 {"offset", wide},
                 {"mean", wide},
                 {"variance", wide}},
      .attrs = {{"epsilon", 1e-4},
                {"exponential_avg_factor", 1.0},
                {"data_format", std::string("NHWC")},
                {"is_training", true}},
      .infer = infer_batch_norm,
      .expand = expand_batch_norm,
  });
}

}  // namespace ops

using ops::attrs_for;
using ops::call;

Value conv2d(const Operand& x, const Operand& filter, const ConvOptions& options,
             const Name& name) {
  return call("Conv2D", {x, filter}, attrs_for(options), name);
}

Value conv2d_transpose(const Operand& x, const Operand& filter, const Operand& shape,
                       const ConvOptions& options, const Name& name) {
  return call("Conv2DBackpropInput", {shape, filter, x}, attrs_for(options), name,
              "conv2d_transpose");
}

Value depthwise_conv2d(const Operand& x, const Operand& filter, const ConvOptions& options,
                       const Name& name) {
  return call("DepthwiseConv2dNative", {x, filter}, attrs_for(options), name, "depthwise");
}

Value max_pool(const Operand& x, const PoolOptions& options, const Name& name) {
  return call("MaxPool", {x}, attrs_for(options), name);
}

Value avg_pool(const Operand& x, const PoolOptions& options, const Name& name) {
  return call("AvgPool", {x}, attrs_for(options), name);
}

}  // namespace shardloop
