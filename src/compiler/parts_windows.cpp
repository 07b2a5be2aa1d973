// Windows over images that are cut by batch, height or width. Each part takes from its neighbours
// the margin that its windows reach.

#include <algorithm>

#include "compiler/parts.h"
#include "core/shapes.h"
#include "ir/emit.h"
#include "ir/window.h"

namespace shardloop::compiler {
namespace {

using ir::Grid;
using ir::Piece;
using ir::Prim;
using ir::Val;
using ir::Window;
using ir::WindowAxis;

constexpr std::size_t kChannelAxis = 3;

// Some of a window's outputs, the inputs that they see, and the window between the two.
struct Patch {
  Piece input;
  Piece output;
  Window window;
};

// The inputs run at least up to `input_end`, where that is given. There is always one, even for
// windows that see only padding.
Patch patch_of(const Window& whole, const Piece& output, const Dims& input_end = Dims(3, 0)) {
  Patch patch{output, output, whole};
  for (std::size_t i = 1; i < kChannelAxis; ++i) {
    WindowAxis& axis = patch.window.axes[i - 1];
    const std::int64_t first = output.starts[i] * axis.stride - axis.before;
    const std::int64_t last = first + axis.reach(output.sizes[i]);
    const std::int64_t begin = std::clamp<std::int64_t>(first, 0, axis.input - 1);
    const std::int64_t end = std::clamp(std::max(last, input_end[i]), begin + 1, axis.input);
    patch.input.starts[i] = begin;
    patch.input.sizes[i] = axis.input = end - begin;
    axis.output = output.sizes[i];
    axis.before = begin - first;
  }
  return patch;
}

// A patch with all of `input`, and every output that sees any of it.
Patch patch_over(const Window& whole, const Piece& input) {
  Piece output = input;
  Dims input_end(kChannelAxis);
  for (std::size_t i = 1; i < kChannelAxis; ++i) {
    const WindowAxis& axis = whole.axes[i - 1];
    input_end[i] = input.starts[i] + input.sizes[i];
    const std::int64_t first = (input.starts[i] + axis.before - axis.reach() + 1) / axis.stride;
    const std::int64_t last = (input_end[i] - 1 + axis.before) / axis.stride;
    output.starts[i] = std::clamp<std::int64_t>(first, 0, axis.output - 1);
    output.sizes[i] = std::clamp(last, output.starts[i], axis.output - 1) + 1 - output.starts[i];
  }
  return patch_of(whole, output, input_end);
}

Piece with_channels_of(Piece block, Val images) {
  block.starts[kChannelAxis] = 0;
  block.sizes[kChannelAxis] = images.dims()[kChannelAxis];
  return block;
}

// Cuts for `images`, at `scale` of the places where `other` is cut.
Grid scaled_grid(Grid other, Val images, const Window& window,
                 FunctionRef<std::int64_t(std::int64_t, std::int64_t)> scale) {
  for (std::size_t i = 1; i < kChannelAxis; ++i) {
    for (std::int64_t& edge : other.edges[i]) {
      edge = std::min(scale(edge, window.axes[i - 1].stride), images.dims()[i]);
    }
    other.edges[i].back() = images.dims()[i];
  }
  other.edges[kChannelAxis] = {0, images.dims()[kChannelAxis]};
  return other.without_empty_parts();
}

class WindowSplitter {
 public:
  WindowSplitter(Parts& parts, const ir::Instr& instr, const ir::Vals& operands, Val result)
      : parts_(parts),
        prim_(instr.prim),
        window_(Window::of(instr.ints)),
        x_(operands),
        result_(result) {}

  Val forward() const {
    return parts_.make(grid_of_outputs(result_), [&](const Piece& part) {
      const Patch patch = patch_of(window_, part);
      ir::Vals operands{take(0, patch.input)};
      if (x_.size() > 1) operands.push_back(prim_ == Prim::kMaxPool ? take(1, patch.input) : x_[1]);
      return emit(operands, part.sizes, patch);
    });
  }

  Val input_gradient() const {
    const bool pools = prim_ == Prim::kMaxUnpool;
    const Val dy = x_[pools ? 1 : 0];
    const bool as_input = pools && parts_.grid(x_[0]) != nullptr;
    const auto scale = [&](std::int64_t edge, std::int64_t stride) {
      return as_input ? edge : edge * stride;
    };
    const Grid grid =
        scaled_grid(parts_.grid_or_whole(as_input ? x_[0] : dy), result_, window_, scale);
    return parts_.make(grid, [&](const Piece& part) {
      const Patch patch = patch_over(window_, part);
      const ir::Vals operands = pools ? ir::Vals{take(0, patch.input), take(1, patch.output)}
                                      : ir::Vals{take(0, patch.output), x_[1]};
      Dims starts = part.starts;
      for (std::size_t i = 0; i < starts.size(); ++i) starts[i] -= patch.input.starts[i];
      return ir::slice(emit(operands, patch.input.sizes, patch), starts, part.sizes);
    });
  }

  Val filter_gradient() const {
    const auto same = [](std::int64_t edge, std::int64_t) { return edge; };
    const Grid* own = parts_.grid(x_[1]);
    const Grid grid =
        own != nullptr ? scaled_grid(*own, x_[1], window_, same) : grid_of_outputs(x_[1]);
    Val sum;
    for (const Piece& part : grid.parts()) {
      const Patch patch = patch_of(window_, part);
      const Val share = emit({take(0, patch.input), take(1, part)}, result_.dims(), patch);
      sum = sum ? sum + share : share;
    }
    return sum;
  }

 private:
  Grid grid_of_outputs(Val outputs) const {
    return scaled_grid(
        parts_.grid_or_whole(x_[0]), outputs, window_,
        [](std::int64_t edge, std::int64_t stride) { return ceil_div(edge, stride); });
  }

  Val take(int operand, const Piece& block) const {
    return parts_.take(x_[operand], with_channels_of(block, x_[operand]));
  }

  Val emit(const ir::Vals& operands, const Dims& dims, const Patch& patch) const {
    return result_.builder().emit(prim_, operands, result_.dtype(), dims, patch.window.ints());
  }

  Parts& parts_;
  Prim prim_;
  Window window_;
  const ir::Vals& x_;
  Val result_;
};

}  // namespace

Val slide_over_parts(Parts& parts, const ir::Instr& instr, const ir::Vals& operands, Val result) {
  // A filter is never cut, and a window that is mostly padding leaves nothing to share out.
  const bool has_filter = instr.prim == Prim::kConvolve || instr.prim == Prim::kConvolveInput;
  if (has_filter && parts.grid(operands[1]) != nullptr) return {};
  for (const WindowAxis& axis : Window::of(instr.ints).axes) {
    if ((axis.output - 1) * axis.stride - axis.before >= axis.input) return {};
  }
  const WindowSplitter splitter(parts, instr, operands, result);
  if (instr.prim == Prim::kConvolveFilter) return splitter.filter_gradient();
  const bool forward = instr.prim == Prim::kConvolve || instr.prim == Prim::kMaxPool;
  return forward ? splitter.forward() : splitter.input_gradient();
}

}  // namespace shardloop::compiler
