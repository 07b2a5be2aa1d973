// Solutions, inverses, determinants and Cholesky factors of batches of square matrices. They run on
// the host, in doubles, one matrix at a time.

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "ops/host_rules.h"

namespace shardloop::ops {
namespace {

constexpr TypeSet kSolvable{DType::kFloat32, DType::kFloat64};

class HostMatrix {
 public:
  // Number `index` of a batch.
  HostMatrix(const Tensor& batch, std::int64_t index)
      : rows_(batch.shape()[-2]), columns_(batch.shape()[-1]), cells_(rows_ * columns_) {
    for (std::int64_t i = 0; i < std::ssize(cells_); ++i) {
      cells_[i] = element_as_double(batch, index * std::ssize(cells_) + i);
    }
  }

  std::int64_t rows() const { return rows_; }
  std::span<double> operator[](std::int64_t row) {
    return std::span(cells_).subspan(row * columns_, columns_);
  }
  std::span<const double> cells() const { return cells_; }

  void transpose() {
    for (std::int64_t i = 0; i < rows_; ++i) {
      for (std::int64_t j = 0; j < i; ++j) std::swap((*this)[i][j], (*this)[j][i]);
    }
  }

 private:
  std::int64_t rows_;
  std::int64_t columns_;
  std::vector<double> cells_;
};

void store_doubles(std::span<const double> values, Tensor& batch, std::int64_t index) {
  const std::int64_t first = index * std::ssize(values);
  if (batch.dtype() == DType::kFloat64) {
    std::ranges::copy(values, batch.data<double>().begin() + first);
  } else {
    std::ranges::transform(values, batch.data<float>().begin() + first,
                           [](double x) { return static_cast<float>(x); });
  }
}

void subtract_multiple(std::span<double> from, double factor, std::span<const double> row) {
  for (std::size_t i = 0; i < from.size(); ++i) from[i] -= factor * row[i];
}

// Makes the upper triangle of `a` that of its LU factors, doing the same to the rows of `b`, if
// there is one. Gives the sign of the permutation.
double eliminate(HostMatrix& a, HostMatrix* b) {
  double sign = 1;
  for (std::int64_t k = 0; k < a.rows(); ++k) {
    std::int64_t pivot = k;
    for (std::int64_t i = k + 1; i < a.rows(); ++i) {
      if (std::abs(a[i][k]) > std::abs(a[pivot][k])) pivot = i;
    }
    if (pivot != k) {
      sign = -sign;
      std::ranges::swap_ranges(a[k], a[pivot]);
      if (b != nullptr) std::ranges::swap_ranges((*b)[k], (*b)[pivot]);
    }
    for (std::int64_t i = k + 1; i < a.rows() && a[k][k] != 0; ++i) {
      const double factor = a[i][k] / a[k][k];
      subtract_multiple(a[i].subspan(k), factor, a[k].subspan(k));
      if (b != nullptr) subtract_multiple((*b)[i], factor, (*b)[k]);
    }
  }
  return sign;
}

// Solves in place, reading one triangle of `a`.
void substitute(HostMatrix& a, HostMatrix& b, bool lower) {
  const std::int64_t n = a.rows();
  const auto row_at = [&](std::int64_t step) { return lower ? step : n - 1 - step; };
  for (std::int64_t step = 0; step < n; ++step) {
    const std::int64_t i = row_at(step);
    for (std::int64_t done = 0; done < step; ++done) {
      subtract_multiple(b[i], a[i][row_at(done)], b[row_at(done)]);
    }
    for (double& x : b[i]) x /= a[i][i];
  }
}

Shape leading_axes(const Shape& shape) {
  return shape.has_rank() ? Shape(Dims(shape.dims().begin(), shape.dims().end() - 2)) : shape;
}

ValueInfos infer_square(const OpUse& op) {
  op.expect_rank(0, 2, Shape::kMaxRank);
  const Shape& shape = op.shape(0);
  if (!shape.has_rank()) return {{op.dtype(0), shape}};
  if (!Shape{shape[-2]}.is_compatible_with({shape[-1]})) {
    invalid("the matrices must be square, but have shape {}", shape);
  }
  const std::int64_t n = std::max(shape[-2], shape[-1]);
  return {{op.dtype(0), concatenate(leading_axes(shape), {n, n})}};
}

// Only a triangular system broadcasts.
ValueInfos infer_solution(const OpUse& op) {
  const Shape a = infer_square(op)[0].shape;
  op.expect_rank(1, 2, Shape::kMaxRank);
  const Shape& b = op.shape(1);
  if (!a.has_rank() || !b.has_rank()) return {{op.dtype(0), Shape::unknown()}};
  const auto join = op.attrs().contains("lower") ? broadcast_shapes : merge_shapes;
  const Shape matrix = merge_shapes({a[-1], kUnknown}, {b[-2], b[-1]});
  return {{op.dtype(0), concatenate(join(leading_axes(a), leading_axes(b)), matrix)}};
}

Tensors solve_systems(const OpUse& op, const Tensors& in) {
  Tensor result(op.dtype(0), infer_solution(op)[0].shape);
  const Shape batch = leading_axes(result.shape());
  const bool adjoint = op.attr<bool>("adjoint");
  for (std::int64_t i = 0; i < batch.elements() && result.size() > 0; ++i) {
    HostMatrix a(in[0], broadcast_source(leading_axes(op.shape(0)), batch, i));
    HostMatrix b(in[1], broadcast_source(leading_axes(op.shape(1)), batch, i));
    if (adjoint) a.transpose();
    const bool triangular = op.attrs().contains("lower");
    if (!triangular) eliminate(a, &b);
    for (std::int64_t k = 0; k < a.rows() && !triangular; ++k) {
      if (a[k][k] == 0) invalid("Input matrix is not invertible.");
    }
    substitute(a, b, triangular && op.attr<bool>("lower") != adjoint);
    store_doubles(b.cells(), result, i);
  }
  return {result};
}

// Gives the determinants, or else their signs and the logarithms of their sizes.
Tensors determinants(const Tensor& batch, bool logarithmic) {
  const Shape shape = leading_axes(batch.shape());
  Tensors out{Tensor(batch.dtype(), shape), Tensor(batch.dtype(), shape)};
  for (std::int64_t i = 0; i < shape.elements(); ++i) {
    HostMatrix a(batch, i);
    double sign = eliminate(a, nullptr);
    double size = 0;
    for (std::int64_t k = 0; k < a.rows(); ++k) {
      sign *= a[k][k] == 0 ? 0 : std::copysign(1.0, a[k][k]);
      size += std::log(std::abs(a[k][k]));
    }
    store_doubles({{logarithmic ? sign : sign * std::exp(size)}}, out[0], i);
    store_doubles({{size}}, out[1], i);
  }
  out.resize(logarithmic ? 2 : 1);
  return out;
}

// As in TensorFlow, a matrix that is not positive definite gives a triangle of NaN.
Tensors cholesky_factors(const OpUse& /*op*/, const Tensors& in) {
  Tensor result(in[0].dtype(), in[0].shape());
  for (std::int64_t index = 0; index < leading_axes(result.shape()).elements(); ++index) {
    HostMatrix a(in[0], index);
    bool definite = true;
    for (std::int64_t i = 0; i < a.rows(); ++i) {
      for (std::int64_t j = 0; j <= i; ++j) {
        const double rest =
            a[i][j] - std::inner_product(a[i].begin(), a[i].begin() + j, a[j].begin(), 0.0);
        a[i][j] = j < i ? rest / a[j][j] : std::sqrt(rest);
      }
      definite = definite && a[i][i] > 0;
      std::ranges::fill(a[i].subspan(i + 1), 0);
    }
    for (std::int64_t i = 0; i < a.rows() && !definite; ++i) {
      std::ranges::fill(a[i].first(i + 1), std::nan(""));
    }
    store_doubles(a.cells(), result, index);
  }
  return {result};
}

Value identities_like(const Value& x) {
  return call("MatrixBandPart", {ones_like(x), std::int64_t{0}, std::int64_t{0}});
}

Value triangle_of(const Value& x, bool lower) {
  return call("MatrixBandPart", {x, std::int64_t{lower ? -1 : 0}, std::int64_t{lower ? 0 : -1}});
}

Gradients solution_gradient(const GradientContext& c) {
  const bool adjoint = c.attr<bool>("adjoint");
  Attrs turned = c.node().attrs;
  turned["adjoint"] = !adjoint;
  const Value by_b = call(c.node().def->name, {c.input(0), c.grad()}, turned);
  Value by_a = adjoint ? -matmul(c.output(), by_b, {.transpose_b = true})
                       : -matmul(by_b, c.output(), {.transpose_b = true});
  if (turned.contains("lower")) by_a = triangle_of(by_a, c.attr<bool>("lower"));
  return {sum_to_shape_of(by_a, c.input(0)), sum_to_shape_of(by_b, c.input(1))};
}

Gradients determinant_gradient(const GradientContext& c) {
  const Value scale = c.node().outputs.size() == 1 ? c.grad() * c.output() : c.grad(1);
  return {expand_dims(expand_dims(scale, -1), -1) *
          call("MatrixInverse", {c.input(0)}, {{"adjoint", true}})};
}

// With L the factor and P the lower triangle of LᵀG, its diagonal halved: L⁻ᵀ P L⁻¹, made
// symmetric.
Gradients cholesky_gradient(const GradientContext& c) {
  const Value eye = identities_like(c.output());
  const Value inverse = call("MatrixTriangularSolve", {c.output(), eye});
  const Value p =
      triangle_of(matmul(c.output(), c.grad(), {.transpose_a = true}), true) * (1.0 - 0.5 * eye);
  const Value half = matmul(inverse, matmul(p, inverse), {.transpose_a = true});
  const Value other = matmul(matmul(p, inverse), inverse, {.transpose_a = true});
  return {0.5 * (half + other)};
}

}  // namespace

void define_linear_system_ops(OpTable& table) {
  const InputDef input{"input", kSolvable};
  const graph::AttrDef adjoint{"adjoint", false};
  for (const bool triangular : {false, true}) {
    table.push_back({
        .name = triangular ? "MatrixTriangularSolve" : "MatrixSolve",
        .inputs = {{"matrix", kSolvable}, {"rhs", kSolvable}},
        .attrs = {adjoint},
        .infer = infer_solution,
        .gradient = solution_gradient,
        .host = solve_systems,
    });
    if (triangular) table.back().attrs.push_back({"lower", true});
  }
  table.push_back({
      .name = "MatrixInverse",
      .inputs = {input},
      .attrs = {adjoint},
      .infer = infer_square,
      .expand = [](const std::vector<Value>& in, const Attrs& attrs) -> std::vector<Value> {
        return {call("MatrixSolve", {in[0], identities_like(in[0])}, attrs)};
      },
  });
  for (const bool logarithmic : {false, true}) {
    table.push_back({
        .name = logarithmic ? "LogMatrixDeterminant" : "MatrixDeterminant",
        .inputs = {input},
        .infer =
            [logarithmic](const OpUse& op) {
              const ValueInfo each{op.dtype(0), leading_axes(infer_square(op)[0].shape)};
              return ValueInfos(logarithmic ? 2 : 1, each);
            },
        .gradient = determinant_gradient,
        .host = [logarithmic](const OpUse&,
                              const Tensors& in) { return determinants(in[0], logarithmic); },
    });
  }
  table.push_back({
      .name = "Cholesky",
      .inputs = {input},
      .infer = infer_square,
      .gradient = cholesky_gradient,
      .host = cholesky_factors,
  });
}

}  // namespace shardloop::ops
