// Ops that cut values into parts, and join them.

#include <algorithm>

#include "core/dtypes.h"
#include "ops/rules.h"

namespace shardloop {
namespace ops {
namespace {

// The known elements of the first `count` inputs, one after another.
std::optional<KnownInts> joined_ints(const OpUse& op, int count, const Shape& joined) {
  if (!is_index(op.dtype(0)) || !joined.is_static() || joined.elements() > ValueInfo::kMaxInts) {
    return std::nullopt;
  }
  KnownInts all;
  for (int i = 0; i < count; ++i) {
    const std::optional<KnownInts> part = op.known_ints(i);
    if (!part) return std::nullopt;
    all.insert(all.end(), part->begin(), part->end());
  }
  return all;
}

ValueInfos infer_slice(const OpUse& op) {
  Shape shape = op.shape(0);
  for (const int input : {1, 2}) {
    op.expect_rank(input, 1);
    const Shape any = shape_of_rank(op.shape(input).elements());
    if (!any.is_compatible_with(shape)) {
      invalid("'{}' has {} entries, for shape {}", op.input_def(input).name, any.rank(), shape);
    }
    shape = merge_shapes(shape, any);
  }
  if (!shape.has_rank()) return {{op.dtype(0), shape}};
  const KnownInts begins = op.known_ints(1).value_or(KnownInts(shape.rank()));
  const KnownInts sizes = op.known_ints(2).value_or(KnownInts(shape.rank()));
  Dims dims(shape.rank());
  for (int axis = 0; axis < shape.rank(); ++axis) {
    const std::int64_t begin = begins[axis].value_or(0);
    const std::int64_t size = sizes[axis].value_or(0);
    if (begin < 0 || size < -1 ||
        (shape[axis] != kUnknown && std::max<std::int64_t>(size, 0) > shape[axis] - begin)) {
      invalid("a slice of size {} from {} does not fit axis {} of shape {}", size, begin, axis,
              shape);
    }
    const bool rest_known = size == -1 && begins[axis] && shape[axis] != kUnknown;
    dims[axis] = rest_known ? shape[axis] - begin : sizes[axis].value_or(kUnknown);
  }
  ValueInfo info{op.dtype(0), dims};
  if (const auto& all = op.info(0).ints;
      all && shape.rank() == 1 && begins[0] && info.shape.is_static()) {
    const auto first = all->begin() + begins[0].value_or(0);
    info.ints.emplace(first, first + dims[0]);
  }
  return {info};
}

Gradients slice_gradient(const GradientContext& c) {
  const Value before = cast(c.input(1), DType::kInt64);
  const Value after = shape(c.input(0), DType::kInt64) - shape(c.output(), DType::kInt64) - before;
  return {reshape(pad(c.grad(), stack({before, after}, 1)), shape_of(c.input(0)))};
}

ValueInfos infer_pad(const OpUse& op) {
  if (op.input_count() > 2) op.expect_rank(2, 0);
  return {{op.dtype(0), padded_shape(op, op.shape(0), 1)}};
}

Vals lower_pad(const Lowering& op) {
  const Dims amounts = op.static_ints(1);
  Val x = op[0];
  const Val filler = op.input_count() > 2 ? op[2] : ir::zero_like(x);
  for (int axis = x.shape().rank() - 1; axis >= 0; --axis) {
    x = ir::pad(x, axis, amounts[2 * axis], amounts[2 * axis + 1], filler);
  }
  return {x};
}

Gradients pad_gradient(const GradientContext& c) {
  Gradients result{slice(c.grad(), gather(c.input(1), 0, 1), shape_of(c.input(0)))};
  if (c.input_count() > 2 && c.needs(2)) {
    const Value margins = call("PadV2", {zeros_like(c.input(0)), c.input(1), 1});
    result.insert(result.end(), {Gradient(), reduce_sum(c.grad() * margins)});
  }
  return result;
}

ValueInfos infer_concat(const OpUse& op) {
  const int count = op.input_count() - 1;
  if (count == 0) invalid("at least one value is needed");
  Shape shape = Shape::unknown();
  for (int i = 0; i < count; ++i) {
    op.expect_rank(i, 1, Shape::kMaxRank);
    if (op.shape(i).has_rank()) shape = shape_of_rank(op.shape(i).rank());
  }
  const std::optional<std::int64_t> given = op.integer(count);
  if (!given || !shape.has_rank()) return {{op.dtype(0), shape}};
  const int axis = normalize_axis(*given, shape.rank());
  std::int64_t total = 0;
  for (int i = 0; i < count; ++i) {
    const Shape& part = op.shape(i);
    if (!part.is_compatible_with(shape)) {
      invalid("shape {} does not match the others, {}, apart from axis {}", part, shape, axis);
    }
    shape = with_size(merge_shapes(shape, part), axis, kUnknown);
    total = add_sizes(total, part.has_rank() ? part[axis] : kUnknown);
  }
  shape = with_size(shape, axis, total);
  return {{op.dtype(0), shape, axis == 0 ? joined_ints(op, count, shape) : std::nullopt}};
}

Gradients concat_gradient(const GradientContext& c) {
  const int count = c.input_count() - 1;
  const Value mask = along_axis(c.output(), c.input(count), 1, 0);
  Value begin = zeros_like(mask);
  Gradients result(count);
  for (int i = 0; i < count; ++i) {
    const Value sizes = shape_of(c.input(i));
    if (c.needs(i)) result[i] = slice(c.grad(), begin, sizes);
    if (i + 1 < count) begin = begin + mask * sizes;
  }
  return result;
}

int stack_axis(const OpUse& op, int rank) {
  return normalize_axis(op.attr<std::int64_t>("axis"), rank);
}

ValueInfos infer_pack(const OpUse& op) {
  if (op.input_count() == 0) invalid("at least one value is needed");
  Shape shape = op.shape(0);
  for (const ValueInfo& input : op.infos()) shape = merge_shapes(shape, input.shape);
  if (!shape.has_rank()) return {{op.dtype(0), shape}};
  const int axis = stack_axis(op, shape.rank() + 1);
  shape = with_axis(shape, axis, op.input_count());
  return {
      {op.dtype(0), shape, axis == 0 ? joined_ints(op, op.input_count(), shape) : std::nullopt}};
}

ValueInfos infer_unpack(const OpUse& op) {
  const auto count = op.attr<std::int64_t>("num");
  expect_part_count(count);
  const Shape& shape = op.shape(0);
  if (!shape.has_rank()) return ValueInfos(count, {op.dtype(0), shape});
  const int axis = stack_axis(op, shape.rank());
  if (shape[axis] != kUnknown && shape[axis] != count) {
    invalid("axis {} of shape {} does not have size {}", axis, shape, count);
  }
  ValueInfos parts(count, {op.dtype(0), without_axis(shape, axis)});
  if (const auto& all = op.info(0).ints; all && shape.rank() == 1) {
    for (std::int64_t i = 0; i < count; ++i) parts[i].ints = KnownInts{(*all)[i]};
  }
  return parts;
}

ValueInfos infer_split(const OpUse& op) {
  const auto count = op.attr<std::int64_t>("num_split");
  expect_part_count(count);
  if (count == 0) invalid("cannot split into no parts");
  Shape shape = op.shape(1);
  const std::optional<std::int64_t> given = op.integer(0);
  if (shape.has_rank() && !given) shape = shape_of_rank(shape.rank());
  if (shape.has_rank() && given && shape[*given] != kUnknown) {
    if (shape[*given] % count != 0) {
      invalid("axis {} of shape {} does not divide into {} equal parts", *given, shape, count);
    }
    shape = with_size(shape, normalize_axis(*given, shape.rank()), shape[*given] / count);
  }
  return ValueInfos(count, {op.dtype(1), shape});
}

ValueInfos infer_uneven_split(const OpUse& op) {
  const auto count = op.attr<std::int64_t>("num_split");
  expect_part_count(count);
  if (count == 0) invalid("cannot split into no parts");
  if (!op.shape(1).is_compatible_with({count})) {
    invalid("'size_splits' must hold {} sizes, but has shape {}", count, op.shape(1));
  }
  op.expect_rank(0, 1, Shape::kMaxRank);
  const Shape& shape = op.shape(0);
  const std::optional<std::int64_t> given = op.integer(2);
  if (!shape.has_rank()) return ValueInfos(count, {op.dtype(0), shape});
  if (!given) return ValueInfos(count, {op.dtype(0), shape_of_rank(shape.rank())});
  const int axis = normalize_axis(*given, shape.rank());
  const KnownInts sizes = op.known_ints(1).value_or(KnownInts(count));
  const auto rests = std::ranges::count(sizes, std::optional<std::int64_t>(-1));
  if (rests > 1) invalid("only one size may be -1");
  std::int64_t total = 0;
  for (const auto& size : sizes) {
    if (size && *size < -1) invalid("'size_splits' holds the negative size {}", *size);
    if (size != -1) total = add_sizes(total, size.value_or(kUnknown));
  }
  const bool known = total != kUnknown && shape[axis] != kUnknown;
  if (known && (rests == 0 ? total != shape[axis] : total > shape[axis])) {
    invalid("sizes that add up to {} do not fit axis {} of shape {}", total, axis, shape);
  }
  ValueInfos parts;
  for (const auto& size : sizes) {
    const std::int64_t length = size == -1 && known ? shape[axis] - total : size.value_or(kUnknown);
    parts.push_back({op.dtype(0), with_size(shape, axis, length)});
  }
  return parts;
}

Vals lower_split(const Lowering& op, int value, int given_axis) {
  const int axis = normalize_axis(op.static_ints(given_axis)[0], op.shape(value).rank());
  Vals parts;
  std::int64_t start = 0;
  for (const ValueInfo& output : op.outputs) {
    parts.push_back(ir::slice(op[value], axis, start, output.shape[axis]));
    start += output.shape[axis];
  }
  return parts;
}

Operands output_gradients(const GradientContext& c) {
  Operands parts;
  for (int i = 0; i < std::ssize(c.node().outputs); ++i) parts.emplace_back(c.grad(i));
  return parts;
}

std::vector<Value> unpack(const Graph& graph, const Operand& x, std::int64_t axis,
                          std::int64_t count, const Name& name) {
  return call_in(graph, "Unpack", {x}, {{"num", count}, {"axis", axis}}, name, "unstack").outputs();
}

}  // namespace

void define_slicing_ops(OpTable& table) {
  table.push_back({
      .name = "Slice",
      .inputs = {{"input"}, static_input("begin"), static_input("size")},
      .infer = infer_slice,
      .gradient = slice_gradient,
      .lower = [](const Lowering& op) -> Vals {
        return {ir::slice(op[0], op.static_ints(1), op.output_shape().dims())};
      },
  });
  table.push_back({
      .name = "Pad",
      .inputs = {{"input"}, static_input("paddings")},
      .infer = infer_pad,
      .gradient = pad_gradient,
      .lower = lower_pad,
  });
  table.push_back({
      .name = "PadV2",
      .inputs = {{"input"}, static_input("paddings"), {"constant_values"}},
      .infer = infer_pad,
      .gradient = pad_gradient,
      .lower = lower_pad,
  });
  table.push_back({
      .name = "ConcatV2",
      .inputs = {list_of("values"), static_input("axis")},
      .infer = infer_concat,
      .gradient = concat_gradient,
      .lower = [](const Lowering& op) -> Vals {
        const int axis =
            normalize_axis(op.static_ints(op.input_count() - 1)[0], op.shape(0).rank());
        return {ir::concat({op.values.begin(), op.values.end() - 1}, axis)};
      },
  });
  table.push_back({
      .name = "Pack",
      .inputs = {list_of("values")},
      .attrs = {{"axis", std::int64_t{0}}},
      .infer = infer_pack,
      .gradient = [](const GradientContext& c) -> Gradients {
        const std::vector<Value> parts =
            unpack(c.graph(), c.grad(), c.attr<std::int64_t>("axis"), c.input_count(), {});
        return {parts.begin(), parts.end()};
      },
      .lower = [](const Lowering& op) -> Vals {
        return {ir::stack(op.values, stack_axis(op, op.output_shape().rank()))};
      },
  });
  table.push_back({
      .name = "Unpack",
      .inputs = {{"value"}},
      .attrs = {required("num", std::int64_t{0}), {"axis", std::int64_t{0}}},
      .infer = infer_unpack,
      .gradient = [](const GradientContext& c) -> Gradients {
        return {stack(output_gradients(c), c.attr<std::int64_t>("axis"))};
      },
      .lower =
          [](const Lowering& op) {
            Vals parts(op.outputs.size());
            const int axis = stack_axis(op, op.shape(0).rank());
            for (int i = 0; i < std::ssize(parts); ++i) parts[i] = ir::pick(op[0], axis, i);
            return parts;
          },
  });
  table.push_back({
      .name = "Split",
      .inputs = {static_input("split_dim"), {"value"}},
      .attrs = {required("num_split", std::int64_t{0})},
      .infer = infer_split,
      .gradient = [](const GradientContext& c) -> Gradients {
        return {{}, concat(output_gradients(c), c.input(0))};
      },
      .lower = [](const Lowering& op) { return lower_split(op, 1, 0); },
  });
  table.push_back({
      .name = "SplitV",
      .inputs = {{"value"}, static_input("size_splits"), static_input("split_dim")},
      .attrs = {required("num_split", std::int64_t{0})},
      .infer = infer_uneven_split,
      .gradient = [](const GradientContext& c) -> Gradients {
        return {concat(output_gradients(c), c.input(2))};
      },
      .lower = [](const Lowering& op) { return lower_split(op, 0, 2); },
  });
}

}  // namespace ops

using ops::call;

Value slice(const Operand& x, const Operand& begin, const Operand& size, const Name& name) {
  return call("Slice", {x, begin, size}, {}, name);
}

Value pad(const Operand& x, const Operand& paddings, const Name& name) {
  return call("Pad", {x, paddings}, {}, name);
}

Value concat(const std::vector<Operand>& values, const Operand& axis, const Name& name) {
  ops::Operands operands = values;
  operands.push_back(axis);
  return call("ConcatV2", operands, {}, name, "concat");
}

Value stack(const std::vector<Operand>& values, std::int64_t axis, const Name& name) {
  return call("Pack", values, {{"axis", axis}}, name, "stack");
}

std::vector<Value> unstack(const Operand& x, std::int64_t axis, const Name& name) {
  const Graph graph = ops::graph_of({x});
  const Value value = constant(graph, x, name.where);
  if (!value.shape().has_rank() || value.shape()[axis] == kUnknown) {
    invalid("cannot unstack {}: axis {} of shape {} has no known size", value.name(), axis,
            value.shape());
  }
  return ops::unpack(graph, value, axis, value.shape()[axis], name);
}

std::vector<Value> split(const Operand& x, std::int64_t count, const Operand& axis,
                         const Name& name) {
  return ops::call_in(ops::graph_of({x, axis}), "Split", {axis, x}, {{"num_split", count}}, name,
                      "split")
      .outputs();
}

}  // namespace shardloop
