// Arithmetic on sparse tensors. The number of elements changes from batch to batch, so these are
// loops on the host, which need no compiling for each.

#include <cmath>
#include <limits>

#include "graph/scopes.h"
#include "ops/array_formulas.h"
#include "ops/sparse_layout.h"
#include "ops/sparse_math_ops.h"
#include "shardloop/sparse.h"

namespace shardloop {
namespace ops {
namespace {

constexpr TypeSet kSparseNumbers = kIndices | TypeSet{DType::kFloat32, DType::kFloat64};

template <class T>
void add_scaled_as(std::byte* to, const std::byte* from, std::int64_t count, std::int64_t stride,
                   const std::byte* scale) {
  auto* out = reinterpret_cast<T*>(to);
  const auto* in = reinterpret_cast<const T*>(from);
  const T factor = scale != nullptr ? *reinterpret_cast<const T*>(scale) : T{1};
  for (std::int64_t i = 0; i < count; ++i) out[i] += factor * in[i * stride];
}

const std::byte* element_at(const Tensor& x, std::int64_t index) {
  return x.bytes() + index * size_of(x.dtype());
}

// Adds `count` elements, `stride` apart and times any `scale`, to `sums` from element `at` on.
void add_scaled(Tensor& sums, std::int64_t at, const std::byte* from, std::int64_t count = 1,
                std::int64_t stride = 1, const std::byte* scale = nullptr) {
  std::byte* to = sums.bytes() + at * size_of(sums.dtype());
  // Integers are unsigned here, so that they wrap around.
  switch (sums.dtype()) {
    case DType::kFloat32: add_scaled_as<float>(to, from, count, stride, scale); break;
    case DType::kFloat64: add_scaled_as<double>(to, from, count, stride, scale); break;
    case DType::kInt32: add_scaled_as<std::uint32_t>(to, from, count, stride, scale); break;
    default: add_scaled_as<std::uint64_t>(to, from, count, stride, scale);
  }
}

// The indices of a reduction's terms in its result.
struct ReducedIndices {
  ReducedIndices(const OpUse& op, const Tensors& in) {
    const Coordinates given(in[0], in[2]);
    const Dims axes = distinct_axes(index_values(in[3]), static_cast<int>(given.rank()));
    const bool keep = op.attr<bool>("keep_dims");
    const auto project = [&](Coordinates::Row row, std::int64_t summed, Dims& out) {
      for (std::int64_t axis = 0; axis < given.rank(); ++axis) {
        if (!std::ranges::binary_search(axes, axis)) {
          out.push_back(row[axis]);
        } else if (keep) {
          out.push_back(summed);
        }
      }
    };
    project(given.sizes(), 1, sizes);
    Dims all;
    for (std::int64_t row = 0; row < given.count(); ++row) project(given[row], 0, all);
    indices = Tensor::of({given.count(), std::ssize(sizes)}, all);
  }

  Tensor indices;
  Dims sizes;
};

// Sorts the elements, and sums those that share an index.
Tensors sum_repeats(const Tensor& matrix, const Tensor& values, const Dims& sizes) {
  const Coordinates indices(matrix, sizes);
  Dims firsts;
  Tensor sums(values.dtype(), values.shape());
  for (const std::int64_t row : indices.sorted_rows()) {
    if (firsts.empty() || !std::ranges::equal(indices[firsts.back()], indices[row])) {
      firsts.push_back(row);
    }
    add_scaled(sums, std::ssize(firsts) - 1, element_at(values, row));
  }
  return {take_rows(matrix, firsts, {indices.rank()}), sums.rows(0, std::ssize(firsts)),
          Tensor::of(sizes)};
}

ValueInfos infer_sparse_sum(const OpUse& op) {
  sparse_indices_shape(op, 0, 1, 2);
  op.expect_rank(3, 0, 1);
  return {{op.dtype(1), shape_left_by(op.as_shape(2), op.ints(3), op.attr<bool>("keep_dims"))}};
}

Gradients sparse_sum_gradient(const GradientContext& c, const Value& grad) {
  // With 1 along the summed axes, so that indices modulo these are those of the sums.
  const Value rank = size(c.input(2));
  const Value summed = reduce_sum(one_hot(floor_mod(reshape(c.input(3), {-1}), rank), rank), 0);
  const Value sizes = select(summed > 0, 1, c.input(2));
  return {{}, gather_nd(reshape(grad, sizes), floor_mod(c.input(0), maximum(sizes, 1)))};
}

Tensor joined_rows(const Tensor& a, const Tensor& b) {
  Tensor both(a.dtype(), with_size(a.shape(), 0, a.shape()[0] + b.shape()[0]));
  copy_elements(a.dtype(), both.bytes(), a.bytes(), a.size());
  copy_elements(a.dtype(), both.bytes() + a.size() * size_of(a.dtype()), b.bytes(), b.size());
  return both;
}

// As in TensorFlow, the threshold applies only where both have an element.
Tensors add_sparse(const OpUse&, const Tensors& in) {
  const Coordinates a(in[0], in[2]);
  const Coordinates b(in[3], in[5]);
  if (a.sizes() != b.sizes()) {
    invalid("the shapes differ: {} and {}", to_string(a.sizes()), to_string(b.sizes()));
  }
  const Tensor matrix = joined_rows(in[0], in[3]);
  const Tensor values = joined_rows(in[1], in[4]);
  const Coordinates indices(matrix, a.sizes());
  const double threshold = element_as_double(in[6], 0);
  const Dims order = indices.sorted_rows();
  Dims kept;
  Dims places;
  Tensor sums(values.dtype(), values.shape());
  for (std::int64_t first = 0, end = 0; first < indices.count(); first = end) {
    while (end < indices.count() &&
           std::ranges::equal(indices[order[first]], indices[order[end]])) {
      add_scaled(sums, first, element_at(values, order[end++]));
    }
    if (end - first > 1 && std::abs(element_as_double(sums, first)) < threshold) continue;
    kept.push_back(order[first]);
    places.push_back(first);
  }
  return {take_rows(matrix, kept, {a.rank()}), take_rows(sums, places), in[2]};
}

// Each term gets the gradient of its sum, or zero if that was dropped. The sums are in order.
Tensors sparse_add_gradients(const OpUse&, const Tensors& in) {
  const Dims unbounded(in[3].shape()[1], std::numeric_limits<std::int64_t>::max());
  const Coordinates sums(in[3], unbounded);
  const Dims order = sums.sorted_rows();
  const auto before = [](Coordinates::Row a, Coordinates::Row b) {
    return std::is_lt(Coordinates::compare(a, b));
  };
  Tensors results;
  for (const int input : {1, 2}) {
    const Coordinates terms(in[input], unbounded);
    Tensor& grads = results.emplace_back(in[0].dtype(), Shape{terms.count()});
    for (std::int64_t row = 0; row < terms.count(); ++row) {
      const auto at = std::ranges::lower_bound(order, terms[row], before,
                                               [&](std::int64_t i) { return sums[i]; });
      if (at != order.end() && !before(terms[row], sums[*at])) copy_row(grads, row, in[0], *at);
    }
  }
  return results;
}

void define_sparse_sums(OpTable& table) {
  const std::vector<InputDef> reduced{coordinates_input("input_indices"),
                                      {"input_values", kSparseNumbers},
                                      coordinates_input("input_shape"),
                                      own_type("reduction_axes", {DType::kInt32})};
  table.push_back({
      .name = "SparseReduceSum",
      .inputs = reduced,
      .attrs = {{"keep_dims", false}},
      .infer = infer_sparse_sum,
      .gradient = [](const GradientContext& c) { return sparse_sum_gradient(c, c.grad()); },
      .host = [](const OpUse& op, const Tensors& in) -> Tensors {
        const ReducedIndices target(op, in);
        const Coordinates indices(target.indices, target.sizes);
        Tensor sums(in[1].dtype(), target.sizes);
        for (std::int64_t row = 0; row < indices.count(); ++row) {
          add_scaled(sums, indices.position(row), element_at(in[1], row));
        }
        return {sums};
      },
  });
  table.push_back({
      .name = "SparseReduceSumSparse",
      .inputs = reduced,
      .attrs = {{"keep_dims", false}},
      .infer =
          [](const OpUse& op) { return sparse_outputs(infer_sparse_sum(op)[0].dtype, kUnknown); },
      .gradient =
          [](const GradientContext& c) {
            return sparse_sum_gradient(c, sparse_to_dense({c.output(0), c.grad(1), c.output(2)}));
          },
      .host =
          [](const OpUse& op, const Tensors& in) {
            const ReducedIndices target(op, in);
            return sum_repeats(target.indices, in[1], target.sizes);
          },
  });
  table.push_back({
      .name = "SparseAdd",
      .inputs = {coordinates_input("a_indices"),
                 {"a_values", kSparseNumbers},
                 coordinates_input("a_shape"),
                 coordinates_input("b_indices"),
                 {"b_values", kSparseNumbers},
                 coordinates_input("b_shape"),
                 {"thresh", kSparseNumbers}},
      .infer =
          [](const OpUse& op) {
            op.expect_rank(6, 0);
            const Shape rank = merge_shapes({sparse_indices_shape(op, 0, 1, 2)[1]},
                                            {sparse_indices_shape(op, 3, 4, 5)[1]});
            return sparse_outputs(op.dtype(1), rank[0]);
          },
      .gradient = [](const GradientContext& c) -> Gradients {
        const Operation both =
            call("SparseAddGrad", {c.grad(1), c.input(0), c.input(3), c.output(0)}).op();
        return {{}, both.output(0), {}, {}, both.output(1)};
      },
      .host = add_sparse,
  });
  table.push_back({
      .name = "SparseAddGrad",
      .inputs = {{"backprop_val_grad", kSparseNumbers},
                 coordinates_input("a_indices"),
                 coordinates_input("b_indices"),
                 coordinates_input("sum_indices")},
      .infer = [](const OpUse& op) -> ValueInfos {
        const auto rows = [&](int input) {
          return Shape{merge_shapes(op.shape(input), shape_of_rank(2))[0]};
        };
        merge_shapes(op.shape(0), rows(3));
        return {{op.dtype(0), rows(1)}, {op.dtype(0), rows(2)}};
      },
      .gradient = [](const GradientContext&) -> Gradients {
        fail(ErrorCode::kUnimplemented, "the sum of sparse tensors has no second derivative");
      },
      .host = sparse_add_gradients,
  });
}

// "a_indices" and "a_shape" may be int32 in TensorFlow's two ops that take a dense `b`, but its
// functions never make them so.
std::vector<InputDef> sparse_and_dense_inputs() {
  return {coordinates_input("a_indices"),
          {"a_values", kSparseNumbers},
          coordinates_input("a_shape"),
          {"b", kSparseNumbers}};
}

ValueInfos infer_sparse_matmul(const OpUse& op) {
  sparse_indices_shape(op, 0, 1, 2);
  const Shape a = merge_shapes(op.as_shape(2), shape_of_rank(2));
  const Shape b = merge_shapes(op.shape(3), shape_of_rank(2));
  const int rows = op.attr<bool>("adjoint_a") ? 1 : 0;
  const int inner = op.attr<bool>("adjoint_b") ? 1 : 0;
  if (!Shape{a[1 - rows]}.is_compatible_with({b[inner]})) {
    invalid("inner sizes differ, {} and {}", a, b);
  }
  return {{op.dtype(1), {a[rows], b[1 - inner]}}};
}

Tensors multiply_sparse_by_dense(const OpUse& op, const Tensors& in) {
  const Coordinates a(in[0], in[2]);
  Tensor result(in[1].dtype(), infer_sparse_matmul(op)[0].shape);
  const int rows = op.attr<bool>("adjoint_a") ? 1 : 0;
  const bool adjoint_b = op.attr<bool>("adjoint_b");
  const std::int64_t width = result.shape()[1];
  const std::int64_t stride = adjoint_b ? in[3].shape()[1] : 1;
  for (std::int64_t i = 0; i < a.count() && width > 0; ++i) {
    const std::byte* b = element_at(in[3], a[i][1 - rows] * (adjoint_b ? 1 : width));
    add_scaled(result, a[i][rows] * width, b, width, stride, element_at(in[1], i));
  }
  return {result};
}

Gradients sparse_matmul_gradient(const GradientContext& c) {
  const bool adjoint_a = c.attr<bool>("adjoint_a");
  const auto as_used = [&](const Value& b) {
    return c.attr<bool>("adjoint_b") ? transpose(b, {1, 0}) : b;
  };
  Gradients result(4);
  if (c.needs(1)) {
    const Value rows = gather(c.input(0), adjoint_a ? 1 : 0, 1);
    const Value inner = gather(c.input(0), adjoint_a ? 0 : 1, 1);
    result[1] = reduce_sum(gather(c.grad(), rows) * gather(as_used(c.input(3)), inner), 1);
  }
  if (c.needs(3)) {
    result[3] = as_used(sparse_dense_matmul({c.input(0), c.input(1), c.input(2)}, c.grad(),
                                            {.transpose_a = !adjoint_a}));
  }
  return result;
}

// The dense operand broadcasts to the sparse one's shape, and only the listed elements count.
void define_sparse_elementwise(OpTable& table, std::string_view name, std::string_view type) {
  table.push_back({
      .name = name,
      .inputs = {coordinates_input("sp_indices"),
                 {"sp_values", kNumbers},
                 coordinates_input("sp_shape"),
                 {"dense", kNumbers}},
      .infer = [](const OpUse& op) -> ValueInfos {
        const Shape sparse = op.as_shape(2);
        if (!broadcast_shapes(sparse, op.shape(3)).is_compatible_with(sparse)) {
          invalid("{} does not broadcast to the sparse shape {}", op.shape(3), sparse);
        }
        return {{op.dtype(1), {sparse_indices_shape(op, 0, 1, 2)[0]}}};
      },
      .expand =
          [type](const std::vector<Value>& in, const Attrs&) {
            const Value added = expand_dims(size(in[2]) - rank(in[3]), 0);
            const Value sizes =
                concat({ones(in[0].graph(), added, DType::kInt64), shape(in[3], DType::kInt64)}, 0);
            const Value indices = select(equal(sizes, 1), 0, in[0]);
            return std::vector{call(type, {in[1], gather_nd(reshape(in[3], sizes), indices)})};
          },
  });
}

}  // namespace

void define_sparse_math_ops(OpTable& table) {
  define_sparse_sums(table);
  table.push_back({
      .name = "SparseTensorDenseAdd",
      .inputs = sparse_and_dense_inputs(),
      .infer = [](const OpUse& op) -> ValueInfos {
        sparse_indices_shape(op, 0, 1, 2);
        return {{op.dtype(1), merge_shapes(op.as_shape(2), op.shape(3))}};
      },
      .gradient = [](const GradientContext& c) -> Gradients {
        return {{}, gather_nd(c.grad(), c.input(0)), {}, c.grad()};
      },
      .host = [](const OpUse&, const Tensors& in) -> Tensors {
        const Coordinates indices(in[0], in[3].shape().dims());
        Tensor sums = in[3].clone();
        for (std::int64_t row = 0; row < indices.count(); ++row) {
          add_scaled(sums, indices.position(row), element_at(in[1], row));
        }
        return {sums};
      },
  });
  table.push_back({
      .name = "SparseTensorDenseMatMul",
      .inputs = sparse_and_dense_inputs(),
      .attrs = {{"adjoint_a", false}, {"adjoint_b", false}},
      .infer = infer_sparse_matmul,
      .gradient = sparse_matmul_gradient,
      .host = multiply_sparse_by_dense,
  });
  define_sparse_elementwise(table, "SparseDenseCwiseMul", "Mul");
  define_sparse_elementwise(table, "SparseDenseCwiseDiv", "RealDiv");
  define_sparse_elementwise(table, "SparseDenseCwiseAdd", "AddV2");
}

}  // namespace ops

Value sparse_dense_matmul(const SparseValue& a, const Operand& b, MatMulOptions options,
                          const Name& name) {
  return ops::call("SparseTensorDenseMatMul", {a.indices, a.values, a.dense_shape, b},
                   {{"adjoint_a", options.transpose_a}, {"adjoint_b", options.transpose_b}}, name);
}

Value ops::combine_embeddings(const Operand& rows, const Operand& bags, const Operand& count,
                              const CombineOptions& options, const Name& name) {
  const Graph graph = ops::graph_of({rows, bags, count});
  const graph::CallScope scope(graph, name, "combine_embeddings");
  const Value given = ops::to_value(graph, rows);
  // Sums of bfloat16 would lose too much.
  const DType wide = given.dtype() == DType::kBFloat16 ? DType::kFloat32 : given.dtype();
  const Value column = ops::along_axis(given, constant(graph, 0), -1, 1);
  Value terms = as_type(given, wide);
  const Value weights =
      reshape(options.weights ? as_type(ops::to_value(graph, *options.weights), wide)
                              : ones(graph, shape(ops::to_value(graph, bags)), wide),
              column);
  if (options.weights) terms = terms * weights;
  const auto sums = [&](const Value& x) { return unsorted_segment_sum(x, bags, count); };
  if (options.combiner == Combiner::kSum) return as_type(sums(terms), given.dtype());
  const Value divisors =
      options.combiner == Combiner::kMean ? sums(weights) : sqrt(sums(square(weights)));
  return as_type(ops::call("DivNoNan", {sums(terms), divisors}), given.dtype());
}

Value embedding_lookup_sparse(const Operand& table, const SparseValue& ids,
                              const CombineOptions& options, const Name& name) {
  const graph::CallScope scope(ids.values.graph(), name, "embedding_lookup_sparse");
  return ops::combine_embeddings(gather(table, ids.values), gather(ids.indices, 0, 1),
                                 gather(ids.dense_shape, 0), options);
}

}  // namespace shardloop
