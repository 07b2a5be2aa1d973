// Ops that move the elements of sparse tensors.

#include <numeric>
#include <utility>

#include "graph/scopes.h"
#include "graph/type_error.h"
#include "ops/sparse_layout.h"
#include "shardloop/sparse.h"

namespace shardloop {
namespace ops {

Shape sparse_indices_shape(const OpUse& op, int indices, int values, int dense_shape) {
  op.expect_rank(indices, 2);
  op.expect_rank(dense_shape, 1);
  if (values >= 0) op.expect_rank(values, 1);
  const Shape wanted{values >= 0 ? op.shape(values).elements() : kUnknown,
                     op.shape(dense_shape).elements()};
  if (!op.shape(indices).is_compatible_with(wanted)) {
    invalid("the indices have shape {}, but the values and dense shape call for {}",
            op.shape(indices), wanted);
  }
  return merge_shapes(op.shape(indices), wanted);
}

ValueInfos sparse_outputs(DType dtype, std::int64_t rank) {
  return {{DType::kInt64, {kUnknown, rank}}, {dtype, {kUnknown}}, {DType::kInt64, {rank}}};
}

Coordinates::Coordinates(const Tensor& indices, Dims sizes)
    : all_(indices.data<std::int64_t>()), count_(indices.shape()[0]), sizes_(std::move(sizes)) {
  if (indices.shape()[1] != rank() || std::ranges::any_of(sizes_, [](auto n) { return n < 0; })) {
    invalid("indices of shape {} cannot have the dense shape {}", indices.shape(),
            to_string(sizes_));
  }
  for (std::int64_t row = 0; row < count_; ++row) {
    const Row index = (*this)[row];
    for (std::size_t axis = 0; axis < index.size(); ++axis) {
      if (index[axis] >= 0 && index[axis] < sizes_[axis]) continue;
      invalid("indices[{}] = {} is out of bounds for the shape {}", row,
              to_string(Dims(index.begin(), index.end())), to_string(sizes_));
    }
  }
}

std::int64_t Coordinates::position(std::int64_t row) const {
  std::int64_t position = 0;
  for (std::int64_t axis = 0; axis < rank(); ++axis) {
    position = position * sizes_[axis] + all_[row * rank() + axis];
  }
  return position;
}

Dims Coordinates::sorted_rows() const {
  Dims rows(count_);
  std::iota(rows.begin(), rows.end(), 0);
  const auto before = [&](std::int64_t a, std::int64_t b) {
    return std::is_lt(compare((*this)[a], (*this)[b]));
  };
  if (!std::ranges::is_sorted(rows, before)) std::ranges::stable_sort(rows, before);
  return rows;
}

namespace {

// For an op whose second output holds some of its second input: it is repeated on their positions.
Gradients moved_values_gradient(const GradientContext& c) {
  Operands inputs;
  for (int i = 0; i < c.input_count(); ++i) {
    inputs.emplace_back(i == 1 ? positions_in(c.input(1)) : c.input(i));
  }
  return {{}, sum_at_positions(c.grad(1), repeat_op(c, inputs).op().output(1), c.input(1))};
}

// The indices may be a scalar or vector too, for a result that is a vector.
ValueInfos infer_to_dense(const OpUse& op) {
  op.expect_rank(0, 0, 2);
  op.expect_rank(2, 0, 1);
  op.expect_rank(3, 0);
  if (op.dtype(0) != op.dtype(1)) {
    graph::mistyped("the indices are {}, but the shape is {}", op.dtype(0), op.dtype(1));
  }
  return {{op.dtype(2), op.as_shape(1)}};
}

Tensor index_matrix(const Tensor& indices) {
  const Shape shape = indices.shape().rank() == 2 ? indices.shape() : Shape{indices.size(), 1};
  return indices.dtype() == DType::kInt64 ? indices.reshaped(shape)
                                          : Tensor::of(shape, index_values(indices));
}

Tensors sparse_to_dense_tensor(const OpUse& op, const Tensors& in) {
  const Tensor matrix = index_matrix(in[0]);
  const Coordinates indices(matrix, in[1]);
  const bool one_value = in[2].shape() == Shape();
  if (!one_value && in[2].size() != indices.count()) {
    invalid("there are {} indices, but {} values", indices.count(), in[2].size());
  }
  Tensor dense = uninitialized_tensor(in[2].dtype(), {Shape(indices.sizes()).elements()});
  fill_elements(dense, in[3]);
  const bool validate = op.attr<bool>("validate_indices");
  for (std::int64_t row = 0, last = -1; row < indices.count(); ++row) {
    const std::int64_t position = indices.position(row);
    if (validate && position <= last) {
      invalid("indices[{}] = {} is {}", row,
              to_string(Dims(indices[row].begin(), indices[row].end())),
              position == last ? "repeated" : "out of order; sparse.reorder sorts them");
    }
    copy_row(dense, position, in[2], one_value ? 0 : row);
    last = position;
  }
  return {dense.reshaped(indices.sizes())};
}

Gradients to_dense_gradient(const GradientContext& c) {
  const Value indices = reshape(c.input(0), stack({-1, size(c.input(1))}));
  const Value listed = gather_nd(c.grad(), indices);
  const Shape& given = c.input(2).shape();
  const bool each = given.has_rank() && given.rank() == 1;
  return {{},
          {},
          each ? listed : sum_to_shape_of(listed, c.input(2)),
          reduce_sum(c.grad()) - reduce_sum(listed)};
}

// `wanted`, with any -1 replaced.
Dims reshaped_sizes(const Dims& old, Dims wanted) {
  const auto count = [](const Dims& sizes) {
    std::int64_t total = 1;
    for (const std::int64_t size : sizes) {
      if (size < -1) invalid("a size cannot be {}", size);
      if (size >= 0) total = multiply_sizes(total, size);
    }
    return total;
  };
  const std::int64_t total = count(old);
  const std::int64_t known = count(wanted);
  const auto open = std::ranges::count(wanted, -1);
  if (open == 0 ? known != total : open > 1 || known == 0 || total % known != 0) {
    invalid("cannot reshape {} to {}", to_string(old), to_string(wanted));
  }
  if (open == 1) *std::ranges::find(wanted, -1) = total / known;
  return wanted;
}

ValueInfos infer_sparse_reshape(const OpUse& op) {
  op.expect_rank(2, 1);
  const std::int64_t rank = op.shape(2).elements();
  ValueInfos outputs{{DType::kInt64, {sparse_indices_shape(op, 0, -1, 1)[0], rank}},
                     {DType::kInt64, {rank}}};
  const std::optional<Dims> old = op.ints(1);
  const std::optional<Dims> wanted = op.ints(2);
  if (old && wanted) {
    outputs[1] = ValueInfo::of(Tensor::of(reshaped_sizes(*old, *wanted)));
  } else if (const std::optional<KnownInts> sizes = op.known_ints(2)) {
    outputs[1].ints = sizes;
    std::ranges::replace(*outputs[1].ints, std::optional<std::int64_t>(-1),
                         std::optional<std::int64_t>());
  }
  return outputs;
}

Tensors reshape_sparse(const OpUse&, const Tensors& in) {
  const Coordinates indices(in[0], in[1]);
  const Dims sizes = reshaped_sizes(indices.sizes(), index_values(in[2]));
  const std::int64_t rank = std::ssize(sizes);
  Tensor moved(DType::kInt64, {indices.count(), rank});
  const std::span<std::int64_t> out = moved.data<std::int64_t>();
  for (std::int64_t row = 0; row < indices.count(); ++row) {
    std::int64_t position = indices.position(row);
    for (std::int64_t axis = rank - 1; axis >= 0; --axis) {
      out[row * rank + axis] = position % sizes[axis];
      position /= sizes[axis];
    }
  }
  return {moved, Tensor::of(sizes)};
}

// The inputs are all the indices, then all the values, then all the shapes.
ValueInfos infer_sparse_concat(const OpUse& op) {
  const int count = op.input_count() / 3;
  if (count == 0 || op.input_count() % 3 != 0) invalid("each sparse tensor has three parts");
  Shape rank{kUnknown};
  std::int64_t total = 0;
  for (int i = 0; i < count; ++i) {
    if (op.dtype(i) != DType::kInt64 || op.dtype(2 * count + i) != DType::kInt64 ||
        op.dtype(count + i) != op.dtype(count)) {
      graph::mistyped("indices and shapes must be int64, and all values {}", op.dtype(count));
    }
    const Shape indices = sparse_indices_shape(op, i, count + i, 2 * count + i);
    rank = merge_shapes(rank, {indices[1]});
    total = add_sizes(total, indices[0]);
  }
  return {{DType::kInt64, {total, rank[0]}}, {op.dtype(count), {total}}, {DType::kInt64, rank}};
}

Tensors concat_sparse(const OpUse& op, const Tensors& in) {
  const std::size_t count = in.size() / 3;
  const ValueInfos outputs = infer_sparse_concat(op);
  Dims sizes = index_values(in[2 * count]);
  const int axis = normalize_axis(op.attr<std::int64_t>("concat_dim"), std::ssize(sizes));
  sizes[axis] = 0;
  Dims joined;
  Tensor values(outputs[1].dtype, outputs[1].shape);
  std::int64_t done = 0;
  for (std::size_t i = 0; i < count; ++i) {
    const Coordinates part(in[i], in[2 * count + i]);
    Dims wanted = sizes;
    wanted[axis] = part.sizes()[axis];
    if (part.sizes() != wanted) {
      invalid("input {} has shape {}, but needs {}", i, to_string(part.sizes()), to_string(wanted));
    }
    const std::int64_t offset = std::exchange(sizes[axis], add_sizes(sizes[axis], wanted[axis]));
    for (std::int64_t row = 0; row < part.count(); ++row, ++done) {
      joined.insert(joined.end(), part[row].begin(), part[row].end());
      joined[done * part.rank() + axis] += offset;
      copy_row(values, done, in[count + i], row);
    }
  }
  const Tensor indices = Tensor::of(outputs[0].shape, joined);
  const Dims order = Coordinates(indices, sizes).sorted_rows();
  return {take_rows(indices, order, {std::ssize(sizes)}), take_rows(values, order),
          Tensor::of(sizes)};
}

Gradients sparse_concat_gradient(const GradientContext& c) {
  const int count = c.input_count() / 3;
  Operands inputs;
  for (int i = 0; i < c.input_count(); ++i) inputs.emplace_back(c.input(i));
  // The values are numbered through all the inputs.
  std::vector<Value> numbers;
  Value total = constant(c.graph(), 0, DType::kInt64);
  for (int i = count; i < 2 * count; ++i) {
    inputs[i] = numbers.emplace_back(positions_in(c.input(i)) + total);
    total = total + size(c.input(i), DType::kInt64);
  }
  const Value all = unsorted_segment_sum(c.grad(1), repeat_op(c, inputs).op().output(1), total);
  Gradients result(c.input_count());
  for (int i = 0; i < count; ++i) result[count + i] = gather(all, numbers[i]);
  return result;
}

// Elements are grouped by row, and keep their order within one.
Tensors fill_empty_sparse_rows(const OpUse&, const Tensors& in) {
  const Coordinates indices(in[0], in[2]);
  const std::int64_t rank = indices.rank();
  if (rank == 0) invalid("a scalar has no rows");
  Tensor counters(DType::kInt64, {indices.sizes()[0]});
  const std::span<std::int64_t> next = counters.data<std::int64_t>();
  for (std::int64_t i = 0; i < indices.count(); ++i) ++next[indices[i][0]];
  Tensor empty(DType::kBool, counters.shape());
  std::int64_t total = 0;
  for (std::size_t row = 0; row < next.size(); ++row) {
    empty.data<bool>()[row] = next[row] == 0;
    total += std::max<std::int64_t>(std::exchange(next[row], total), 1);
  }
  Tensor filled(DType::kInt64, {total, rank});
  Tensor values = uninitialized_tensor(in[1].dtype(), {total});
  fill_elements(values, in[3]);
  for (std::int64_t row = 0; row < counters.size(); ++row) {
    filled.data<std::int64_t>()[next[row] * rank] = row;
  }
  Dims places(indices.count());
  for (std::int64_t i = 0; i < indices.count(); ++i) {
    places[i] = next[indices[i][0]]++;
    copy_row(filled, places[i], in[0], i);
    copy_row(values, places[i], in[1], i);
  }
  return {filled, values, empty, Tensor::of(places)};
}

Tensors slice_sparse(const OpUse&, const Tensors& in) {
  const Coordinates indices(in[0], in[2]);
  const Dims start = index_values(in[3]);
  Dims sizes = index_values(in[4]);
  for (std::size_t axis = 0; axis < sizes.size(); ++axis) {
    if (start[axis] < 0 || sizes[axis] < 0) invalid("'start' and 'size' cannot be negative");
    sizes[axis] = std::clamp<std::int64_t>(indices.sizes()[axis] - start[axis], 0, sizes[axis]);
  }
  Dims kept;
  Dims moved;
  Dims index(sizes.size());
  for (std::int64_t row = 0; row < indices.count(); ++row) {
    std::ranges::transform(indices[row], start, index.begin(), std::minus());
    if (std::ranges::equal(index, sizes, [](auto at, auto size) { return at >= 0 && at < size; })) {
      kept.push_back(row);
      moved.insert(moved.end(), index.begin(), index.end());
    }
  }
  return {Tensor::of({std::ssize(kept), indices.rank()}, moved), take_rows(in[1], kept),
          Tensor::of(sizes)};
}

}  // namespace

void define_sparse_ops(OpTable& table) {
  table.push_back({
      .name = "SparseToDense",
      .inputs = {own_type("sparse_indices", kIndices),
                 own_type("output_shape", kIndices),
                 {"sparse_values", graph::kHeld},
                 {"default_value", graph::kHeld}},
      .attrs = {{"validate_indices", true}},
      .infer = infer_to_dense,
      .gradient = to_dense_gradient,
      .host = sparse_to_dense_tensor,
  });
  table.push_back({
      .name = "SparseReorder",
      .inputs = {coordinates_input("input_indices"),
                 {"input_values", graph::kHeld},
                 coordinates_input("input_shape")},
      .infer = [](const OpUse& op) -> ValueInfos {
        const Shape indices = sparse_indices_shape(op, 0, 1, 2);
        return {{DType::kInt64, indices}, {op.dtype(1), {indices[0]}}};
      },
      .gradient = moved_values_gradient,
      .host = [](const OpUse&, const Tensors& in) -> Tensors {
        const Dims order = Coordinates(in[0], in[2]).sorted_rows();
        return {take_rows(in[0], order, {in[2].size()}), take_rows(in[1], order)};
      },
  });
  table.push_back({
      .name = "SparseReshape",
      .inputs = {coordinates_input("input_indices"), coordinates_input("input_shape"),
                 coordinates_input("new_shape")},
      .infer = infer_sparse_reshape,
      .gradient = no_gradient,
      .host = reshape_sparse,
  });
  table.push_back({
      .name = "SparseConcat",
      .inputs = {list_of("indices.values.shapes", graph::kHeld, false)},
      .attrs = {required("concat_dim", std::int64_t{0})},
      .infer = infer_sparse_concat,
      .gradient = sparse_concat_gradient,
      .host = concat_sparse,
  });
  table.push_back({
      .name = "SparseFillEmptyRows",
      .inputs = {coordinates_input("indices"),
                 {"values", graph::kHeld},
                 coordinates_input("dense_shape"),
                 {"default_value", graph::kHeld}},
      .infer = [](const OpUse& op) -> ValueInfos {
        const Shape indices = sparse_indices_shape(op, 0, 1, 2);
        op.expect_rank(3, 0);
        const Shape dense = op.as_shape(2);
        return {{DType::kInt64, {kUnknown, indices[1]}},
                {op.dtype(1), {kUnknown}},
                {DType::kBool, {dense.has_rank() ? dense[0] : kUnknown}},
                {DType::kInt64, {indices[0]}}};
      },
      .gradient = [](const GradientContext& c) -> Gradients {
        const Value listed = gather(c.grad(1), c.output(3));
        return {{}, listed, {}, reduce_sum(c.grad(1)) - reduce_sum(listed)};
      },
      .host = fill_empty_sparse_rows,
  });
  table.push_back({
      .name = "SparseSlice",
      .inputs = {coordinates_input("indices"),
                 {"values", graph::kHeld},
                 coordinates_input("shape"),
                 coordinates_input("start"),
                 coordinates_input("size")},
      .infer =
          [](const OpUse& op) {
            const Shape rank{sparse_indices_shape(op, 0, 1, 2)[1]};
            return sparse_outputs(op.dtype(1),
                                  merge_shapes(rank, merge_shapes(op.shape(3), op.shape(4)))[0]);
          },
      .gradient = moved_values_gradient,
      .host = slice_sparse,
  });
}

}  // namespace ops

Value sparse_to_dense(const SparseValue& x, const std::optional<Operand>& fallback,
                      const Name& name) {
  return ops::call(
      "SparseToDense",
      {x.indices, x.dense_shape, x.values, fallback.value_or(Tensor(x.values.dtype(), {}))}, {},
      name);
}

SparseValue dense_to_sparse(const Operand& x, const Name& name) {
  const Graph graph = ops::graph_of({x});
  const graph::CallScope scope(graph, name, "dense_to_sparse");
  const Value dense = ops::to_value(graph, x);
  const Value indices = where(not_equal(dense, Tensor(dense.dtype(), {})), "indices");
  return {indices, gather_nd(dense, indices, "values"), shape(dense, DType::kInt64)};
}

SparseValue sparse_reorder(const SparseValue& x, const Name& name) {
  const Operation op =
      ops::call("SparseReorder", {x.indices, x.values, x.dense_shape}, {}, name).op();
  return {op.output(0), op.output(1), x.dense_shape};
}

SparseValue sparse_retain(const SparseValue& x, const Operand& keep, const Name& name) {
  const graph::CallScope scope(x.values.graph(), name, "SparseRetain");
  const Value mask = ops::to_value(x.values.graph(), keep);
  const Value rows = reshape(where(reshape(mask, ops::shape_of(x.values))), {-1});
  return {gather(x.indices, rows), gather(x.values, rows), x.dense_shape};
}

SparseValue sparse_transpose(const SparseValue& x, const Operand& permutation, const Name& name) {
  const graph::CallScope scope(x.values.graph(), name, "SparseTranspose");
  return sparse_reorder(
      {gather(x.indices, permutation, 1), x.values, gather(x.dense_shape, permutation)});
}

}  // namespace shardloop
