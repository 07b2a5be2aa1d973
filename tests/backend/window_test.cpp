// Convolution and pooling against plain loops, with more channels and pixels than the op harness
// has.

#include "ir/window.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "backend/cpu/kernel.h"
#include "backend/kernel_harness.h"

namespace shardloop::cpu {
namespace {

using ir::WindowAxis;

struct Problem {
  std::int64_t batch;
  ir::Window window;
  std::int64_t in;
  std::int64_t out;  // Depthwise if 0.

  Shape input() const { return {batch, window.axes[0].input, window.axes[1].input, in}; }
  Shape output() const {
    return {batch, window.axes[0].output, window.axes[1].output, out > 0 ? out : in};
  }
  Shape filter() const {
    const Shape each{window.axes[0].size, window.axes[1].size, in};
    return out > 0 ? concatenate(each, {out}) : each;
  }

  // Then its gradients may be inexact even for whole numbers.
  bool suits_winograd() const {
    return out > 0 && std::ranges::all_of(window.axes, [](const WindowAxis& axis) {
             return (axis.size == 3 || axis.size == 5) && axis.stride == 1 && axis.dilation == 1;
           });
  }

  // Calls `visit(output pixel, tap, input pixel)` for the taps inside the image.
  void for_each_tap(FunctionRef<void(std::int64_t, std::int64_t, std::int64_t)> visit) const {
    const auto [down, across] = window.axes;
    for (std::int64_t pixel = 0; pixel < batch * down.output * across.output; ++pixel) {
      const std::int64_t line = pixel / across.output;
      for (std::int64_t tap = 0; tap < down.size * across.size; ++tap) {
        const std::int64_t row =
            line % down.output * down.stride + tap / across.size * down.dilation - down.before;
        const std::int64_t column = pixel % across.output * across.stride +
                                    tap % across.size * across.dilation - across.before;
        if (row < 0 || row >= down.input || column < 0 || column >= across.input) continue;
        visit(pixel, tap, (line / down.output * down.input + row) * across.input + column);
      }
    }
  }
};

// With the margins that keep the size, but for the stride.
WindowAxis same_axis(std::int64_t side, std::int64_t size, std::int64_t stride = 1) {
  return {side, ceil_div(side, stride), size, stride, 1, (size - 1) / 2};
}

ir::Window square(std::int64_t side, std::int64_t size, std::int64_t stride = 1) {
  return {{same_axis(side, size, stride), same_axis(side, size, stride)}};
}

Tensor as_type(DType dtype, const Tensor& x) {
  return dtype == x.dtype() ? x : run_kernel(Prim::kCast, {x}, {dtype, x.shape()});
}

// The op harness's measure for sums: 32 units in the last place of the largest, in float32.
testing::AssertionResult near_sums(const Tensor& actual, const Tensor& exact) {
  const auto wanted = exact.data<double>();
  const float* found = actual.data<float>().data();
  double largest = 0;
  for (const double sum : wanted) largest = std::max(largest, std::abs(sum));
  for (const double sum : wanted) {
    const double error = std::abs(*found++ - sum) / largest / std::numeric_limits<float>::epsilon();
    if (!(error <= 32) && largest > 0) return testing::AssertionFailure() << error << " units off";
  }
  return testing::AssertionSuccess();
}

std::unique_ptr<Kernel> kernel_for(Prim prim, const Problem& p) {
  ir::Program program;
  ir::Builder builder(program);
  const auto value = [&](const Shape& shape) {
    return builder.new_value({DType::kFloat32, shape});
  };
  if (prim == Prim::kConvolve) {
    ir::convolve(value(p.input()), value(p.filter()), p.window);
  } else if (prim == Prim::kConvolveInput) {
    ir::convolve_input(value(p.output()), value(p.filter()), p.window);
  } else {
    ir::convolve_filter(value(p.input()), value(p.output()), p.window, p.out == 0);
  }
  return make_kernel(program, *program.main.instrs.back());
}

// A convolution's operands and the gradient of its result, and then what follows from them.
struct Sums {
  Sums(const Problem& p, Tensor images, const Tensor& filter, Tensor gradient)
      : x(std::move(images)), f(filter), dy(std::move(gradient)), turned(filter) {
    std::vector<double> ys(dy.size());
    std::vector<double> dxs(x.size());
    std::vector<double> dfs(f.size());
    const std::int64_t channels = p.output()[3];
    const std::int64_t groups = p.out > 0 ? p.in : 1;
    const std::int64_t step = p.out > 0 ? 0 : 1;
    const double* const xs = x.data<double>().data();
    const double* const fs = f.data<double>().data();
    const double* const dys = dy.data<double>().data();
    p.for_each_tap([&](std::int64_t pixel, std::int64_t tap, std::int64_t source) {
      double* const to_y = ys.data();
      double* const to_dx = dxs.data();
      double* const to_df = dfs.data();
      for (std::int64_t i = 0; i < groups; ++i) {
        std::int64_t from = source * p.in + i;
        std::int64_t weight = (tap * groups + i) * channels;
        for (std::int64_t to = pixel * channels; to < (pixel + 1) * channels;
             ++to, ++weight, from += step) {
          to_y[to] += xs[from] * fs[weight];
          to_dx[from] += dys[to] * fs[weight];
          to_df[weight] += xs[from] * dys[to];
        }
      }
    });
    y = Tensor::of(dy.shape(), ys);
    dx = Tensor::of(x.shape(), dxs);
    df = Tensor::of(f.shape(), dfs);
    if (p.out == 0) return;
    turned =
        run_kernel(Prim::kTranspose, {f},
                   {f.dtype(), concatenate({p.out}, without_axis(f.shape(), 3))}, {3, 0, 1, 2});
  }

  Tensor x, f, dy, turned, y, dx, df;
};

class WindowTest : public KernelTest {
 protected:
  // Small whole numbers, whose sums are exact in any order.
  Tensor whole_numbers(const Shape& shape) {
    Tensor tensor(DType::kFloat64, shape);
    for (double& value : tensor.data<double>()) value = static_cast<double>(pick(-4, 4));
    return tensor;
  }

  // Its windows may lie wholly in the padding, and may leave inputs out.
  WindowAxis any_axis() {
    return {pick(1, 9), pick(1, 6), pick(1, 4), pick(1, 4), pick(1, 3), pick(-1, 4)};
  }

  void check_convolution(const Problem& p) {
    SCOPED_TRACE(to_string(p.input()) + to_string(p.filter()) + to_string(p.window.ints()));
    const Sums sums(p, whole_numbers(p.input()), whole_numbers(p.filter()),
                    whole_numbers(p.output()));
    const Tensor bias = whole_numbers({p.output()[3]});
    Tensor rectified(DType::kFloat64, p.output());
    const auto biases = bias.data<double>();
    std::size_t at = 0;
    std::ranges::transform(sums.y.data<double>(), rectified.data<double>().begin(), [&](double y) {
      return std::max(0.0, y + biases[at++ % biases.size()]);
    });
    const Dims ints = p.window.ints();
    Dims rectifying = ints;
    rectifying.push_back(1);

    for (const DType dtype : {DType::kFloat32, DType::kFloat64}) {
      const auto check = [&](Prim prim, Tensors operands, const Tensor& result, const Dims& with) {
        for (Tensor& operand : operands) operand = as_type(dtype, operand);
        const Tensor expected = as_type(dtype, result);
        for_each_target([&] {
          const Tensor found = run_kernel(prim, operands, {dtype, expected.shape()}, with,
                                          {.threads = pick(0, 1) == 1});
          const bool rounds =
              p.suits_winograd() && dtype == DType::kFloat32 && prim != Prim::kConvolve;
          EXPECT_TRUE(rounds ? near_sums(found, result) : same(found, expected))
              << to_string(prim) << " of " << to_string(dtype);
        });
      };
      check(Prim::kConvolve, {sums.x, sums.f}, sums.y, ints);
      check(Prim::kConvolve, {sums.x, sums.f, bias}, rectified, rectifying);
      check(Prim::kConvolveInput, {sums.dy, sums.turned}, sums.dx, ints);
      check(Prim::kConvolveFilter, {sums.x, sums.dy}, sums.df, ints);
    }
  }
};

TEST_F(WindowTest, ConvolutionsOfAnyGeometryMatchPlainSums) {
  constexpr std::array<std::int64_t, 8> kChannels{1, 3, 5, 8, 13, 16, 35, 70};
  for (int i = 0; i < 150; ++i) {
    check_convolution({pick(1, 3),
                       {{any_axis(), any_axis()}},
                       one_of(kChannels),
                       i % 4 == 0 ? 0 : one_of(kChannels)});
  }
}

TEST_F(WindowTest, ConvolutionsInManyPiecesMatchPlainSums) {
  for (const Problem& p : {
           Problem{3, square(19, 3), 3, 4},       // Tiles of patches.
           Problem{2, square(12, 3), 43, 2},      // Rows of the filter apart.
           Problem{23, square(3, 3), 50, 9},      // Groups of images.
           Problem{2, square(45, 5), 1, 20},      // Bands, copied with their margins.
           Problem{1, square(61, 3, 2), 13, 7},   // Bands of each phase.
           Problem{1, square(3, 5), 90, 150},     // Blocks and slabs.
           Problem{5, square(21, 3), 21, 0},      // Parts.
           Problem{1, square(9, 17, 9), 300, 0},  // Slabs, depthwise.
           Problem{2, {{same_axis(2, 2), same_axis(1500, 3)}}, 5, 6},  // Pieces of rows.
       }) {
    check_convolution(p);
  }
}

TEST_F(WindowTest, WinogradsGradientsAreAsAccurateAsSumsMustBe) {
  for (const Problem& p : {
           Problem{3, square(14, 5), 32, 48},
           Problem{2, square(12, 3), 70, 67},  // Blocks and slabs, with ragged ends.
           Problem{2, {{WindowAxis{21, 19, 3, 1, 1, 0}, {13, 18, 3, 1, 1, 4}}}, 29, 31},
           Problem{1, {{WindowAxis{24, 23, 5, 1, 1, 1}, {25, 26, 5, 1, 1, 3}}}, 31, 61},
       }) {
    const auto reals = [&](const Shape& shape, double least) {
      Tensor tensor(DType::kFloat64, shape);
      for (double& value : tensor.data<double>()) value = static_cast<float>(uniform(least, 1));
      return tensor;
    };
    const Sums sums(p, reals(p.input(), 0), reals(p.filter(), -1), reals(p.output(), -1));
    const auto check = [&](Prim prim, const Tensor& a, const Tensor& b, const Tensor& exact) {
      SCOPED_TRACE(std::string(to_string(prim)) + to_string(p.input()));
      const Tensors operands{as_type(DType::kFloat32, a), as_type(DType::kFloat32, b)};
      const ir::Type type{DType::kFloat32, exact.shape()};
      for_each_target([&] {
        EXPECT_LT(kernel_for(prim, p)->work(), kernel_for(Prim::kConvolve, p)->work() * 3 / 4);
        const Tensor found = run_kernel(prim, operands, type, p.window.ints());
        EXPECT_TRUE(near_sums(found, exact));
        EXPECT_TRUE(
            same(run_kernel(prim, operands, type, p.window.ints(), {.threads = true}), found));
      });
    };
    check(Prim::kConvolveInput, sums.dy, sums.turned, sums.dx);
    check(Prim::kConvolveFilter, sums.x, sums.dy, sums.df);
  }
}

TEST_F(WindowTest, AnInfinityReachesOnlyTheSumsThatHoldIt) {
  const Problem p{2, square(12, 3), 32, 32};
  Tensor dy = whole_numbers(p.output());
  dy.data<double>()[5000] = std::numeric_limits<double>::infinity();
  const Sums sums(p, whole_numbers(p.input()), whole_numbers(p.filter()), dy);
  const auto check = [&](Prim prim, const Tensor& a, const Tensor& b, const Tensor& exact) {
    constexpr DType kType = DType::kFloat32;
    EXPECT_TRUE(same(run_kernel(prim, {as_type(kType, a), as_type(kType, b)},
                                {kType, exact.shape()}, p.window.ints(), {.threads = true}),
                     as_type(kType, exact)));
  };
  check(Prim::kConvolveInput, sums.dy, sums.turned, sums.dx);
  check(Prim::kConvolveFilter, sums.x, sums.dy, sums.df);
}

TEST_F(WindowTest, ScratchDoesNotGrowWithImagesOrFilters) {
  for (const Problem& p :
       {Problem{128, square(14, 5), 32, 64}, Problem{256, square(224, 7, 2), 3, 64},
        Problem{64, square(7, 3), 2048, 2048}, Problem{1, square(2000, 3), 64, 0}}) {
    for (const Prim prim : {Prim::kConvolve, Prim::kConvolveInput, Prim::kConvolveFilter}) {
      for_each_target([&] {
        const ScratchSize scratch = kernel_for(prim, p)->scratch();
        EXPECT_LE(scratch.per_task, 1 << 20) << to_string(prim) << to_string(p.input());
        EXPECT_LE(scratch.shared, prim == Prim::kConvolveFilter ? 8 << 20 : 0);
      });
    }
  }
}

TEST_F(WindowTest, PoolsTakeTheFirstOfTheLargest) {
  for (int i = 0; i < 40; ++i) {
    const auto axis = [&] {
      const std::int64_t size = pick(1, 3);
      WindowAxis made = same_axis(pick(1, 9), size, i % 2 == 0 ? size : pick(1, 3));
      made.before = pick(0, size - 1);
      return made;
    };
    const Problem p{pick(1, 3), {{axis(), axis()}}, pick(1, 40), 0};
    const Tensor x = whole_numbers(p.input());
    const Tensor dy = whole_numbers(p.output());
    const auto xs = x.data<double>();
    Dims chosen(dy.size(), -1);
    p.for_each_tap([&](std::int64_t pixel, std::int64_t, std::int64_t source) {
      for (std::int64_t c = 0; c < p.in; ++c) {
        std::int64_t& best = chosen[pixel * p.in + c];
        if (best < 0 || xs[source * p.in + c] > xs[best]) best = source * p.in + c;
      }
    });
    std::vector<double> y;
    std::vector<double> dx(x.size());
    for (const std::int64_t best : chosen) {
      dx[best] += dy.data<double>()[y.size()];
      y.push_back(xs[best]);
    }
    const DType dtype = i % 4 < 2 ? DType::kFloat32 : DType::kFloat64;
    const Tensors operands{as_type(dtype, x), as_type(dtype, dy)};
    for_each_target([&] {
      EXPECT_TRUE(
          same(run_kernel(Prim::kMaxPool, {operands[0]}, {dtype, p.output()}, p.window.ints()),
               as_type(dtype, Tensor::of(p.output(), y))));
      EXPECT_TRUE(same(run_kernel(Prim::kMaxUnpool, operands, {dtype, p.input()}, p.window.ints()),
                       as_type(dtype, Tensor::of(p.input(), dx))));
    });
  }
}

TEST_F(WindowTest, BitsDoNotDependOnThreads) {
  const ir::WindowAxis axis{20, 20, 3, 1, 1, 1};
  const Dims window = ir::Window{{axis, axis}}.ints();
  const Tensor x = draw(DType::kFloat32, {6, 20, 20, 19});
  const Tensor dy = draw(DType::kFloat32, x.shape());
  const auto check = [&](Prim prim, const Tensors& operands, const Shape& shape, const Dims& ints) {
    EXPECT_TRUE(same(run_kernel(prim, operands, {x.dtype(), shape}, ints, {.threads = true}),
                     run_kernel(prim, operands, {x.dtype(), shape}, ints)))
        << to_string(prim);
  };
  const Tensor filter = draw(DType::kFloat32, {3, 3, 19, 19});
  check(Prim::kConvolve, {x, filter}, x.shape(), window);
  check(Prim::kConvolveInput, {dy, filter.reshaped({19, 3, 3, 19})}, x.shape(), window);
  check(Prim::kConvolveFilter, {x, dy}, {3, 3, 19, 19}, window);
  check(Prim::kConvolveFilter, {x, dy}, {3, 3, 19}, window);
  check(Prim::kMaxPool, {x}, x.shape(), window);
  check(Prim::kMaxUnpool, {x, dy}, x.shape(), window);
  check(Prim::kMatMul, {x.reshaped({5, 480, 19}), dy.reshaped({5, 480, 19})}, {5, 19, 19}, {1, 0});
  check(Prim::kMatMul, {x.reshaped({12, 200, 19}), dy.reshaped({12, 200, 19})}, {12, 200, 200},
        {0, 1});
}

}  // namespace
}  // namespace shardloop::cpu
