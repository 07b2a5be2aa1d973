// Builds the ends of infeeds and outfeeds.

#include <set>
#include <utility>

#include "core/errors.h"
#include "core/shapes.h"
#include "graph/scopes.h"
#include "ops/call.h"
#include "runtime/infeed.h"
#include "runtime/limits.h"
#include "shardloop/hosts.h"
#include "shardloop/ops.h"
#include "shardloop/queues.h"
#include "shardloop/replicas.h"

namespace shardloop {

Attrs tuple_attrs(const std::vector<TensorSpec>& specs) {
  std::vector<DType> dtypes;
  std::vector<Shape> shapes;
  for (const TensorSpec& spec : specs) {
    dtypes.push_back(spec.dtype);
    shapes.push_back(spec.shape);
  }
  return {{"dtypes", dtypes}, {"shapes", shapes}};
}

namespace {

Attrs host_attrs(const std::vector<TensorSpec>& specs, std::int64_t core) {
  Attrs attrs = tuple_attrs(specs);
  attrs["device_ordinal"] = core;
  return attrs;
}

Shape shard_shape(const Shape& shape, std::int64_t axis, int shards) {
  if (!shape.is_static()) invalid("an infeed needs fully known shapes, not {}", shape);
  if (shards == 1) return shape;
  if (shape.rank() == 0 || shape[axis] % shards != 0) {
    invalid("an infeed cannot divide axis {} of shape {} among {} shards", axis, shape, shards);
  }
  return with_size(shape, normalize_axis(axis, shape.rank()), shape[axis] / shards);
}

Computation with_infeed(const Computation& body, InfeedQueue& infeed) {
  if (!body) return nullptr;
  return [&body, &infeed](std::vector<Value> values) {
    const std::vector<Value> item = infeed.dequeue();
    values.insert(values.end(), item.begin(), item.end());
    // Each iteration takes an item, whether or not the body uses it.
    Results results = body(values);
    results.ops.push_back(item[0].op());
    return results;
  };
}

}  // namespace

InfeedQueue::InfeedQueue(Graph graph, std::vector<TensorSpec> specs, InfeedOptions options)
    : graph_(std::move(graph)), specs_(std::move(specs)), options_(std::move(options)) {
  if (specs_.empty()) invalid("an infeed needs at least one tensor");
  if (options_.shards < 1 || options_.shards > runtime::kMaxCores) {
    invalid("an infeed has 1 to {} shards, not {}", runtime::kMaxCores, options_.shards);
  }
  if (options_.shard_axes.empty()) options_.shard_axes.resize(specs_.size(), 0);
  if (options_.shard_axes.size() != specs_.size()) {
    invalid("an infeed of {} tensors was given {} shard axes", specs_.size(),
            options_.shard_axes.size());
  }
  for (std::size_t i = 0; i < specs_.size(); ++i) {
    shard_specs_.push_back(
        {specs_[i].dtype, shard_shape(specs_[i].shape, options_.shard_axes[i], options_.shards)});
  }
}

Operation InfeedQueue::split_and_enqueue(const std::vector<Value>& batch, const Name& name) {
  if (options_.shards == 1) return enqueue({batch}, name);
  const graph::CallScope scope(graph_, name, "infeed");
  if (batch.size() != specs_.size()) {
    invalid("{}: the queue takes {} values, not {}", scope.describe(), specs_.size(), batch.size());
  }
  std::vector<std::vector<Value>> shards(options_.shards);
  for (std::size_t i = 0; i < batch.size(); ++i) {
    const std::vector<Value> parts = split(batch[i], options_.shards, options_.shard_axes[i]);
    for (int core = 0; core < options_.shards; ++core) shards[core].push_back(parts[core]);
  }
  return enqueue(shards, scope.prefix());
}

Operation InfeedQueue::enqueue(const std::vector<std::vector<Value>>& shards, const Name& name) {
  const graph::CallScope scope(graph_, name, "infeed");
  if (has_enqueue_) invalid("{}: this infeed already has its enqueue ops", scope.describe());
  if (std::ssize(shards) != options_.shards) {
    invalid("{}: the infeed has {} shards, not {}", scope.describe(), options_.shards,
            shards.size());
  }
  std::vector<Operation> enqueues(shards.size());
  for (int core = 0; core < options_.shards; ++core) {
    enqueues[core] =
        ops::call_in(graph_, "InfeedEnqueueTuple", {shards[core].begin(), shards[core].end()},
                     host_attrs(shard_specs_, cores_.empty() ? core : cores_[core]), "enqueue");
  }
  has_enqueue_ = true;
  return group(graph_, enqueues, scope.prefix());
}

void InfeedQueue::send_to(Dims cores) {
  if (std::ssize(cores) != options_.shards ||
      std::set(cores.begin(), cores.end()).size() != cores.size()) {
    invalid("{} shards must each go to a core of their own, not {}", options_.shards,
            to_string(cores));
  }
  cores_ = std::move(cores);
}

std::vector<Value> InfeedQueue::dequeue(const Name& name) {
  const graph::CallScope scope(graph_, name, "dequeue");
  if (has_dequeue_) invalid("{}: this infeed already has its dequeue op", scope.describe());
  // Each host may have an infeed of its own, of which one serves to dequeue.
  const int replicas = replica_count(graph_);
  if (replicas != options_.shards && replicas != options_.shards * host_count()) {
    invalid("{}: the infeed has {} shards, but the computation has {} replicas", scope.describe(),
            options_.shards, replicas);
  }
  has_dequeue_ = true;
  return add_op(graph_, "InfeedDequeueTuple", {}, tuple_attrs(shard_specs_), scope.prefix())
      .outputs();
}

Results while_loop(const Graph& graph, const Condition& condition, const Computation& body,
                   const std::vector<Operand>& inputs, InfeedQueue& infeed, const Name& name) {
  return while_loop(graph, condition, with_infeed(body, infeed), inputs, WhileOptions(), name);
}

Results repeat(const Graph& graph, const Operand& count, const Computation& body,
               const std::vector<Operand>& inputs, InfeedQueue& infeed, const Name& name) {
  return repeat(graph, count, with_infeed(body, infeed), inputs, name);
}

Operation outfeed_enqueue(const std::vector<Value>& values, const Name& name) {
  const ops::Operands operands(values.begin(), values.end());
  return ops::call_in(ops::graph_of(operands), "OutfeedEnqueueTuple", operands, {}, name);
}

std::vector<Value> outfeed_dequeue(const Graph& graph, const std::vector<TensorSpec>& specs,
                                   int core, const Name& name) {
  return add_op(graph, "OutfeedDequeueTuple", {}, host_attrs(specs, core), name).outputs();
}

}  // namespace shardloop
