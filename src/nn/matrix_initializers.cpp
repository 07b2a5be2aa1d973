// Initialisers that make a matrix as a whole, rather than element by element.

#include <algorithm>
#include <cmath>

#include "core/errors.h"
#include "core/shapes.h"
#include "shardloop/control_flow.h"
#include "shardloop/layers.h"
#include "shardloop/ops.h"

namespace shardloop {
namespace {

Value eye(const Graph& graph, std::int64_t rows, std::int64_t columns, DType dtype) {
  return one_hot(range(0, constant(graph, rows)), columns, dtype);
}

// The orthogonal factor of a Gaussian matrix, which is uniformly distributed. The Newton-Schulz
// iteration finds it with matrix products alone: it drives all singular values below √3 to 1.
Value random_orthonormal_rows(const Graph& graph, std::int64_t rows, std::int64_t columns,
                              Seed seed) {
  // The largest singular value is near √rows + √columns, and exceeds this by a factor of √3 with
  // a probability below 1e-15.
  const double bound = std::sqrt(rows) + std::sqrt(columns) + 5;
  const Value identity = eye(graph, rows, rows, DType::kFloat64);
  const auto with_defect = [&](const Value& x) {
    return std::vector{x, identity - matmul(x, x, {.transpose_b = true})};
  };
  const std::vector<Value> start = with_defect(
      random_normal(graph, {rows, columns}, {.dtype = DType::kFloat64, .seed = seed}) / bound);
  return while_loop(
      graph, [](const std::vector<Value>& v) { return reduce_max(abs(v[1])) > 1e-13; },
      [&](const std::vector<Value>& v) { return with_defect(v[0] + 0.5 * matmul(v[1], v[0])); },
      {start[0], start[1]}, {.maximum_iterations = 100})[0];
}

void expect_floating(DType dtype) {
  if (!is_floating(dtype)) invalid("this initialiser needs a floating type, not {}", dtype);
}

}  // namespace

Initializer orthogonal_initializer(double gain, Seed seed) {
  return [=](const Graph& graph, const Shape& shape, DType dtype) {
    expect_floating(dtype);
    if (shape.rank() < 2) invalid("an orthogonal matrix needs rank 2 or more, not shape {}", shape);
    if (shape.elements() == 0) return zeros(graph, shape.dims(), dtype);
    const std::int64_t rows = product(shape.dims(), 0, shape.rank() - 1);
    const std::int64_t columns = shape[-1];
    const Value wide =
        random_orthonormal_rows(graph, std::min(rows, columns), std::max(rows, columns), seed);
    const Value matrix = rows <= columns ? wide : transpose(wide, {1, 0});
    return cast(reshape(matrix * gain, shape.dims()), dtype);
  };
}

Initializer identity_initializer(double gain) {
  return [gain](const Graph& graph, const Shape& shape, DType dtype) {
    expect_floating(dtype);
    if (shape.rank() != 2) invalid("an identity matrix needs rank 2, not shape {}", shape);
    return eye(graph, shape[0], shape[1], dtype) * gain;
  };
}

}  // namespace shardloop
