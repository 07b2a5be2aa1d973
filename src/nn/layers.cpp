#include "shardloop/layers.h"
#include "core/errors.h"
#include "core/shapes.h"
#include "graph/scopes.h"
#include "ops/call.h"
#include "shardloop/layer_math.h"

namespace shardloop {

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
  const Variable kernel =
      get_variable(graph, "kernel", {given[-1], units}, options.kernel_initializer, kind);
  std::optional<Operand> bias;
  if (options.use_bias) bias = get_variable(graph, "bias", {units}, options.bias_initializer, kind);
  const Value y = linear(input, kernel, bias, graph::Access::data(graph).context.name_prefix);
  return options.activation ? options.activation(y, {}) : y;
}

Value embedding(const Operand& ids, std::int64_t vocabulary, std::int64_t size,
                const EmbeddingOptions& options, const Name& name) {
  const Graph graph = ops::graph_of({ids});
  graph::note_source(graph::Access::data(graph), name.where);
  const VariableScope scope(graph, name.text.empty() ? "embedding" : name.text,
                            {.unique = name.text.empty()});
  if (vocabulary < 1 || size < 1) {
    invalid("{}: the sizes must be positive, not {} and {}", scope.name(), vocabulary, size);
  }
  const Variable table = get_variable(graph, "embeddings", {vocabulary, size}, options.initializer,
                                      {.trainable = options.trainable});
  return ops::call("ResourceGather", {table, ids}, {}, "embedding_lookup");
}

}  // namespace shardloop
