// Replicated computations, their loops and queues, and the system's topology.

#include "shardloop/replicas.h"

#include "bindings.h"
#include "bytes.h"
#include "runtime/collectives.h"
#include "runtime/partition.h"
#include "shardloop/queues.h"
#include "shardloop/topology.h"

namespace shardloop::python {
namespace {

using Values = std::vector<Value>;

InfeedQueue& infeed_of(const nb::object& queue) { return nb::cast<InfeedQueue&>(queue); }

InfeedQueue make_infeed(const Graph& graph, const std::vector<DType>& dtypes,
                        const std::vector<Shape>& shapes, int shards, const Dims& axes) {
  std::vector<TensorSpec> specs(dtypes.size());
  for (std::size_t i = 0; i < specs.size(); ++i) specs[i] = {dtypes[i], shapes.at(i)};
  return InfeedQueue(graph, specs, {shards, axes});
}

// With a count it repeats; otherwise it loops while `condition` holds.
Results device_loop(const Graph& graph, const std::optional<Value>& count,
                    const nb::object& condition, const Computation& body, const Values& inputs,
                    const nb::object& queue, const Name& name) {
  const std::vector<Operand> carried(inputs.begin(), inputs.end());
  if (count) {
    return queue.is_none() ? repeat(graph, *count, body, carried, name)
                           : repeat(graph, *count, body, carried, infeed_of(queue), name);
  }
  const auto test = from_python<Condition>(condition);
  return queue.is_none() ? while_loop(graph, test, body, carried, WhileOptions(), name)
                         : while_loop(graph, test, body, carried, infeed_of(queue), name);
}

void define_queues(nb::module_& module) {
  const nb::class_<InfeedQueue> infeed(module, "InfeedQueue");
  def_builder(module, "infeed_queue", make_infeed);
  def_builder(module, "infeed_split",
              [](const Graph&, const nb::object& queue, const Values& batch, const Dims& cores,
                 const Name& name) {
                infeed_of(queue).send_to(cores);
                return infeed_of(queue).split_and_enqueue(batch, name);
              });
  def_builder(module, "infeed_enqueue",
              [](const Graph&, const nb::object& queue, const std::vector<Values>& shards,
                 const Dims& cores, const Name& name) {
                infeed_of(queue).send_to(cores);
                return infeed_of(queue).enqueue(shards, name);
              });
  def_builder(module, "infeed_dequeue",
              [](const Graph&, const nb::object& queue, const Name& name) {
                return infeed_of(queue).dequeue(name);
              });
}

void define_topology(nb::module_& module) {
  def_builder(module, "parse_topology", [](const Graph&, const nb::bytes& bytes) {
    const Topology found = Topology::parse(view_of(bytes));
    return nb::make_tuple(found.mesh_shape, found.tasks, found.devices_per_task, found.coordinates);
  });
  def_builder(module, "serialize_topology",
              [](const Graph&, const Dims& mesh, std::int64_t tasks, std::int64_t devices,
                 const Dims& coordinates) {
                return to_bytes(Topology{mesh, tasks, devices, coordinates}.serialize());
              });
}

void define_partitions(nb::module_& module) {
  def_builder(module, "topology_of", [](const Graph&, int cores) {
    return to_bytes(Topology::of_cores(cores).serialize());
  });
  def_builder(module, "assign_cores",
              [](const Graph&, const nb::bytes& topology, int replicas, const Dims& shape,
                 const Dims& stride) {
                return assign_cores(Topology::parse(view_of(topology)), {replicas, shape, stride});
              });
  def_builder(module, "parts_of",
              [](const Graph&, const Value& x, const Dims& ways) { return parts_of(x, ways); });
}

void bind_replicas(nb::module_& module) {
  def_builder(module, "replicate", replicate);
  def_builder(module, "replicate_on", replicate_on);
  def_builder(module, "shard",
              [](const Graph& graph, const Computation& computation, const Values& inputs,
                 int shards, const Dims& input_axes, const Dims& output_axes,
                 const std::vector<bool>& from_all, const CoreAssignment& cores, const Name& name) {
                return shard(graph, computation, inputs,
                             {shards, input_axes, output_axes, from_all, cores}, name);
              });
  def_builder(module, "device_loop", device_loop);
  def_builder(module, "cross_replica_sum",
              [](const Graph&, const Value& x, const std::vector<Dims>& groups, const Name& name) {
                return cross_replica_sum(x, groups, name);
              });
  def_builder(module, "from_each_replica",
              [](const Graph&, const Value& x) { return from_each_replica(x); });
  define_queues(module);
  define_topology(module);
  define_partitions(module);
}

const Area kReplicasArea(bind_replicas);

}  // namespace
}  // namespace shardloop::python
