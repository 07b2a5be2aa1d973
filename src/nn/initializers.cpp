#include "nn/initializers.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "core/errors.h"
#include "core/shapes.h"
#include "shardloop/ops.h"

namespace shardloop {
namespace {

using Draw = Value (*)(const Graph&, const Operand&, RandomOptions, const Name&);

Initializer scaled(Draw draw, double scale, double shift, Seed seed) {
  return [=](const Graph& graph, const Shape& shape, DType dtype) {
    return draw(graph, shape.dims(), {.dtype = dtype, .seed = seed}, {}) * scale + shift;
  };
}

// The inputs and outputs of each unit. Leading axes are a convolution's window.
std::pair<double, double> fans(const Shape& shape) {
  if (shape.rank() < 2) return {shape.elements(), shape.elements()};
  const std::int64_t window = product(shape.dims(), 0, shape.rank() - 2);
  return {window * shape[-2], window * shape[-1]};
}

void expect_deviation(double stddev) {
  if (!(stddev >= 0)) invalid("a standard deviation cannot be {}", stddev);
}

}  // namespace

Initializer zeros_initializer() {
  return [](const Graph& graph, const Shape& shape, DType dtype) {
    return zeros(graph, shape.dims(), dtype);
  };
}

Initializer constant_initializer(double value) {
  return [value](const Graph& graph, const Shape& shape, DType dtype) {
    return fill(shape.dims(), constant(graph, value, dtype));
  };
}

Initializer random_uniform_initializer(double low, double high, Seed seed) {
  if (!(low <= high)) invalid("there are no numbers from {} to {}", low, high);
  return scaled(random_uniform, high - low, low, seed);
}

Initializer random_normal_initializer(double mean, double stddev, Seed seed) {
  expect_deviation(stddev);
  return scaled(random_normal, stddev, mean, seed);
}

Initializer truncated_normal_initializer(double mean, double stddev, Seed seed) {
  expect_deviation(stddev);
  return scaled(truncated_normal, stddev, mean, seed);
}

Initializer nn::variance_scaling_within(const Shape& whole, double scale, Fan fan,
                                        Distribution distribution, Seed seed) {
  // The deviation of a standard normal that is cut off at ±2.
  constexpr double kTruncatedDeviation = 0.8796256610342398;
  const auto [in, out] = fans(whole);
  const double units = fan == Fan::kAverage ? (in + out) / 2 : fan == Fan::kIn ? in : out;
  const double variance = scale / std::max(1.0, units);
  if (distribution == Distribution::kUniform) {
    const double limit = std::sqrt(3 * variance);
    return random_uniform_initializer(-limit, limit, seed);
  }
  const double stddev = std::sqrt(variance);
  return distribution == Distribution::kNormal
             ? random_normal_initializer(0, stddev, seed)
             : truncated_normal_initializer(0, stddev / kTruncatedDeviation, seed);
}

Initializer variance_scaling_initializer(double scale, Fan fan, Distribution distribution,
                                         Seed seed) {
  if (!(scale > 0)) invalid("the scale of a variance must be positive, not {}", scale);
  return [=](const Graph& graph, const Shape& shape, DType dtype) {
    return nn::variance_scaling_within(shape, scale, fan, distribution, seed)(graph, shape, dtype);
  };
}

Initializer glorot_uniform_initializer(Seed seed) {
  return variance_scaling_initializer(1, Fan::kAverage, Distribution::kUniform, seed);
}

Initializer he_normal_initializer(Seed seed) {
  return variance_scaling_initializer(2, Fan::kIn, Distribution::kTruncatedNormal, seed);
}

}  // namespace shardloop
