// Ops that tell a value's shape, or give it another.

#include <algorithm>
#include <utility>

#include "ops/rules.h"

namespace shardloop {
namespace ops {
namespace {

std::optional<std::int64_t> if_known(std::int64_t size) {
  return size == kUnknown ? std::nullopt : std::optional(size);
}

using Answer = std::pair<Shape, std::optional<KnownInts>>;

Answer sizes_of(const Shape& shape) {
  if (!shape.has_rank()) return {{kUnknown}, std::nullopt};
  KnownInts sizes(shape.rank());
  std::ranges::transform(shape.dims(), sizes.begin(), if_known);
  return {{shape.rank()}, sizes};
}

// Defines an op whose results its shape rule knows, once the inputs' shapes are static.
void define_query(OpTable& table, std::string_view name, Answer (*query)(const Shape&),
                  InputDef input = {"input"}) {
  table.push_back({
      .name = name,
      .inputs = {input},
      .attrs = {{"out_type", DType::kInt32}},
      .infer =
          [query](const OpUse& op) {
            ValueInfos answers;
            for (const ValueInfo& info : op.infos()) {
              auto [shape, ints] = query(info.shape);
              answers.push_back({dtype_attr(op, "out_type", kIndices), shape, std::move(ints)});
            }
            return answers;
          },
      .gradient = no_gradient,
      .lower =
          [](const Lowering& op) {
            Vals results;
            for (const ValueInfo& answer : op.outputs) {
              Dims values;
              for (const auto& value : answer.ints.value()) values.push_back(value.value());
              results.push_back(
                  op.builder->constant(index_tensor(answer.dtype, answer.shape, values)));
            }
            return results;
          },
  });
}

Shape reshaped(const OpUse& op) {
  op.expect_rank(1, 0, 1);
  const std::optional<KnownInts> sizes = op.known_ints(1);
  if (!sizes) return shape_of_rank(op.shape(1).elements());
  Dims dims;
  for (const auto& size : *sizes) dims.push_back(size.value_or(kUnknown));
  if (std::ranges::count(*sizes, std::optional<std::int64_t>(-1)) > 1) {
    invalid("only one size may be -1, but the shape is {}", to_string(dims));
  }
  Shape wanted = dims;
  const std::int64_t count = op.shape(0).elements();
  if (count == kUnknown || !op.ints(1)) return wanted;
  if (const auto rest = std::ranges::find(dims, -1); rest != dims.end()) {
    *rest = 1;
    const std::int64_t others = Shape(dims).elements();
    // With a zero among the others, the sizes that are not zero settle it.
    const auto nonzero = [](Dims all) {
      std::erase(all, 0);
      return Shape(std::move(all)).elements();
    };
    *rest = others != 0 ? count / others : nonzero(op.shape(0).dims()) / nonzero(dims);
  }
  if (Shape(dims).elements() != count) {
    invalid("cannot reshape {}, which has {} elements, to {}", op.shape(0), count,
            to_string(wanted.dims()));
  }
  return dims;
}

Shape expanded(const OpUse& op) {
  const Shape& shape = op.shape(0);
  const std::optional<std::int64_t> axis = op.integer(1);
  if (!shape.has_rank()) return shape;
  if (!axis) return shape_of_rank(shape.rank() + 1);
  return with_axis(shape, normalize_axis(*axis, shape.rank() + 1), 1);
}

Shape squeezed(const OpUse& op) {
  const Shape& shape = op.shape(0);
  const auto& axes = op.attr<Dims>("squeeze_dims");
  if (!shape.has_rank() || (axes.empty() && !shape.is_static())) return Shape::unknown();
  std::vector<bool> dropped(shape.rank());
  for (const std::int64_t axis : axes) {
    if (shape[axis] != 1 && shape[axis] != kUnknown) {
      invalid("axis {} of shape {} does not have size 1", axis, shape);
    }
    dropped[normalize_axis(axis, shape.rank())] = true;
  }
  Dims dims;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (!(axes.empty() ? shape[axis] == 1 : dropped[axis])) dims.push_back(shape[axis]);
  }
  return dims;
}

void define_reshape(OpTable& table, std::string_view name, std::vector<InputDef> inputs,
                    Shape (*rule)(const OpUse&), std::vector<graph::AttrDef> attrs = {}) {
  table.push_back({
      .name = name,
      .inputs = std::move(inputs),
      .attrs = std::move(attrs),
      .infer = [rule](const OpUse& op) -> ValueInfos {
        Shape shape = rule(op);
        const bool known = shape.is_static();
        return {{op.dtype(0), std::move(shape), known ? op.info(0).ints : std::nullopt}};
      },
      .gradient = [same = name == "EnsureShape"](const GradientContext& c) -> Gradients {
        return {reshape(c.grad(), shape_of(same ? c.output() : c.input(0)))};
      },
      .lower = [](const Lowering& op) -> Vals { return {ir::reshape(op[0], op.output_shape())}; },
  });
}

Dims permutation(Dims axes) {
  const Dims given = axes;
  for (std::int64_t& axis : axes) axis = normalize_axis(axis, std::ssize(axes));
  Dims sorted = axes;
  std::ranges::sort(sorted);
  if (std::ranges::adjacent_find(sorted) != sorted.end()) {
    invalid("{} is not a permutation", to_string(given));
  }
  return axes;
}

Dims inverse(const Dims& axes) {
  Dims result(axes.size());
  for (int i = 0; i < std::ssize(axes); ++i) result[axes[i]] = i;
  return result;
}

ValueInfos infer_transpose(const OpUse& op) {
  op.expect_rank(1, 1);
  const Shape any = shape_of_rank(op.shape(1).elements());
  if (!any.is_compatible_with(op.shape(0))) {
    invalid("shape {} cannot be transposed by a permutation of {} axes", op.shape(0), any.rank());
  }
  const Shape shape = merge_shapes(op.shape(0), any);
  const std::optional<Dims> axes = op.ints(1);
  if (!axes) return {{op.dtype(0), shape.has_rank() ? shape_of_rank(shape.rank()) : shape}};
  Dims dims;
  for (const std::int64_t axis : permutation(*axes)) dims.push_back(shape[axis]);
  return {{op.dtype(0), dims}};
}

Tensor inverse_permutation(const OpUse& op, const Dims& axes) {
  return index_tensor(op.dtype(0), op.shape(0), inverse(permutation(axes)));
}

ValueInfos infer_broadcast_to(const OpUse& op) {
  const Shape target = op.as_shape(1);
  const Shape whole = broadcast_shapes(op.shape(0), target);
  if (!whole.is_compatible_with(target)) {
    invalid("shape {} does not broadcast to {}", op.shape(0), target);
  }
  return {{op.dtype(0), merge_shapes(whole, target)}};
}

}  // namespace

void define_shape_ops(OpTable& table) {
  define_query(table, "Shape", sizes_of);
  define_query(table, "ShapeN", sizes_of, list_of("input"));
  define_query(table, "Size", [](const Shape& shape) -> Answer {
    return {Shape(), KnownInts{if_known(shape.elements())}};
  });
  define_query(table, "Rank", [](const Shape& shape) -> Answer {
    return {Shape(), KnownInts{if_known(shape.has_rank() ? shape.rank() : kUnknown)}};
  });
  define_reshape(table, "Reshape", {{"tensor"}, static_input("shape")}, reshaped);
  define_reshape(table, "ExpandDims", {{"input"}, static_input("dim")}, expanded);
  define_reshape(table, "Squeeze", {{"input"}}, squeezed, {{"squeeze_dims", Dims()}});
  define_reshape(table, "EnsureShape", {{"input"}},
                 [](const OpUse& op) { return merge_shapes(op.shape(0), op.attr<Shape>("shape")); },
                 {required("shape", Shape())});
  table.push_back({
      .name = "Transpose",
      .inputs = {{"x"}, static_input("perm")},
      .infer = infer_transpose,
      .gradient = [](const GradientContext& c) -> Gradients {
        return {transpose(c.grad(), call("InvertPermutation", {c.input(1)}))};
      },
      .lower = [](const Lowering& op) -> Vals {
        return {ir::transpose(op[0], permutation(op.static_ints(1)))};
      },
  });
  table.push_back({
      .name = "InvertPermutation",
      .inputs = {static_input("x")},
      .infer = [](const OpUse& op) -> ValueInfos {
        op.expect_rank(0, 1);
        const std::optional<Dims> axes = op.ints(0);
        return axes ? ValueInfos{ValueInfo::of(inverse_permutation(op, *axes))}
                    : like_first_input(op);
      },
      .gradient = no_gradient,
      .lower = [](const Lowering& op) -> Vals {
        return {op.builder->constant(inverse_permutation(op, op.static_ints(0)))};
      },
  });
  table.push_back({
      .name = "BroadcastTo",
      .inputs = {{"input"}, static_input("shape")},
      .infer = infer_broadcast_to,
      .gradient = [](const GradientContext& c) -> Gradients {
        return {sum_to_shape_of(c.grad(), c.input(0))};
      },
      .lower = [](const Lowering& op) -> Vals { return {ir::broadcast(op[0], op.output_shape())}; },
  });
}

}  // namespace ops

using ops::call;

Value shape(const Operand& x, DType dtype, const Name& name) {
  return call("Shape", {x}, {{"out_type", dtype}}, name);
}

Value size(const Operand& x, DType dtype, const Name& name) {
  return call("Size", {x}, {{"out_type", dtype}}, name);
}

Value rank(const Operand& x, const Name& name) { return call("Rank", {x}, {}, name); }

Value reshape(const Operand& x, const Operand& shape, const Name& name) {
  return call("Reshape", {x, shape}, {}, name);
}

Value expand_dims(const Operand& x, const Operand& axis, const Name& name) {
  return call("ExpandDims", {x, axis}, {}, name);
}

Value squeeze(const Operand& x, const Dims& axes, const Name& name) {
  return call("Squeeze", {x}, {{"squeeze_dims", axes}}, name);
}

Value transpose(const Operand& x, const Operand& permutation, const Name& name) {
  return call("Transpose", {x, permutation}, {}, name, "transpose");
}

Value broadcast_to(const Operand& x, const Operand& shape, const Name& name) {
  return call("BroadcastTo", {x, shape}, {}, name);
}

}  // namespace shardloop
