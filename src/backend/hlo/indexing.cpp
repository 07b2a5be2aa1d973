// Primitives that move elements: layouts, gathers and scatters.

#include "backend/hlo/emitter.h"
#include "core/errors.h"
#include "core/shapes.h"

namespace shardloop::hlo {
namespace {

using ir::Prim;

struct AlongAxis {
  Hlo x;
  int axis = 0;
};

// The value that `x` was reshaped from, if it has `axis` too. A loop can then read and write its
// rows in place, whatever layout the device chooses for it.
AlongAxis before_reshape(const Hlo& x, int axis) {
  const Hlo source = x.writer->unreshaped(x);
  for (int own = 0; own < source.rank(); ++own) {
    if (source.dims[own] == x.dims[axis] &&
        product(source.dims, 0, own) == product(x.dims, 0, axis)) {
      return {source, own};
    }
  }
  return {x, axis};
}

// Picks along `axis` of `table` with `indices` [i], or [replica, i]. With `paired`, the table's
// first axis is the replica's too. The result has the replica's axis first, and `i` for `axis`.
Hlo gather_along(const Hlo& table, int axis, const Hlo& indices, bool paired) {
  const bool adds_replica = indices.rank() == 2 && !paired;
  Dims dims = table.dims;
  dims[axis] = indices.dims.back();
  if (adds_replica) dims.insert(dims.begin(), indices.dims[0]);
  Dims offsets = axes_between(indices.rank() - 1, std::ssize(dims));
  std::erase(offsets, axis + (adds_replica ? 1 : 0));
  Dims sizes = table.dims;
  sizes[axis] = 1;
  if (paired) sizes[0] = 1;
  return table.writer->op(
      "gather", {table, indices}, {table.dtype, dims},
      fmt::format("dimension_numbers = #stablehlo.gather<{0}collapsed_slice_dims = [{1}], {2}"
                  "start_index_map = [{1}], index_vector_dim = {3}>, slice_sizes = {4}",
                  offsets.empty() ? "" : "offset_dims = " + list_text(offsets) + ", ", axis,
                  paired ? "operand_batching_dims = [0], start_indices_batching_dims = [0], " : "",
                  indices.rank(), array_text(sizes)));
}

// Combines `updates` [lead, i, b] with the rows `indices` [lead, i] of `table` [lead, n, b]. An
// index that is out of range is skipped.
Hlo scatter_rows(Prim prim, const Hlo& table, const Hlo& indices, const Hlo& updates) {
  Writer& writer = *table.writer;
  const int axis = table.rank() - 2;
  const bool paired = indices.rank() == 2;
  Dims windows = axes_between(paired ? 1 : 0, updates.rank());
  std::erase(windows, axis);
  return writer.op(
      "scatter", {table, indices, updates}, table,
      fmt::format("scatter_dimension_numbers = #stablehlo.scatter<update_window_dims = {0}, "
                  "inserted_window_dims = [{1}], {2}scatter_dims_to_operand_dims = [{1}], "
                  "index_vector_dim = {3}>",
                  list_text(windows), axis,
                  paired ? "input_batching_dims = [0], scatter_indices_batching_dims = [0], " : "",
                  indices.rank()),
      {combiner(writer, prim, table.dtype)});
}

// `indices` with -1 wherever a later one is the same. A device may write in any order.
Hlo last_of_equals(const Hlo& indices, std::int64_t rows) {
  Writer& writer = *indices.writer;
  const int axis = indices.rank() - 1;
  const Hlo order = iota(writer, {position_type(indices.dims[axis]), indices.dims}, axis);
  Dims dims = indices.dims;
  dims[axis] = rows;
  const Hlo latest = scatter_rows(Prim::kMax, writer.integer({order.dtype, joined(dims, {1})}, -1),
                                  indices, reshape(order, joined(order.dims, {1})));
  const Hlo winner = gather_along(reshape(latest, dims), axis, indices, axis == 1);
  return select(compare(winner, "EQ", order), indices, integer_like(indices, -1));
}

}  // namespace

Hlo lower_layout(const Site& op) {
  const ir::Instr& instr = op.instr;
  const TensorType result = op.result();
  const int first = op.first_axis();
  if (instr.prim == Prim::kIota) return iota(op.writer(), result, 0);
  const auto operand = [&](int i) { return convert(op.compact(i), result.dtype); };
  Hlo x = operand(0);
  switch (instr.prim) {
    case Prim::kReshape: return reshape(x, result.dims);
    case Prim::kBroadcast:
      return broadcast(x, result.dims,
                       joined(axes_between(0, first),
                              axes_between(result.rank() - x.rank() + first, result.rank())));
    case Prim::kTranspose: {
      Dims permutation = axes_between(0, first);
      for (const std::int64_t axis : instr.ints) permutation.push_back(first + axis);
      return transpose(x, permutation);
    }
    case Prim::kSlice: return slice(x, joined(Dims(first, 0), instr.ints), result.dims);
    case Prim::kConcat: {
      Hlos parts{x};
      for (int i = 1; i < op.operand_count(); ++i) parts.push_back(operand(i));
      return concat(parts, first + static_cast<int>(instr.ints[0]));
    }
    default: return x;
  }
}

Hlo lower_gather(const Site& op) {
  const TensorType result = op.result();
  const Hlo table = op.held(0);
  // No index is in range, so a check has failed, or this is never reached.
  if (table.elements() == 0) return op.writer().full(result, 0);
  const int axis = table.rank() - 2;
  const Hlo indices = convert(op.held(1), position_type(table.dims[axis]));
  if (indices.elements() == 1) {
    const AlongAxis source = before_reshape(table, axis);
    return reshape(slice_at(source.x, source.axis, reshape(indices, {}), 1), result.dims);
  }
  const bool paired = indices.rank() == 2 && table.rank() == 4;
  if (table.dims[axis - 1] != 1) return gather_along(table, axis, indices, paired);
  Dims rows = table.dims;
  rows.erase(rows.end() - 3);
  return reshape(gather_along(reshape(table, rows), axis - 1, indices, paired), result.dims);
}

Hlo lower_scatter(const Site& op) {
  const Prim prim =
      op.instr.prim == Prim::kScatterAdd ? Prim::kAdd : static_cast<Prim>(op.instr.ints[0]);
  Hlo table = op[0];
  const Hlo updates = op[2];
  if (updates.elements() == 0) return table;
  const int axis = op.first_axis();
  Hlo indices = op.held(1);
  if (indices.dtype == DType::kInt64) {
    indices = convert(combine(Prim::kMax, indices, integer_like(indices, -1)),
                      position_type(table.dims[axis]));
  }
  const bool guarded = op.emitter.guarded_scatters.contains(&op.instr);
  if (prim == Prim::kSelect && indices.elements() == 1 && op.range(1).low >= 0 && !guarded) {
    const AlongAxis source = before_reshape(table, axis);
    return reshape(update_at(source.x, source.axis, reshape(indices, {}), updates), table.dims);
  }
  if (prim == Prim::kSelect && indices.dims.back() > 1) {
    indices = last_of_equals(indices, table.dims[axis]);
  }
  if (guarded) indices = select(op.emitter.all_is_well(), indices, integer_like(indices, -1));
  return scatter_rows(prim, table, indices, updates);
}

}  // namespace shardloop::hlo
