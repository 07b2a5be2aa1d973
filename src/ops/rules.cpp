#include "ops/rules.h"

#include "graph/type_error.h"

namespace shardloop::ops {

DType dtype_attr(const OpUse& op, std::string_view name, TypeSet types) {
  const DType dtype = op.attr<DType>(name);
  if (!types.contains(dtype)) graph::mistyped("'{}' cannot be {}", name, dtype);
  return dtype;
}

ValueInfos like_first_input(const OpUse& op) { return {{op.dtype(0), op.shape(0)}}; }
ValueInfos no_outputs(const OpUse& /*op*/) { return {}; }

Gradients no_gradient(const GradientContext& /*c*/) { return {}; }
Gradients pass_gradient(const GradientContext& c) { return {c.incoming()}; }

Value shape_of(const Value& x) {
  const bool handle = x.dtype() == DType::kResource;
  const Shape known = handle ? graph::Access::node(x.op()).state_info().shape : x.shape();
  return known.is_static() ? constant(x.graph(), known.dims(), "Shape") : shape(x);
}

Value sum_to_shape_of(const Value& grad, const Value& x) {
  if (x.shape().is_static() && grad.shape() == x.shape()) return grad;
  const Value target = shape_of(x);
  const Value axes = call("BroadcastGradientArgs", {target, shape_of(grad)});
  return reshape(reduce_sum(grad, axes), target);
}

Value along_axis(const Value& like, const Value& axis, const Operand& size, const Operand& others) {
  const Value axes = rank(like);
  const Value chosen = floor_mod(cast(reshape(axis, {}), DType::kInt32), axes);
  return select(equal(range(0, axes), chosen), size, others);
}

Gradient sparse_gradient(const Value& rows, const Value& indices, const Value& table) {
  const Value dense_shape = shape_of(table);
  if (indices.shape().has_rank() && indices.shape().rank() == 1) {
    return {rows, indices, dense_shape};
  }
  const Value count = expand_dims(size(indices), 0);
  return {reshape(rows, concat({count, slice(dense_shape, {1}, {-1})}, 0)), reshape(indices, count),
          dense_shape};
}

}  // namespace shardloop::ops
