// The op harness has the geometry of windows. These are large enough for several tiles, bands,
// parts and threads.

#include "ir/window.h"

#include "backend/kernel_harness.h"

namespace shardloop::cpu {
namespace {

struct Problem {
  std::int64_t batch;
  std::int64_t side;
  std::int64_t size;
  std::int64_t in;
  std::int64_t out;  // Depthwise if 0.
};

struct Sums {
  std::vector<double> y;
  std::vector<double> dx;
  std::vector<double> df;
};

// With stride 1, and the margins that keep the size.
Sums direct(const Problem& p, const double* x, const double* f, const double* dy) {
  const std::int64_t pixels = p.batch * p.side * p.side;
  const std::int64_t fan = std::max<std::int64_t>(p.out, 1);
  const std::int64_t channels = p.out > 0 ? p.out : p.in;
  Sums sums{std::vector<double>(pixels * channels), std::vector<double>(pixels * p.in),
            std::vector<double>(p.size * p.size * p.in * fan)};
  double* y = sums.y.data();
  double* dx = sums.dx.data();
  double* df = sums.df.data();
  for (std::int64_t pixel = 0; pixel < pixels; ++pixel) {
    for (std::int64_t tap = 0; tap < p.size * p.size; ++tap) {
      const std::int64_t row = pixel / p.side % p.side + tap / p.size - p.size / 2;
      const std::int64_t column = pixel % p.side + tap % p.size - p.size / 2;
      if (row < 0 || row >= p.side || column < 0 || column >= p.side) continue;
      const std::int64_t source = (pixel / (p.side * p.side) * p.side + row) * p.side + column;
      for (std::int64_t i = 0; i < p.in * fan; ++i) {
        const std::int64_t from = source * p.in + i / fan;
        const std::int64_t weight = tap * p.in * fan + i;
        const std::int64_t to = pixel * channels + i % channels;
        y[to] += x[from] * f[weight];
        dx[from] += dy[to] * f[weight];
        df[weight] += x[from] * dy[to];
      }
    }
  }
  return sums;
}

class WindowTest : public KernelTest {
 protected:
  // Small whole numbers, whose sums are exact in any order.
  Tensor whole_numbers(const Shape& shape) {
    Tensor tensor(DType::kFloat64, shape);
    for (double& value : tensor.data<double>()) value = static_cast<double>(pick(-4, 4));
    return tensor;
  }
};

TEST_F(WindowTest, ConvolutionsAndTheirGradientsMatchDirectSums) {
  for (const Problem& p :
       {Problem{3, 19, 3, 3, 5}, Problem{2, 12, 3, 43, 7}, Problem{23, 3, 3, 50, 9},
        Problem{1, 45, 5, 1, 4}, Problem{5, 21, 3, 21, 0}}) {
    const ir::WindowAxis axis{p.side, p.side, p.size, 1, 1, p.size / 2};
    const Dims window = ir::Window{{axis, axis}}.ints();
    const Shape filter =
        p.out > 0 ? Shape{p.size, p.size, p.in, p.out} : Shape{p.size, p.size, p.in};
    const Tensor x = whole_numbers({p.batch, p.side, p.side, p.in});
    const Tensor f = whole_numbers(filter);
    const Tensor dy = whole_numbers(with_size(x.shape(), 3, filter[-1]));
    const Sums sums =
        direct(p, x.data<double>().data(), f.data<double>().data(), dy.data<double>().data());
    const Tensor turned =
        p.out == 0 ? f
                   : run_kernel(Prim::kTranspose, {f}, {f.dtype(), {p.out, p.size, p.size, p.in}},
                                {3, 0, 1, 2});
    for (const DType dtype : {DType::kFloat32, DType::kFloat64}) {
      const auto typed = [&](const Tensor& t) {
        return dtype == t.dtype() ? t : run_kernel(Prim::kCast, {t}, {dtype, t.shape()});
      };
      const auto check = [&](Prim prim, const Tensor& a, const Tensor& b, const Tensor& expected) {
        for (const bool threads : {false, true}) {
          EXPECT_TRUE(same(run_kernel(prim, {typed(a), typed(b)}, {dtype, expected.shape()}, window,
                                      {.threads = threads}),
                           typed(expected)))
              << to_string(prim) << " of " << to_string(x.shape());
        }
      };
      check(Prim::kConvolve, x, f, Tensor::of(dy.shape(), sums.y));
      check(Prim::kConvolveInput, dy, turned, Tensor::of(x.shape(), sums.dx));
      check(Prim::kConvolveFilter, x, dy, Tensor::of(filter, sums.df));
    }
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
