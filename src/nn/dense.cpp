#include "core/errors.h"
#include "core/shapes.h"
#include "graph/scopes.h"
#include "ops/call.h"
#include "shardloop/layers.h"
#include "shardloop/ops.h"

namespace shardloop {
namespace {

Value project(const Value& x, const Variable& kernel) {
  const Shape& given = x.shape();
  if (given.rank() == 2) return matmul(x, kernel);
  const Value rows = matmul(reshape(x, {-1, given[-1]}), kernel);
  return reshape(rows, concat({slice(shape(x), {0}, {given.rank() - 1}), {kernel.shape()[1]}}, 0));
}

}  // namespace

Value dense(const Operand& x, std::int64_t units, const DenseOptions& options, const Name& name) {
  const Graph graph = ops::graph_of({x});
  graph::note_source(graph::Access::data(graph), name.where);
  const VariableScope scope(graph, name.text.empty() ? "dense" : name.text,
                            {.unique = name.text.empty()});
  const Value input = ops::to_value(graph, x);
  const Shape& given = input.shape();
  if (units < 0) invalid("{}: a layer cannot have {} units", scope.name(), units);
  if (!is_floating(input.dtype()) || !given.has_rank() || given.rank() < 2 ||
      given[-1] == kUnknown) {
    invalid("{}: the input must be floating, of rank 2 or more, with a known last size; {} is {}{}",
            scope.name(), input.name(), input.dtype(), given);
  }
  const VariableOptions kind{.dtype = input.dtype(), .trainable = options.trainable};
  Value y = project(
      input, get_variable(graph, "kernel", {given[-1], units}, options.kernel_initializer, kind));
  if (options.use_bias) {
    y = bias_add(y, get_variable(graph, "bias", {units}, options.bias_initializer, kind));
  }
  return options.activation ? options.activation(y, {}) : y;
}

}  // namespace shardloop
