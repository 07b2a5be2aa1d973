// Lowers nodes that may use other tasks' variables. Each round becomes one effect on the host.

#include <utility>

#include "compiler/lowerer.h"
#include "compiler/remote_plan.h"
#include "ir/emit.h"

namespace shardloop::compiler {
namespace {

using AttachedRound = std::shared_ptr<const graph::Attachment>;

graph::ValueInfos infer_remote_round(const graph::OpUse& op) {
  const auto& dtypes = op.attr<std::vector<DType>>("dtypes");
  const auto& shapes = op.attr<std::vector<Shape>>("shapes");
  graph::ValueInfos results;
  results.reserve(dtypes.size());
  for (std::size_t i = 0; i < dtypes.size(); ++i) results.push_back({dtypes[i], shapes[i]});
  return results;
}

std::vector<Tensor> run_remote_round(const graph::OpUse& op, const std::vector<Tensor>& arguments) {
  const auto& round = static_cast<const RemoteRound&>(*op.attr<AttachedRound>("round"));
  return round.run(arguments, [&] { op.run().poll(); });
}

// No graph holds it, so it is not in the table.
const graph::OpDef& remote_round_op() {
  static const graph::OpDef def{
      .name = "_RemoteRound",
      .inputs = {{.name = "arguments", .types = graph::kHeld, .shared = false, .list = true}},
      .infer = infer_remote_round,
      .host = run_remote_round,
      .effect = true,
  };
  return def;
}

}  // namespace

bool Lowerer::is_remote(const graph::Node& state) const {
  return request_.remote != nullptr && !state.def->random &&
         request_.remote->task_of(state) != RemoteVariables::kHere;
}

ir::Val Lowerer::hoisted_value(const graph::Node& state) const {
  for (const graph::Node* owner : open_regions_) {
    const auto found = hoisted_.find({owner, &state});
    if (found != hoisted_.end()) return found->second;
  }
  return {};
}

void Lowerer::lower_with_remote(const std::vector<graph::Node*>& nodes, StateScope& scope) {
  const auto task_of = [&](const graph::Node& handle) {
    return hoisted_value(handle) ? RemoteVariables::kHere : request_.remote->task_of(handle);
  };
  const auto is_fed = [&](graph::Edge edge) { return feeds_.contains(edge); };
  const auto is_wanted = [&](graph::Edge edge) {
    if (open_regions_.empty()) return std::ranges::count(request_.fetches, edge) > 0;
    const graph::Node& owner = *open_regions_.back();
    return std::ranges::count(edge.node->region->results, edge) > 0 ||
           std::ranges::count(owner.exports, edge, &graph::Export::edge) > 0;
  };
  for (const RemoteStage& stage : plan_remote_work(nodes, {task_of, is_fed, is_wanted})) {
    for (const LocalVisit& visit : stage.visits) lower_visit(visit, scope);
    if (!stage.programs.empty()) lower_round(stage);
  }
}

void Lowerer::lower_visit(const LocalVisit& visit, StateScope& scope) {
  const graph::Node& node = *visit.node;
  if (visit.kind == LocalVisit::Kind::kLower) {
    open_regions_.push_back(&node);
    try {
      lower_in_order(node, scope);
    } catch (...) {
      open_regions_.pop_back();
      throw;
    }
    open_regions_.pop_back();
    return;
  }
  scope.enter(node, [&](graph::Edge edge) { return !feeds_.contains(edge); });
  if (visit.kind == LocalVisit::Kind::kMeasure) {
    const graph::ValueInfo& input = node.inputs[0].info();
    outputs_[&node] =
        ops_.apply(*node.def, node.attrs, {ir::zeros(builder_, input.dtype, input.shape)}, 0);
  }
}

void Lowerer::lower_round(const RemoteStage& stage) {
  ir::Vals arguments;
  graph::ValueInfos infos;
  for (const graph::Edge edge : stage.arguments) {
    const ir::Val value = arguments.emplace_back(value_of(edge));
    infos.push_back({value.dtype(), value.shape()});
  }
  std::vector<DType> dtypes;
  std::vector<Shape> shapes;
  std::span<const graph::ValueInfo> rest = infos;
  for (const RemoteProgram& program : stage.programs) {
    for (const graph::ValueInfo& result : program.infer(rest)) {
      dtypes.push_back(result.dtype);
      shapes.push_back(result.shape);
    }
    rest = rest.subspan(program.argument_count());
  }
  builder_.set_origin(0);
  const Attrs attrs{{"round", AttachedRound(request_.remote->prepare(stage.programs))},
                    {"dtypes", std::move(dtypes)},
                    {"shapes", std::move(shapes)}};
  const ir::Vals results = ops_.apply(remote_round_op(), attrs, arguments, 0);
  for (std::size_t i = 0; i < results.size(); ++i) {
    const auto [node, hoisted] = stage.results[i];
    if (hoisted != nullptr) {
      hoisted_[{node, hoisted}] = results[i];
    } else {
      outputs_[node] = {fit(results[i], node->outputs[0]->shape)};
    }
  }
}

}  // namespace shardloop::compiler
