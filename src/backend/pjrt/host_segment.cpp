#include "backend/pjrt/host_segment.h"

#include <algorithm>
#include <unordered_map>
#include <utility>

#include "ir/emit.h"
#include "ir/replicas.h"

namespace shardloop::pjrt {
namespace {

class SegmentCopier {
 public:
  SegmentCopier(const ir::Program& from, ir::Program& to) : from_(from), builder_(to) {}

  ir::ValueId add_param(ir::ValueId value) {
    return copies_[value] = builder_.new_value(from_.type(value)).id();
  }

  ir::Val copy_of(ir::ValueId value) {
    return from_.is_constant(value) ? builder_.constant(from_.values[value].constant)
                                    : builder_[copies_.at(value)];
  }

  void copy(const ir::Instr& instr) {
    ir::Instr copied = instr;
    for (ir::ValueId& operand : copied.operands) operand = copy_of(operand).id();
    for (ir::Block& block : copied.blocks) {
      for (ir::ValueId& param : block.params) param = add_param(param);
      const ir::Builder::InBlock inside(builder_, block);
      for (const ir::Instr* inner : std::exchange(block.instrs, {})) copy(*inner);
      for (ir::ValueId& result : block.results) result = copy_of(result).id();
    }
    std::vector<ir::Type> types;
    types.reserve(instr.results.size());
    for (const ir::ValueId result : instr.results) types.push_back(from_.type(result));
    builder_.add_origin(from_.origins[instr.origin]);
    const ir::Vals results = builder_.emit_exactly(std::move(copied), types);
    for (std::size_t i = 0; i < results.size(); ++i) copies_[instr.results[i]] = results[i].id();
  }

 private:
  const ir::Program& from_;
  ir::Builder builder_;
  std::unordered_map<ir::ValueId, ir::ValueId> copies_;
};

}  // namespace

ir::Program host_program(const ir::Program& program, const Step& step) {
  ir::Program part;
  SegmentCopier copier(program, part);
  const ir::Block& block = step.block;
  for (int i = 0; i < std::ssize(block.params); ++i) {
    if (std::ranges::count(step.aliases, i) > 0) continue;
    part.main.params.push_back(copier.add_param(block.params[i]));
  }
  for (const int alias : step.aliases) {
    if (alias < 0) continue;
    part.main.params.push_back(copier.add_param(block.params[alias]));
    part.state.push_back({"variable", true});
  }
  for (const ir::Instr* instr : block.instrs) copier.copy(*instr);

  ir::ValueIds updated;
  for (std::size_t i = 0; i < block.results.size(); ++i) {
    const ir::Val result = copier.copy_of(block.results[i]);
    const int replicas = result.type().replicas;
    if (step.aliases[i] >= 0) {
      updated.push_back(result.id());
    } else if (replicas > 1 && !result.type().is_dynamic()) {
      part.main.results.push_back(ir::collect(result, replicas).id());
    } else {
      for (const ir::Val each : ir::of_each_replica(result, replicas)) {
        part.main.results.push_back(each.id());
      }
    }
  }
  part.main.results.insert(part.main.results.end(), updated.begin(), updated.end());
  return part;
}

}  // namespace shardloop::pjrt
