// What replicas do together, and the queues between them and the host.

#include <algorithm>
#include <utility>

#include "ir/replicas.h"
#include "ops/rules.h"
#include "shardloop/hosts.h"

namespace shardloop::ops {
namespace {

using ir::Queue;

constexpr std::int64_t kMaxParts = 128;

// For each replica, the row of `groups` that it is in.
Dims group_of_each(const Dims& members, std::int64_t group_size, int replicas) {
  Dims groups(replicas, -1);
  bool valid = std::ssize(members) == replicas;
  for (std::int64_t i = 0; valid && i < replicas; ++i) {
    const std::int64_t member = members[i];
    valid = member >= 0 && member < replicas && std::exchange(groups[member], i / group_size) < 0;
  }
  if (!valid) {
    invalid("the groups must name each of the {} replicas once, but they name {}", replicas,
            to_string(members));
  }
  return groups;
}

Vals lower_cross_replica_sum(const Lowering& op) {
  if (op.replicas == 0) return {op[0]};
  if (op[0].type().is_dynamic() || !op.constants[1].has_value()) {
    fail(ErrorCode::kUnimplemented,
         "a sum across replicas needs a shape, and groups, that do not depend on the data");
  }
  const Dims members = op.static_ints(1);
  const std::int64_t group_size = members.empty() ? op.replicas : op.shape(1)[1];
  const Dims groups = members.empty() ? Dims() : group_of_each(members, group_size, op.replicas);
  if (group_size == 1) return {op[0]};

  ir::Builder& builder = *op.builder;
  builder.emit({.prim = Prim::kConverge, .replicas = op.replicas}, {});
  const Val x = ir::widen(op[0]);
  if (group_size == op.replicas) {
    const Val sum = builder.emit_exactly(
        {.prim = Prim::kAllReduce, .operands = {x.id()}, .ints = {op.replicas}},
        {{x.dtype(), x.shape()}})[0];
    return {ir::cast(sum, op.dtype(0))};
  }
  const Val grouped = ir::gather(ir::collect(x, op.replicas), ir::cast(op[1], DType::kInt64), 0);
  const Val sums = ir::pick(ir::reduce(Prim::kAdd, grouped, {1}), 1, 0);
  return {ir::cast(ir::distribute(ir::gather(sums, builder.constant(Tensor::of(groups)), 0)),
                   op.dtype(0))};
}

void define_gather_op(OpTable& table) {
  table.push_back({
      .name = "_FromEachReplica",
      .inputs = {{"input"}},
      .attrs = {required("replicas", std::int64_t{1})},
      .infer =
          [](const OpUse& op) {
            const auto replicas = op.attr<std::int64_t>("replicas");
            if (replicas < 1) invalid("there cannot be {} replicas", replicas);
            return ValueInfos(replicas, {op.dtype(0), op.shape(0)});
          },
      .gradient = [](const GradientContext& c) -> Gradients {
        Operands parts;
        for (int i = 0; i < c.attr<std::int64_t>("replicas"); ++i) parts.emplace_back(c.grad(i));
        const Value sums = call("CrossReplicaSum", {stack(parts), Tensor(DType::kInt32, {0, 0})});
        return {gather(sums, add_op(c.graph(), "XlaReplicaId", {}).output(0))};
      },
      .lower =
          [](const Lowering& op) {
            const int replicas = std::max(op.replicas, 1);
            if (std::ssize(op.outputs) != replicas) invalid("there are {} replicas", replicas);
            if (replicas > 1) op.builder->emit({.prim = Prim::kConverge, .replicas = replicas}, {});
            return ir::of_each_replica(op[0], replicas);
          },
      .takes_dynamic = true,
  });
}

// For the inputs that a strategy distributes.
void define_host_ops(OpTable& table) {
  const auto expect_outside = [](const Lowering& op) {
    if (op.replicas > 0) invalid("{} must be outside a replicated computation", op.def().name);
  };
  table.push_back({
      .name = "_FromFirstHost",
      .inputs = {{"input", graph::kHeld}},
      .infer = [](const OpUse& op) -> ValueInfos { return {{op.dtype(0), op.shape(0)}}; },
      .gradient = no_gradient,
      .lower =
          [expect_outside](const Lowering& op) {
            expect_outside(op);
            return ir::exchange(ir::HostMerge::kFirst, op[0], 1);
          },
      .takes_dynamic = true,
  });
  table.push_back({
      .name = "_FromEachHost",
      .inputs = {{"input"}},
      .attrs = {required("hosts", std::int64_t{1})},
      .infer = [](const OpUse& op) -> ValueInfos {
        const auto hosts = op.attr<std::int64_t>("hosts");
        if (hosts != host_count()) invalid("there are {} hosts, not {}", host_count(), hosts);
        if (!op.shape(0).is_static()) invalid("the shape must be known, but is {}", op.shape(0));
        return {{op.dtype(0), with_axis(op.shape(0), 0, hosts)}};
      },
      .gradient = no_gradient,
      .lower =
          [expect_outside](const Lowering& op) {
            expect_outside(op);
            const Val row = ir::reshape(op[0], with_axis(op.shape(0), 0, 1));
            return ir::exchange(ir::HostMerge::kJoin, row, host_count());
          },
  });
}

ValueInfos infer_item(const OpUse& op, bool varies) {
  const auto& dtypes = op.attr<std::vector<DType>>("dtypes");
  const auto& shapes = op.attr<std::vector<Shape>>("shapes");
  if (dtypes.size() != shapes.size()) {
    invalid("there are {} types but {} shapes", dtypes.size(), shapes.size());
  }
  ValueInfos outputs;
  for (std::size_t i = 0; i < dtypes.size(); ++i) {
    if (!graph::kHeld.contains(dtypes[i]) || !(varies || shapes[i].is_static())) {
      invalid("a queue cannot carry {}{}: shapes must be fully known", dtypes[i], shapes[i]);
    }
    outputs.push_back({dtypes[i], shapes[i]});
  }
  return outputs;
}

ValueInfos infer_tuple(const OpUse& op) { return infer_item(op, false); }

// The instruction for one end of a queue. The host's end names its core; a replica uses its own.
ir::Instr queue_end(const Lowering& op, Prim prim, Queue queue) {
  const bool host = (prim == Prim::kEnqueue) == (queue == Queue::kInfeed);
  if (host != (op.replicas == 0)) {
    invalid("{} must be {} a replicated computation", op.def().name, host ? "outside" : "inside");
  }
  const std::int64_t core = host ? op.attr<std::int64_t>("device_ordinal") : ir::kOwnCore;
  if (host && core < 0) invalid("there is no core {}", core);
  return {.prim = prim,
          .operands = ids_of(op.values),
          .ints = {static_cast<std::int64_t>(queue), core},
          .replicas = std::max(op.replicas, 1)};
}

graph::LowerRule lower_enqueue(Queue queue) {
  return [queue](const Lowering& op) {
    return op.builder->emit(queue_end(op, Prim::kEnqueue, queue), {});
  };
}

graph::LowerRule lower_dequeue(Queue queue) {
  return [queue](const Lowering& op) {
    std::vector<ir::Type> types;
    for (const ValueInfo& output : op.outputs) types.push_back({output.dtype, output.shape});
    return op.builder->emit(queue_end(op, Prim::kDequeue, queue), types);
  };
}

ValueInfos infer_infeed_enqueue(const OpUse& op) {
  const ValueInfos items = infer_tuple(op);
  if (std::ssize(items) != op.input_count()) {
    invalid("the queue takes {} values, not {}", items.size(), op.input_count());
  }
  for (int i = 0; i < op.input_count(); ++i) {
    if (op.dtype(i) != items[i].dtype || !op.shape(i).is_compatible_with(items[i].shape)) {
      invalid("value {} of the queue must be {}{}, not {}{}", i, items[i].dtype, items[i].shape,
              op.dtype(i), op.shape(i));
    }
  }
  return {};
}

ValueInfos infer_sharding(const OpUse& op) {
  const auto& ways = op.attr<Dims>("ways");
  op.expect_rank(0, static_cast<int>(ways.size()));
  std::int64_t parts = 1;
  for (const std::int64_t count : ways) {
    if (count < 1 || count > kMaxParts / parts) {
      invalid("a value has 1 to {} parts, and cannot be cut {} ways", kMaxParts, to_string(ways));
    }
    parts *= count;
  }
  return like_first_input(op);
}

// These act on a session, so its host runs them itself.
void define_system_op(OpTable& table, std::string_view name, const ValueInfos& outputs) {
  table.push_back({
      .name = name,
      .infer = [outputs](const OpUse&) { return outputs; },
      .gradient = no_gradient,
      .host = [](const OpUse& op, const std::vector<Tensor>&) -> std::vector<Tensor> {
        fail(ErrorCode::kFailedPrecondition, "{} needs a session", op.def().name);
      },
      .effect = true,
  });
}

}  // namespace

void define_replica_ops(OpTable& table) {
  define_gather_op(table);
  define_host_ops(table);
  define_system_op(table, "ConfigureDistributedTPU", {{DType::kString, {}}});
  define_system_op(table, "ShutdownDistributedTPU", {});
  const graph::AttrDef dtypes = required("dtypes", std::vector<DType>());
  const graph::AttrDef shapes = required("shapes", std::vector<Shape>());
  const graph::AttrDef core = required("device_ordinal", std::int64_t{0});
  table.push_back({
      .name = "CrossReplicaSum",
      .inputs = {{"input", kNumbers}, static_input("group_assignment")},
      .infer =
          [](const OpUse& op) {
            op.expect_rank(1, 2);
            return like_first_input(op);
          },
      .gradient = [](const GradientContext& c) -> Gradients {
        return {call("CrossReplicaSum", {c.grad(), c.input(1)})};
      },
      .lower = lower_cross_replica_sum,
      .takes_dynamic = true,
  });
  table.push_back({
      .name = "XlaSharding",
      .inputs = {{"input"}},
      .attrs = {required("ways", Dims())},
      .infer = infer_sharding,
      .gradient = pass_gradient,
      .lower = [](const Lowering& op) -> Vals {
        return {op.builder->emit(Prim::kPartition, {op[0]}, op.dtype(0), op.shape(0),
                                 op.attr<Dims>("ways"))};
      },
  });
  table.push_back({
      .name = "XlaReplicaId",
      .infer = [](const OpUse&) -> ValueInfos { return {{DType::kInt32, {}}}; },
      .gradient = no_gradient,
      .lower = [](const Lowering& op) -> Vals {
        return {ir::cast(ir::replica_id(*op.builder, std::max(op.replicas, 1)), DType::kInt32)};
      },
  });
  table.push_back({
      .name = "InfeedEnqueueTuple",
      .inputs = {list_of("inputs", kTensors, false)},
      .attrs = {dtypes, shapes, core},
      .infer = infer_infeed_enqueue,
      .gradient = no_gradient,
      .lower = lower_enqueue(Queue::kInfeed),
      .takes_dynamic = true,
      .queue_use = graph::kFillsInfeed,
  });
  table.push_back({
      .name = "InfeedDequeueTuple",
      .attrs = {dtypes, shapes},
      .infer = infer_tuple,
      .gradient = no_gradient,
      .lower = lower_dequeue(Queue::kInfeed),
      .queue_use = graph::kDrainsInfeed,
  });
  // For an item that no op has enqueued, since each shape of feed would be compiled anew.
  table.push_back({
      .name = "_InfeedDequeueVarying",
      .attrs = {dtypes, shapes},
      .infer = [](const OpUse& op) { return infer_item(op, true); },
      .gradient = no_gradient,
      .lower = lower_dequeue(Queue::kInfeed),
      .queue_use = graph::kDrainsInfeed,
  });
  table.push_back({
      .name = "OutfeedEnqueueTuple",
      .inputs = {list_of("inputs", kTensors, false)},
      .infer = no_outputs,
      .gradient = no_gradient,
      .lower = lower_enqueue(Queue::kOutfeed),
      .takes_dynamic = true,
      .queue_use = graph::kFillsOutfeed,
  });
  table.push_back({
      .name = "OutfeedDequeueTuple",
      .attrs = {dtypes, shapes, core},
      .infer = infer_tuple,
      .gradient = no_gradient,
      .lower = lower_dequeue(Queue::kOutfeed),
      .queue_use = graph::kDrainsOutfeed,
  });
}

}  // namespace shardloop::ops
