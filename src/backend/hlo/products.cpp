// Matrix products and convolutions. Replicas that share a device and their weights make one large
// product, not several small ones.

#include <algorithm>
#include <array>
#include <string>
#include <string_view>

#include "backend/hlo/emitter.h"
#include "core/errors.h"
#include "core/shapes.h"

namespace shardloop::hlo {
namespace {

using ir::Prim;

// The operands of a product, and the type of its result.
struct Factors {
  // The IR widens bfloat16 first. A device is much faster without that, and sums in float32 too.
  explicit Factors(const Site& op) {
    Emitter& emitter = op.emitter;
    const auto narrow = [&](ir::ValueId id) {
      const ir::Instr* cast = emitter.def(id, Prim::kCast);
      return cast != nullptr && emitter.program.type(cast->operands[0]).dtype == DType::kBFloat16;
    };
    const bool both = narrow(op.instr.operands[0]) && narrow(op.instr.operands[1]);
    for (int i = 0; i < 2; ++i) {
      const ir::ValueId id = op.instr.operands[i];
      x[i] = emitter.value(both ? emitter.program.def(id)->operands[0] : id);
    }
    const ir::Instr* user = emitter.only_user(op.instr.results[0]);
    const bool rounded = user != nullptr && user->prim == Prim::kCast &&
                         emitter.program.type(user->results[0]).dtype == DType::kBFloat16;
    dtype = both && rounded ? DType::kBFloat16 : op.type(0).dtype;
    fast = both || emitter.options.fast_products;
  }

  std::array<Hlo, 2> x;
  DType dtype = DType::kFloat32;
  bool fast = false;
};

struct Convolution {
  std::string_view layout;
  Dims strides{1, 1};
  Dims input_dilations{1, 1};
  Dims filter_dilations{1, 1};
  std::vector<Dims> margins;
  std::int64_t feature_groups = 1;
  std::int64_t batch_groups = 1;

  Hlo apply(Hlo x, const Hlo& filter, const Dims& dims, const Factors& factors) {
    // Given a negative margin, XLA's CPU kernel reads outside its operand. So that is cropped here.
    for (int i = 0; i < 2; ++i) {
      Dims cropped;
      for (std::int64_t& margin : margins[i]) {
        cropped.push_back(ceil_div(std::max<std::int64_t>(-margin, 0), input_dilations[i]));
        margin += cropped.back() * input_dilations[i];
      }
      const std::int64_t kept = x.dims[1 + i] - cropped[0] - cropped[1];
      if (kept <= 0) return x.writer->full({factors.dtype, dims}, 0);
      x = slice(x, 1 + i, cropped[0], kept);
    }
    return x.writer->op(
        "convolution", {x, filter}, {factors.dtype, dims},
        fmt::format("dimension_numbers = #stablehlo.conv<{}>, window_strides = {}, {}, "
                    "lhs_dilation = {}, rhs_dilation = {}, feature_group_count = {} : i64, "
                    "batch_group_count = {} : i64, {}",
                    layout, array_text(strides), padding_text(margins), array_text(input_dilations),
                    array_text(filter_dilations), feature_groups, batch_groups,
                    precision_text(factors.fast)));
  }
};

// A filter that keeps the channels apart, as one that has a group for each.
Hlo as_groups(const Hlo& filter) {
  return reshape(filter, {filter.dims[0], filter.dims[1], 1, filter.dims[2]});
}

Hlo convolve_forward(const Hlo& x, const Hlo& filter, const ir::Window& window,
                     const Factors& factors) {
  const bool depthwise = filter.rank() == 3;
  Convolution convolution{.layout = "[b, 0, 1, f]x[0, 1, i, o]->[b, 0, 1, f]",
                          .feature_groups = depthwise ? filter.dims[2] : 1};
  Dims dims{x.dims[0], 0, 0, filter.dims.back()};
  for (int i = 0; i < 2; ++i) {
    const ir::WindowAxis& axis = window.axes[i];
    convolution.strides[i] = axis.stride;
    convolution.filter_dilations[i] = axis.dilation;
    convolution.margins.push_back({axis.before, margin_after(axis)});
    dims[1 + i] = axis.output;
  }
  return convolution.apply(x, depthwise ? as_groups(filter) : filter, dims, factors);
}

Hlo convolve_for_input(const Hlo& dy, const Hlo& filter, const ir::Window& window,
                       const Factors& factors) {
  const bool depthwise = filter.rank() == 3;
  Convolution convolution{.layout = depthwise ? "[b, 0, 1, f]x[0, 1, i, o]->[b, 0, 1, f]"
                                              : "[b, 0, 1, f]x[0, 1, o, i]->[b, 0, 1, f]",
                          .feature_groups = depthwise ? filter.dims[2] : 1};
  Dims dims{dy.dims[0], 0, 0, filter.dims.back()};
  for (int i = 0; i < 2; ++i) {
    const ir::WindowAxis& axis = window.axes[i];
    convolution.input_dilations[i] = axis.stride;
    convolution.filter_dilations[i] = axis.dilation;
    convolution.margins.push_back({axis.reach() - 1 - axis.before,
                                   axis.input + axis.before - (axis.output - 1) * axis.stride - 1});
    dims[1 + i] = axis.input;
  }
  // This undoes the transposition that the native kernel wants.
  const Hlo plain = depthwise ? as_groups(filter) : transpose(filter, {1, 2, 3, 0});
  return convolution.apply(dy, reverse(plain, {0, 1}), dims, factors);
}

Hlo convolve_for_filter(const Hlo& x, const Hlo& dy, const ir::Window& window, bool depthwise,
                        const Factors& factors) {
  Convolution convolution{.layout = "[f, 0, 1, b]x[i, 0, 1, o]->[0, 1, b, f]",
                          .batch_groups = depthwise ? x.dims[3] : 1};
  Dims dims{0, 0, depthwise ? 1 : x.dims[3], dy.dims[3]};
  for (int i = 0; i < 2; ++i) {
    const ir::WindowAxis& axis = window.axes[i];
    convolution.strides[i] = axis.dilation;
    convolution.filter_dilations[i] = axis.stride;
    convolution.margins.push_back(
        {axis.before, axis.reach(axis.output) - axis.input - axis.before});
    dims[i] = axis.size;
  }
  return convolution.apply(x, dy, dims, factors);
}

Hlo as_one_batch(const Hlo& images) {
  Dims dims(images.dims.begin() + 1, images.dims.end());
  dims[0] *= images.dims[0];
  return reshape(images, dims);
}

}  // namespace

Hlo lower_matmul(const Site& op, bool summed) {
  const Factors factors(op);
  const int rank = op.type(0).shape.rank();
  const bool has_lead = !op.lead.empty();
  // With weights that they share, the replicas' axis is just more rows.
  const bool more_rows = has_lead && op.is_shared(1) && rank == 2 && !summed;
  std::array<Hlo, 2> x = factors.x;
  std::array<DotAxes, 2> axes;
  for (int i = 0; i < 2; ++i) {
    if (op.is_shared(i) && !more_rows) x[i] = repeat(x[i], op.lead);
    const int matrix = x[i].rank() - 2;
    const bool along_rows = (op.instr.ints[i] != 0) == (i == 0);
    if (summed) axes[i].summed = {0};
    axes[i].summed.push_back(along_rows ? matrix : matrix + 1);
    if (!more_rows) axes[i].batch = axes_between(summed ? 1 : 0, matrix);
  }
  return convert(dot(x[0], axes[0], x[1], axes[1], factors.dtype, factors.fast), op.type(0).dtype);
}

Hlo lower_convolution(const Site& op, bool summed) {
  const Factors factors(op);
  const Prim prim = op.instr.prim;
  const ir::Window window = ir::Window::of(op.instr.ints);
  const Dims& own = op.emitter.program.type(op.instr.results[0]).shape.dims();
  const auto once = [&](const Hlo& x, const Hlo& y) {
    if (prim == Prim::kConvolve) return convolve_forward(x, y, window, factors);
    if (prim == Prim::kConvolveInput) return convolve_for_input(x, y, window, factors);
    return convolve_for_filter(x, y, window, own.size() == 3, factors);
  };
  const auto lifted = [&](int i) {
    return op.is_shared(i) ? repeat(factors.x[i], op.lead) : factors.x[i];
  };
  Hlo result;
  if (op.lead.empty()) {
    result = once(factors.x[0], factors.x[1]);
  } else if (summed) {
    result = once(as_one_batch(lifted(0)), as_one_batch(lifted(1)));
  } else if (prim != Prim::kConvolveFilter && op.is_shared(1)) {
    result = once(as_one_batch(factors.x[0]), factors.x[1]);
  } else {
    Hlos each;
    for (std::int64_t replica = 0; replica < op.lead[0]; ++replica) {
      const auto operand = [&](int i) {
        return op.is_shared(i) ? factors.x[i] : pick(factors.x[i], 0, replica);
      };
      const Hlo x = operand(0);
      each.push_back(once(x, operand(1)));
    }
    result = stack(each, 0);
  }
  return convert(reshape(result, summed ? own : joined(op.lead, own)), op.type(0).dtype);
}

}  // namespace shardloop::hlo
