#include "ir/window.h"

#include <algorithm>

#include "core/shapes.h"
#include "ir/emit.h"

namespace shardloop::ir {
namespace {

Val emit(Prim prim, Vals operands, const Shape& shape, const Window& window) {
  const DType dtype = operands[0].dtype();
  for (Val& operand : operands) operand = widen(operand);
  Builder& builder = operands[0].builder();
  if (shape.elements() == 0 || std::ranges::count(operands, 0, &Val::elements) > 0) {
    return zeros(builder, dtype, shape);
  }
  return cast(builder.emit(prim, operands, operands[0].dtype(), shape, window.ints()), dtype);
}

Shape images(Val like, const Window& window, std::int64_t WindowAxis::* side,
             std::int64_t channels) {
  return {like.dims()[0], window.axes[0].*side, window.axes[1].*side, channels};
}

// Then a convolution is a plain matrix product.
bool is_pointwise(const Window& window) {
  return std::ranges::all_of(window.axes, [](const WindowAxis& axis) {
    return axis.size == 1 && axis.stride == 1 && axis.before == 0 && axis.input == axis.output;
  });
}

Val as_matrix(Val x) { return reshape(x, {product(x.dims(), 0, 3), x.dims()[3]}); }

}  // namespace

Dims Window::ints() const {
  Dims ints;
  for (const WindowAxis& a : axes) {
    ints.insert(ints.end(), {a.input, a.output, a.size, a.stride, a.dilation, a.before});
  }
  return ints;
}

Window Window::of(const Dims& ints) {
  const auto axis = [](const std::int64_t* a) {
    return WindowAxis{a[0], a[1], a[2], a[3], a[4], a[5]};
  };
  return {{axis(ints.data()), axis(ints.data() + kWindowInts / 2)}};
}

Val convolve(Val x, Val filter, const Window& window) {
  const Shape shape = images(x, window, &WindowAxis::output, filter.dims().back());
  if (filter.shape().rank() == 4 && is_pointwise(window)) {
    return reshape(matmul(as_matrix(x), as_matrix(filter), false, false), shape);
  }
  return emit(Prim::kConvolve, {x, filter}, shape, window);
}

Val convolve_input(Val dy, Val filter, const Window& window) {
  const Shape shape = images(dy, window, &WindowAxis::input, filter.dims()[2]);
  if (filter.shape().rank() == 3) return emit(Prim::kConvolveInput, {dy, filter}, shape, window);
  if (is_pointwise(window)) {
    return reshape(matmul(as_matrix(dy), as_matrix(filter), false, true), shape);
  }
  return emit(Prim::kConvolveInput, {dy, transpose(filter, {3, 0, 1, 2})}, shape, window);
}

Val convolve_filter(Val x, Val dy, const Window& window, bool depthwise) {
  Dims dims{window.axes[0].size, window.axes[1].size, x.dims()[3]};
  if (!depthwise) dims.push_back(dy.dims()[3]);
  if (!depthwise && is_pointwise(window)) {
    return reshape(matmul(as_matrix(x), as_matrix(dy), true, false), dims);
  }
  return emit(Prim::kConvolveFilter, {x, dy}, dims, window);
}

Val max_pool(Val x, Val values, const Window& window) {
  return emit(Prim::kMaxPool, values == x ? Vals{x} : Vals{x, values},
              images(x, window, &WindowAxis::output, x.dims()[3]), window);
}

Val max_unpool(Val x, Val dy, const Window& window) {
  return emit(Prim::kMaxUnpool, {x, dy}, x.shape(), window);
}

}  // namespace shardloop::ir
