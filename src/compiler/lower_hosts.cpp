// What all replicas share must be the same on every host, or their weights would drift apart.

#include <algorithm>

#include "compiler/lowerer.h"
#include "ir/replicas.h"

namespace shardloop::compiler {

// A run starts by making the variables agree, so only what comes from elsewhere may not.
bool Lowerer::may_differ_among_hosts(ir::Val value) const {
  const ir::Program& program = lowered_.program;
  const auto is_fed = [&](ir::ValueId id) {
    return std::ranges::count(program.main.params, id) > 0;
  };
  std::unordered_set<ir::ValueId> seen;
  for (ir::ValueIds pending{value.id()}; !pending.empty();) {
    const ir::ValueId id = pending.back();
    pending.pop_back();
    if (!seen.insert(id).second || program.values[id].foldable || slot_values_.contains(id)) {
      continue;
    }
    const ir::Instr* def = program.def(id);
    if (def == nullptr) {
      if (request_.feeds_agree && is_fed(id)) continue;
      return true;
    }
    const ir::Prim prim = def->prim;
    if (prim == ir::Prim::kCollect || prim == ir::Prim::kAllReduce || prim == ir::Prim::kExchange) {
      continue;
    }
    if (prim == ir::Prim::kRandom || is_control_flow(prim) || has_effect(*def)) return true;
    pending.insert(pending.end(), def->operands.begin(), def->operands.end());
  }
  return false;
}

Lowerer::SharedCaptures::SharedCaptures(Lowerer& lowerer, const graph::Region& region) {
  const int hosts = lowerer.request_.hosts;
  if (hosts == 1 || region.replicas == 1) return;
  for (const graph::Edge edge : region.captures) {
    // A string may name something of this host's, such as an iterator.
    const DType dtype = edge.info().dtype;
    if (dtype == DType::kResource || dtype == DType::kString) continue;
    const auto fed = lowerer.feeds_.find(edge);
    ir::Val& value =
        fed != lowerer.feeds_.end() ? fed->second : lowerer.outputs_.at(edge.node)[edge.index];
    if (lowerer.stacks_.contains(value.id()) || !lowerer.may_differ_among_hosts(value)) continue;
    replaced.emplace_back(&value, value);
    value = ir::exchange(ir::HostMerge::kFirst, value, hosts)[0];
  }
}

Lowerer::SharedCaptures::~SharedCaptures() {
  for (const auto& [place, value] : replaced) *place = value;
}

}  // namespace shardloop::compiler
