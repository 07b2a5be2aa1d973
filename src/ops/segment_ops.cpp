// Ops that combine the rows that share an id.

#include <algorithm>
#include <limits>
#include <utility>

#include "core/dtypes.h"
#include "ops/rules.h"

namespace shardloop {
namespace ops {
namespace {

// What a segment starts from. As in TensorFlow, the extremes are finite.
Tensor starting_value(Prim combine, DType dtype) {
  if (combine == Prim::kAdd || combine == Prim::kMul) {
    return scalar_tensor(dtype, combine == Prim::kAdd ? 0.0 : 1.0);
  }
  const bool low = combine == Prim::kMax;
  return visit_dtype(dtype, [&]<class T>(std::type_identity<T>) {
    if constexpr (std::is_arithmetic_v<T>) {
      return Tensor::scalar(low ? std::numeric_limits<T>::lowest() : std::numeric_limits<T>::max());
    } else {
      return Tensor::scalar(BFloat16(low ? -0x1.fep127F : 0x1.fep127F));
    }
  });
}

Val combine_rows(Prim combine, Val data, Val ids, const Shape& shape) {
  const Val start = data.builder().constant(starting_value(combine, data.dtype()));
  return ir::scatter(combine, ir::broadcast(start, shape), ids, data);
}

// For each row of the data, its segment's entry of `x`.
Value per_row(const GradientContext& c, const Value& x) {
  // Dropped rows read a row of zeros, which is put in front.
  const Value margin = along_axis(x, constant(c.graph(), 0), 1, 0);
  const Value padded = pad(x, stack({margin, zeros_like(margin)}, 1));
  return reshape(gather(padded, maximum(c.input(1), -1) + 1), shape_of(c.input(0)));
}

Value combined(const GradientContext& c, std::string_view type, const Value& data) {
  return call(type, {data, c.input(1), gather(shape_of(c.output()), 0)});
}

// For each row, the sum of `data` over its segment.
Value segment_totals(const GradientContext& c, const Value& data) {
  return per_row(c, combined(c, "UnsortedSegmentSum", data));
}

Gradients segment_sum_rule(const GradientContext& c) { return {per_row(c, c.grad())}; }

Gradients segment_mean_rule(const GradientContext& c) {
  return {per_row(c, c.grad()) / segment_totals(c, ones_like(c.input(0)))};
}

// Ties share the gradient equally.
Gradients segment_extreme_rule(const GradientContext& c) {
  const Value chosen = cast(equal(c.input(0), per_row(c, c.output())), c.output().dtype());
  return {chosen * per_row(c, c.grad()) / maximum(segment_totals(c, chosen), 1)};
}

// An element's share is the product of the others, which is zero if another is.
Gradients segment_product_rule(const GradientContext& c) {
  const Value zero = cast(equal(c.input(0), 0), c.output().dtype());
  const Value factors = c.input(0) + zero;
  const Value shares = per_row(c, c.grad() * combined(c, "UnsortedSegmentProd", factors)) / factors;
  return {select(segment_totals(c, zero) > zero, 0, shares)};
}

void define_unsorted(OpTable& table, std::string_view name, Prim combine,
                     graph::GradientRule gradient) {
  table.push_back({
      .name = name,
      .inputs = {{"data", kNumbers},
                 own_type("segment_ids", kIndices),
                 static_input("num_segments")},
      .infer = [](const OpUse& op) -> ValueInfos {
        const std::optional<std::int64_t> count = op.integer(2);
        if (count && *count < 0) invalid("'num_segments' cannot be {}", *count);
        return {{op.dtype(0), with_axis(shape_after(op, 0, 1), 0, count.value_or(kUnknown))}};
      },
      .gradient = std::move(gradient),
      .lower = [combine](const Lowering& op) -> Vals {
        const Val ids = ir::check_range(op[1], std::numeric_limits<std::int64_t>::min(),
                                        op.output_shape()[0], "segment_ids");
        return {combine_rows(combine, op[0], ids, op.output_shape())};
      },
  });
}

ValueInfos with_unknown_rows(const OpUse& op) {
  op.expect_rank(0, 1, Shape::kMaxRank);
  return {{op.dtype(0), with_size(op.shape(0), 0, kUnknown)}};
}

// The last id decides the number of segments. kDiv stands for the mean.
Vals lower_sorted(const Lowering& op, Prim combine) {
  const Dims given = op.static_ints(1);
  if (!std::ranges::is_sorted(given)) invalid("'segment_ids' must be sorted");
  if (!given.empty() && given[0] < 0) invalid("'segment_ids' cannot hold {}", given[0]);
  const Shape shape = with_size(op.shape(0), 0, given.empty() ? 0 : add_sizes(given.back(), 1));
  const Val ids = ir::cast(op[1], DType::kInt64);
  if (combine == Prim::kAdd || combine == Prim::kMul) {
    return {combine_rows(combine, op[0], ids, shape)};
  }
  const Val ones = ir::broadcast(ir::scalar_like(ids, 1), ids.shape());
  const Val sizes =
      combine_rows(Prim::kAdd, ones, ids, with_size(Dims(shape.rank(), 1), 0, shape[0]));
  if (combine != Prim::kDiv) {
    return {
        ir::select(0.0 < sizes, combine_rows(combine, op[0], ids, shape), ir::zero_like(op[0]))};
  }
  const Val data = is_floating(op.dtype(0)) ? ir::widen(op[0]) : ir::cast(op[0], DType::kInt64);
  const Val divisors = ir::cast(ir::binary(Prim::kMax, sizes, 1.0), data.dtype());
  return {
      ir::cast(ir::quotient(combine_rows(Prim::kAdd, data, ids, shape), divisors), op.dtype(0))};
}

void define_sorted(OpTable& table, std::string_view name, Prim combine,
                   graph::GradientRule gradient) {
  table.push_back({
      .name = name,
      .inputs = {{"data", kNumbers}, static_input("segment_ids")},
      .infer =
          [](const OpUse& op) {
            op.expect_rank(1, 1);
            shape_after(op, 0, 1);
            return with_unknown_rows(op);
          },
      .gradient = std::move(gradient),
      .lower = [combine](const Lowering& op) { return lower_sorted(op, combine); },
  });
}

// These combine rows that they first gather.
void define_sparse(OpTable& table, std::string_view name,
                   Value (*combine)(const Value& rows, const Value& ids)) {
  table.push_back({
      .name = name,
      .inputs = {{"data", kFloats},
                 own_type("indices", kIndices),
                 own_type("segment_ids", kIndices)},
      .infer =
          [](const OpUse& op) {
            op.expect_rank(1, 1);
            merge_shapes(op.shape(1), op.shape(2));
            return with_unknown_rows(op);
          },
      .expand = [combine](
                    const std::vector<Value>& in,
                    const Attrs&) { return std::vector{combine(gather(in[0], in[1]), in[2])}; },
  });
}

Value segment_sum(const Value& rows, const Value& ids) { return call("SegmentSum", {rows, ids}); }

ValueInfos infer_bincount(const OpUse& op) {
  op.expect_rank(1, 0);
  const std::optional<std::int64_t> size = op.integer(1);
  if (size && *size < 0) invalid("'size' cannot be {}", *size);
  if (op.shape(2).elements() > 0 && !op.shape(2).is_compatible_with(op.shape(0))) {
    invalid("'weights' must be empty or have shape {}, not {}", op.shape(0), op.shape(2));
  }
  return {{op.dtype(2), {size.value_or(kUnknown)}}};
}

Vals lower_bincount(const Lowering& op) {
  const Val values = ir::check_range(op[0], 0, std::numeric_limits<std::int64_t>::max(), "arr");
  const Val counted = values < ir::index_constant(*op.builder, op.output_shape()[0]);
  const Val weights =
      op[2].elements() > 0 ? op[2] : ir::broadcast(ir::scalar_like(op[2], 1), op.shape(0));
  const Val bins = ir::select(counted, values, ir::scalar_like(values, -1));
  return {combine_rows(Prim::kAdd, weights, bins, op.output_shape())};
}

}  // namespace

void define_segment_ops(OpTable& table) {
  using V = const Value&;
  define_unsorted(table, "UnsortedSegmentSum", Prim::kAdd, segment_sum_rule);
  define_unsorted(table, "UnsortedSegmentProd", Prim::kMul, segment_product_rule);
  define_unsorted(table, "UnsortedSegmentMax", Prim::kMax, segment_extreme_rule);
  define_unsorted(table, "UnsortedSegmentMin", Prim::kMin, segment_extreme_rule);
  define_sorted(table, "SegmentSum", Prim::kAdd, segment_sum_rule);
  define_sorted(table, "SegmentMean", Prim::kDiv, segment_mean_rule);
  define_sorted(table, "SegmentProd", Prim::kMul, segment_product_rule);
  define_sorted(table, "SegmentMax", Prim::kMax, segment_extreme_rule);
  define_sorted(table, "SegmentMin", Prim::kMin, segment_extreme_rule);
  define_sparse(table, "SparseSegmentSum", segment_sum);
  define_sparse(table, "SparseSegmentMean",
                [](V rows, V ids) { return call("SegmentMean", {rows, ids}); });
  define_sparse(table, "SparseSegmentSqrtN", [](V rows, V ids) {
    return segment_sum(rows, ids) * rsqrt(maximum(segment_sum(ones_like(rows), ids), 1));
  });
  table.push_back({
      .name = "Bincount",
      .inputs = {own_type("arr", kIndices), static_input("size"), {"weights", kSigned}},
      .infer = infer_bincount,
      .gradient = no_gradient,
      .lower = lower_bincount,
  });
}

}  // namespace ops

Value unsorted_segment_sum(const Operand& data, const Operand& segment_ids,
                           const Operand& num_segments, const Name& name) {
  return ops::call("UnsortedSegmentSum", {data, segment_ids, num_segments}, {}, name);
}

}  // namespace shardloop
