// Python's indexing: ranges with steps, single indices, new axes and an ellipsis.

#include <algorithm>
#include <bit>

#include "ops/rules.h"

namespace shardloop::ops {
namespace {

// What is taken along one axis of the input.
struct Range {
  std::optional<std::int64_t> start = 0;
  std::int64_t count = kUnknown;
  std::int64_t step = 1;
};

struct Selection {
  std::vector<Range> ranges;
  /// With the new axes, and without those that a single index removes.
  Shape shape = Shape::unknown();
};

// The begins, ends and strides, which are always inputs 1 to 3, read together with the masks.
class Subscripts {
 public:
  explicit Subscripts(const OpUse& op) : op_(&op) {
    Shape length{kUnknown};
    for (const int input : {1, 2, 3}) {
      if (!length.is_compatible_with(op.shape(input))) {
        invalid("'begin', 'end' and 'strides' must be vectors of one length, not {}, {} and {}",
                op.shape(1), op.shape(2), op.shape(3));
      }
      length = merge_shapes(length, op.shape(input));
    }
    count_ = length[0];
    if (count_ > ValueInfo::kMaxInts) invalid("{} subscripts are too many", count_);
    if (std::popcount(mask("ellipsis_mask")) > 1) invalid("only one ellipsis is allowed");
  }

  Selection select_from(const Shape& shape) const {
    if (count_ == kUnknown || !shape.has_rank()) return {};
    int unindexed = shape.rank();
    for (int i = 0; i < count_; ++i) {
      if (!has("ellipsis_mask", i) && !has("new_axis_mask", i)) --unindexed;
    }
    if (unindexed < 0) invalid("there are too many subscripts for shape {}", shape);
    std::vector<Range> ranges;
    Dims dims;
    const auto take_unindexed = [&] {
      for (; unindexed > 0; --unindexed) {
        dims.push_back(shape[std::ssize(ranges)]);
        ranges.push_back({.count = dims.back()});
      }
    };
    for (int i = 0; i < count_; ++i) {
      if (has("ellipsis_mask", i)) {
        take_unindexed();
      } else if (has("new_axis_mask", i)) {
        dims.push_back(1);
      } else if (has("shrink_axis_mask", i)) {
        ranges.push_back(single(i, shape[std::ssize(ranges)]));
      } else {
        ranges.push_back(range(i, shape[std::ssize(ranges)]));
        dims.push_back(ranges.back().count);
      }
    }
    take_unindexed();
    return {ranges, dims};
  }

 private:
  std::uint64_t mask(std::string_view name) const { return op_->attr<std::int64_t>(name); }
  bool has(std::string_view name, int i) const { return ((mask(name) >> i) & 1U) != 0; }

  std::optional<std::int64_t> entry(int input, int i) const {
    const std::optional<KnownInts> all = op_->known_ints(input);
    return all ? (*all)[i] : std::nullopt;
  }

  Range single(int i, std::int64_t size) const {
    if (entry(3, i).value_or(1) <= 0) invalid("a single index needs a positive stride");
    const std::optional<std::int64_t> index = entry(1, i);
    if (!index || size == kUnknown) return {std::nullopt, 1};
    if (*index < -size || *index >= size) {
      invalid("index {} is out of range for an axis of size {}", *index, size);
    }
    return {*index < 0 ? *index + size : *index, 1};
  }

  Range range(int i, std::int64_t size) const {
    const std::optional<std::int64_t> step = entry(3, i);
    if (step == 0) invalid("a stride cannot be zero");
    if (!step || size == kUnknown) return {std::nullopt};
    // Going backwards, the end may lie just before the first element.
    const std::int64_t low = *step > 0 ? 0 : -1;
    const std::int64_t high = low + size;
    const auto bound = [&](int input, std::string_view open, std::int64_t fallback) {
      std::optional<std::int64_t> at = entry(input, i);
      if (at) at = std::clamp(*at < 0 ? *at + size : *at, low, high);
      return has(open, i) ? fallback : at;
    };
    const auto begin = bound(1, "begin_mask", *step > 0 ? low : high);
    const auto end = bound(2, "end_mask", *step > 0 ? high : low);
    if (!begin || !end) return {std::nullopt};
    const std::int64_t span = *end - *begin;
    if (span == 0 || (span < 0) != (*step < 0)) return {0, 0};
    const std::int64_t count = span / *step + (span % *step != 0 ? 1 : 0);
    return {begin, count, count > 1 ? *step : 1};
  }

  const OpUse* op_;
  std::int64_t count_ = kUnknown;
};

Shape counts_of(const Selection& selection) {
  Dims counts;
  for (const Range& range : selection.ranges) counts.push_back(range.count);
  return counts;
}

ValueInfos infer_strided_slice(const OpUse& op) {
  const Selection selection = Subscripts(op).select_from(op.shape(0));
  ValueInfo info{op.dtype(0), selection.shape};
  const auto& all = op.info(0).ints;
  if (all && selection.ranges.size() == 1 && selection.ranges[0].start) {
    const Range& range = selection.ranges[0];
    info.ints.emplace();
    for (std::int64_t i = 0; i < range.count; ++i) {
      info.ints->push_back((*all)[*range.start + i * range.step]);
    }
  }
  return {info};
}

Vals lower_slice(const Lowering& op) {
  const std::vector<Range> ranges = Subscripts(op).select_from(op.shape(0)).ranges;
  Val x = op[0];
  // Plain slices cost nothing, so they come before the steps.
  for (const bool plain : {true, false}) {
    for (int axis = 0; axis < std::ssize(ranges); ++axis) {
      const Range& range = ranges[axis];
      if ((range.step == 1) != plain) continue;
      x = ir::take_every(x, axis, *range.start, range.count, range.step);
    }
  }
  return {ir::reshape(x, op.output_shape())};
}

ValueInfos infer_slice_gradient(const OpUse& op) {
  const Shape shape = op.as_shape(0);
  merge_shapes(Subscripts(op).select_from(shape).shape, op.shape(4));
  return {{op.dtype(4), shape}};
}

// Puts the entries of `x` back at `range` of an axis of zeros.
Val spread(Val x, int axis, Range range, std::int64_t size) {
  const Val zero = ir::zero_like(x);
  std::int64_t start = *range.start;
  if (range.step < 0) {
    x = ir::reverse(x, axis);
    start += (range.count - 1) * range.step;
  }
  if (const std::int64_t step = std::abs(range.step); step > 1) {
    const Val spaced = ir::pad(ir::as_three_axes(x, axis + 1, axis + 1), 1, 0, step - 1, zero);
    x = ir::reshape(spaced, with_size(x.shape(), axis, range.count * step));
    x = ir::slice(x, axis, 0, (range.count - 1) * step + 1);
  }
  return ir::pad(x, axis, start, size - start - x.dims()[axis], zero);
}

Vals lower_slice_gradient(const Lowering& op) {
  const Selection selection = Subscripts(op).select_from(op.output_shape());
  Val x = ir::reshape(op[4], counts_of(selection));
  for (int axis = x.shape().rank() - 1; axis >= 0; --axis) {
    x = spread(x, axis, selection.ranges[axis], op.output_shape()[axis]);
  }
  return {x};
}

ValueInfos infer_assign(const OpUse& op) {
  const Shape target = Subscripts(op).select_from(op.shape(0)).shape;
  if (!broadcast_shapes(op.shape(4), target).is_compatible_with(target)) {
    invalid("a value of shape {} does not broadcast to the slice's, {}", op.shape(4), target);
  }
  return {};
}

Vals lower_assign(const Lowering& op) {
  const Selection selection = Subscripts(op).select_from(op.shape(0));
  const auto number = [&](std::int64_t value) { return ir::index_constant(*op.builder, value); };
  const Shape counts = counts_of(selection);
  Val positions = number(0);
  for (int axis = 0; axis < counts.rank(); ++axis) {
    const Range& range = selection.ranges[axis];
    positions = positions * number(op.shape(0)[axis]) + number(*range.start) +
                ir::coordinates(*op.builder, counts, axis) * number(range.step);
  }
  const Val flat = ir::scatter(Prim::kSelect, ir::reshape(op[0], {op[0].elements()}), positions,
                               ir::broadcast(op[4], selection.shape));
  return {ir::reshape(flat, op.shape(0))};
}

}  // namespace

void define_strided_slice_ops(OpTable& table) {
  std::vector<graph::AttrDef> masks;
  for (const std::string_view name :
       {"begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask"}) {
    masks.push_back({name, std::int64_t{0}});
  }
  const InputDef begin = static_input("begin");
  const InputDef end = static_input("end");
  const InputDef strides = static_input("strides");
  table.push_back({
      .name = "StridedSlice",
      .inputs = {{"input"}, begin, end, strides},
      .attrs = masks,
      .infer = infer_strided_slice,
      .gradient = [](const GradientContext& c) -> Gradients {
        return {repeat_op(c, {shape_of(c.input(0)), c.input(1), c.input(2), c.input(3), c.grad()},
                          "StridedSliceGrad")};
      },
      .lower = lower_slice,
  });
  table.push_back({
      .name = "StridedSliceGrad",
      .inputs = {static_input("shape"), begin, end, strides, {"dy"}},
      .attrs = masks,
      .infer = infer_slice_gradient,
      .gradient =
          [](const GradientContext& c) {
            Gradients result(5);
            result[4] =
                repeat_op(c, {c.grad(), c.input(1), c.input(2), c.input(3)}, "StridedSlice");
            return result;
          },
      .lower = lower_slice_gradient,
  });
  table.push_back({
      .name = "ResourceStridedSliceAssign",
      .inputs = {{.name = "ref", .role = Role::kUpdate}, begin, end, strides, {"value"}},
      .attrs = masks,
      .infer = infer_assign,
      .gradient = no_gradient,
      .lower = lower_assign,
  });
}

}  // namespace shardloop::ops
