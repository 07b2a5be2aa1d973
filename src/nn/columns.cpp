// The steps of feature columns that are made of other ops, so that any export can hold them.

#include "shardloop/columns.h"

#include "core/dtypes.h"
#include "core/errors.h"
#include "core/shapes.h"
#include "graph/build.h"
#include "graph/scopes.h"
#include "graph/type_error.h"
#include "nn/column_steps.h"
#include "ops/call.h"
#include "shardloop/ops.h"
#include "shardloop/strings.h"

namespace shardloop {
namespace {

Value ids_as_int64(const Value& ids) {
  if (ids.dtype() == DType::kInt64) return ids;
  if (ids.dtype() != DType::kInt32 && ids.dtype() != DType::kUInt8) {
    graph::mistyped("ids must be integers, not {}", ids.dtype());
  }
  return cast(ids, DType::kInt64);
}

Value id_is_below(const Value& ids, std::int64_t count) {
  if (count < 1) invalid("there cannot be {} ids", count);
  return logical_and(ids >= 0, ids < count);
}

Operand words_of_failure(std::string text) { return Tensor::scalar(std::move(text)); }

Value once_checks_pass(const Value& x, const std::vector<Operation>& checks) {
  const ControlDependencies after(x.graph(), checks);
  return identity(x);
}

// All but the last entry of a vector, or of each row of a matrix.
Value before_last_entry(const Value& x, std::int64_t axis) {
  const Value sizes = shape(x);
  return slice(x, Dims(axis + 1, 0), sizes - (axis == 0 ? Dims{1} : Dims{0, 1}));
}

}  // namespace

SparseValue without_padding(const Operand& x, const Name& name) {
  const Graph graph = ops::graph_of({x});
  const graph::CallScope scope(graph, name, "to_sparse_input");
  const Value dense = ops::to_value(graph, x);
  if (dense.dtype() == DType::kString || is_floating(dense.dtype())) return dense_to_sparse(dense);
  // As in TensorFlow, -1 wraps around in an unsigned type.
  const Value indices =
      where(not_equal(dense, dense.dtype() == DType::kUInt8 ? 255 : -1), "indices");
  return {indices, gather_nd(dense, indices, "values"), shape(dense, DType::kInt64)};
}

SparseValue hashed_ids(const SparseValue& x, std::int64_t buckets, const Name& name) {
  const graph::CallScope scope(x.values.graph(), name, "hashed_ids");
  const Value text = x.values.dtype() == DType::kString
                         ? x.values
                         : ops::call("AsString", {ids_as_int64(x.values)});
  return {x.indices, hash_bucket(text, buckets), x.dense_shape};
}

SparseValue ids_or_default(const SparseValue& ids, std::int64_t count, std::int64_t fallback,
                           const Name& name) {
  const graph::CallScope scope(ids.values.graph(), name, "ids_or_default");
  const Value values = ids_as_int64(ids.values);
  return {ids.indices, select(id_is_below(values, count), values, fallback), ids.dense_shape};
}

Value checked_ids(const Operand& ids, std::int64_t count, std::string_view feature,
                  const Name& name) {
  const Graph graph = ops::graph_of({ids});
  const graph::CallScope scope(graph, name, "checked_ids");
  const Value given = ops::to_value(graph, ids);
  const Value values = ids_as_int64(given);
  const Value least = reduce_min(values);
  const Value culprit = select(least < 0, least, reduce_max(values));
  // Where there are no ids, the least is huge and the greatest negative.
  const Operation check =
      assert_true(logical_and(least >= 0, culprit < count),
                  {words_of_failure(fmt::format("feature '{}' has the id", feature)), culprit,
                   words_of_failure(fmt::format("but its table has {} rows", count))});
  return once_checks_pass(given, {check});
}

Value indicator(const SparseValue& ids, std::int64_t count, const std::optional<Operand>& weights,
                const Name& name) {
  const Graph graph = ids.values.graph();
  const graph::CallScope scope(graph, name, "indicator");
  const Value values = ids_as_int64(ids.values);
  const Value known = id_is_below(values, count);
  const Value amounts =
      weights ? select(known, reshape(ops::to_value(graph, *weights), shape(values)), 0)
              : cast(known, DType::kFloat32);
  const Value places =
      concat({before_last_entry(ids.indices, 1), expand_dims(select(known, values, 0), 1)}, 1);
  const Value sizes = concat({before_last_entry(ids.dense_shape, 0), Dims{count}}, 0);
  return scatter_nd(places, amounts, sizes);
}

Value sequence_lengths(const SparseValue& x, const Name& name) {
  const graph::CallScope scope(x.values.graph(), name, "sequence_length");
  const Value ends =
      ops::call("UnsortedSegmentMax",
                {gather(x.indices, 1, 1) + 1, gather(x.indices, 0, 1), gather(x.dense_shape, 0)});
  return maximum(ends, 0);
}

DenseSequences dense_sequences(const SparseValue& x, const Dims& step, const Operand& fallback,
                               const Name& name) {
  const graph::CallScope scope(x.values.graph(), name, "dense_sequences");
  const std::int64_t width = Shape(step).elements();
  if (width < 1) invalid("{}: a step cannot have the shape {}", scope.describe(), to_string(step));
  const Value per_step = select(equal(size(x.dense_shape), 2), Tensor::scalar(width), 1);
  const Value rows = gather(x.dense_shape, Dims{0});
  const Value length = floor_div(gather(x.dense_shape, Dims{1}), per_step);
  const Value steps =
      reshape(sparse_to_dense(x, fallback), concat({rows, length, Tensor::of(step)}, 0));
  graph::refine_shape(graph::Access::edge(steps), concatenate(shape_of_rank(2), step));
  return {steps, floor_div(sequence_lengths(x) + per_step - 1, per_step)};
}

SparseValue nn::bucket_ids(const Value& buckets, std::int64_t width, std::int64_t count) {
  const graph::CallScope scope(buckets.graph(), {}, "bucket_ids");
  const Value rows = gather(shape(buckets, DType::kInt64), 0);
  const Value sizes = stack({rows, width});
  const Value positions = range(Tensor::scalar(std::int64_t{0}), rows * width);
  const Value columns = floor_mod(positions, width);
  const Value flat = reshape(buckets, stack({rows * width}));
  return {stack({floor_div(positions, width), columns}, 1),
          flat + cast(columns * count, buckets.dtype()), sizes};
}

SparseValue nn::with_axes_merged(const SparseValue& x, std::int64_t kept) {
  const graph::CallScope scope(x.values.graph(), {}, "merge_axes");
  const Value rest = reduce_prod(slice(x.dense_shape, {kept}, {-1}), 0, {.keepdims = true});
  const Value sizes = concat({slice(x.dense_shape, {0}, {kept}), rest}, 0);
  const Operation moved = ops::call("SparseReshape", {x.indices, x.dense_shape, sizes}).op();
  return {moved.output(0), x.values, moved.output(1)};
}

Value nn::weights_for_ids(const Value& weights, const Value& ids, std::string_view weight_feature,
                          std::string_view id_feature) {
  const graph::CallScope scope(weights.graph(), {}, "weights_for_ids");
  const std::string text = fmt::format(
      "feature '{}' needs one weight in '{}' for each id, but has these numbers of ids and weights",
      id_feature, weight_feature);
  return once_checks_pass(weights,
                          {assert_true(equal(size(ids), size(weights)),
                                       {words_of_failure(text), size(ids), size(weights)})});
}

Value nn::common_lengths(const std::vector<Value>& lengths,
                         const std::vector<std::string>& features) {
  if (lengths.size() == 1) return lengths[0];
  const graph::CallScope scope(lengths.at(0).graph(), {}, "common_lengths");
  std::vector<Operation> checks;
  for (std::size_t i = 1; i < lengths.size(); ++i) {
    const std::string text = fmt::format("the sequences of '{}' and '{}' differ in their lengths",
                                         features.at(0), features.at(i));
    checks.push_back(
        assert_true(reduce_all(equal(ids_as_int64(lengths[0]), ids_as_int64(lengths[i]))),
                    {words_of_failure(text), lengths[0], lengths[i]}));
  }
  return once_checks_pass(lengths[0], checks);
}

}  // namespace shardloop
