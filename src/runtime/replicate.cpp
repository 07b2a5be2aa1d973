// Builds replicated computations.

#include <algorithm>

#include "core/errors.h"
#include "core/shapes.h"
#include "core/tensors.h"
#include "ops/call.h"
#include "ops/control_flow.h"
#include "ops/table.h"
#include "runtime/collectives.h"
#include "runtime/limits.h"
#include "shardloop/ops.h"
#include "shardloop/replicas.h"

namespace shardloop {

using graph::Access;

namespace {

void check_replicas(const Graph& graph, std::int64_t replicas) {
  const graph::Region* region = Access::data(graph).context.region;
  if (region != nullptr && region->replicas > 0) invalid("replicated computations do not nest");
  if (replicas < 1 || replicas > runtime::kMaxCores) {
    invalid("there must be 1 to {} replicas, not {}", runtime::kMaxCores, replicas);
  }
}

// Gives all replicas' inputs in turn, and sets what each one receives.
std::vector<Value> flatten(const Graph& graph, const std::vector<std::vector<Value>>& inputs,
                           graph::ValueInfos& params) {
  std::vector<Value> flat;
  for (std::size_t replica = 0; replica < inputs.size(); ++replica) {
    if (inputs[replica].size() != inputs[0].size()) {
      invalid("replica 0 has {} inputs, but replica {} has {}", inputs[0].size(), replica,
              inputs[replica].size());
    }
    for (std::size_t i = 0; i < inputs[0].size(); ++i) {
      const Value& input = flat.emplace_back(ops::to_value(graph, inputs[replica][i]));
      if (replica == 0) params.push_back({input.dtype(), input.shape()});
      if (input.dtype() != params[i].dtype || !input.shape().is_compatible_with(params[i].shape)) {
        invalid("input {} is {}{} on replica 0, but {}{} on replica {}", i, params[i].dtype,
                params[i].shape, input.dtype(), input.shape(), replica);
      }
      params[i].shape = merge_shapes(params[i].shape, input.shape());
    }
  }
  return flat;
}

template <class List>
void expect_entries(const List& list, std::size_t count, std::string_view option) {
  if (list.empty() || list.size() == count) return;
  invalid("{} has {} entries, but {} are needed", option, list.size(), count);
}

Dims cores_in_turn(const CoreAssignment& cores, std::size_t replicas) {
  expect_entries(cores, replicas, "the assignment of cores");
  Dims all;
  for (const Dims& own : cores) {
    if (own.empty() || own.size() != cores[0].size())
      invalid("replicas need equal numbers of cores");
    for (const std::int64_t core : own) {
      if (core < 0 || std::ranges::count(all, core) > 0) {
        invalid("core {} does not exist, or is assigned twice", core);
      }
      all.push_back(core);
    }
  }
  return all;
}

Value join_shards(const std::vector<Results>& shards, std::size_t output, std::int64_t axis) {
  std::vector<Operand> parts;
  parts.reserve(shards.size());
  for (const Results& results : shards) parts.emplace_back(results[output]);
  return shards[0][output].shape() == Shape() ? stack(parts) : concat(parts, axis);
}

}  // namespace

std::vector<Results> replicate(const Graph& graph, const Computation& computation,
                               const std::vector<std::vector<Value>>& inputs, const Name& name) {
  return replicate_on(graph, {}, computation, inputs, name);
}

std::vector<Results> replicate_on(const Graph& graph, const CoreAssignment& cores,
                                  const Computation& computation,
                                  const std::vector<std::vector<Value>>& inputs, const Name& name) {
  // Like TensorFlow, it leaves the names of the ops inside as they would be outside.
  const std::string prefix = Access::data(graph).context.name_prefix;
  const graph::CallScope scope(graph, name, "replicate");
  graph::ValueInfos params;
  std::vector<Value> flat;
  Dims assigned;
  try {
    if (!computation) invalid("a computation is needed");
    check_replicas(graph, std::ssize(inputs));
    flat = flatten(graph, inputs, params);
    assigned = cores_in_turn(cores, inputs.size());
  } catch (const Error& error) {
    scope.blame(error);
  }
  const auto unscoped = [&](const std::vector<Value>& values) {
    const NameScope outer(graph, prefix);
    return computation(values);
  };
  const int replicas = static_cast<int>(inputs.size());
  graph::Region& region = ops::build_region(graph, params, unscoped, replicas);

  graph::ValueInfos outputs;
  for (int replica = 0; replica < replicas; ++replica) {
    for (const graph::Edge result : region.results) outputs.push_back(result.info());
  }
  graph::Node& node = add_region_node(Access::data(graph), ops::find_op("TPUReplicate"),
                                      Access::edges(flat), {&region}, outputs, scope.prefix());
  if (!assigned.empty()) node.attrs["cores"] = assigned;
  const std::size_t each = region.results.size();
  std::vector<Results> results(replicas);
  for (int i = 0; i < replicas; ++i) results[i] = ops::results_of(node, i * each, (i + 1) * each);
  return results;
}

Results rewrite(const Graph& graph, const Computation& computation,
                const std::vector<Value>& inputs, const Name& name) {
  return replicate(graph, computation, {inputs}, name)[0];
}

Results shard(const Graph& graph, const Computation& computation, const std::vector<Value>& inputs,
              const ShardOptions& options, const Name& name) {
  graph::note_source(Access::data(graph), name.where);
  check_replicas(graph, options.shards);
  expect_entries(options.input_axes, inputs.size(), "input_axes");
  std::vector<std::vector<Value>> parts(options.shards);
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const std::vector<Value> pieces =
        split(inputs[i], options.shards, options.input_axes.empty() ? 0 : options.input_axes[i]);
    for (int replica = 0; replica < options.shards; ++replica) {
      parts[replica].push_back(pieces[replica]);
    }
  }
  const std::vector<Results> shards = replicate_on(graph, options.cores, computation, parts, name);
  Results joined = shards[0];
  expect_entries(options.output_axes, joined.values.size(), "output_axes");
  std::vector<bool> from_all = options.from_all_shards;
  if (from_all.size() <= 1) from_all.assign(joined.values.size(), from_all.empty() || from_all[0]);
  expect_entries(from_all, joined.values.size(), "from_all_shards");
  for (std::size_t i = 0; i < joined.values.size(); ++i) {
    if (!from_all[i]) continue;
    joined.values[i] =
        join_shards(shards, i, options.output_axes.empty() ? 0 : options.output_axes[i]);
  }
  return joined;
}

int replica_count(const Graph& graph) {
  const graph::Region* region = Access::data(graph).context.region;
  return region == nullptr ? 1 : std::max(region->replicas, 1);
}

Value replica_id(const Graph& graph, const Name& name) {
  return add_op(graph, "XlaReplicaId", {}, {}, name).output(0);
}

std::vector<Value> from_each_replica(const Operand& x, const Name& name) {
  const Graph graph = ops::graph_of({x});
  const Attrs attrs{{"replicas", std::int64_t{replica_count(graph)}}};
  return ops::call_in(graph, "_FromEachReplica", {x}, attrs, name, "FromEachReplica").outputs();
}

Value cross_replica_sum(const Operand& x, const std::vector<Dims>& groups, const Name& name) {
  Dims members;
  for (const Dims& group : groups) {
    if (group.empty() || group.size() != groups[0].size()) {
      invalid("groups of replicas must have one size, but there are {} and {}",
              to_string(groups[0]), to_string(group));
    }
    members.insert(members.end(), group.begin(), group.end());
  }
  const Shape shape{std::ssize(groups), groups.empty() ? 0 : std::ssize(groups[0])};
  return ops::call("CrossReplicaSum", {x, index_tensor(DType::kInt32, shape, members)}, {}, name);
}

}  // namespace shardloop
