#include "ir/program.h"

#include <algorithm>

namespace shardloop::ir {

std::int64_t Type::bytes() const {
  return shape.elements() * static_cast<std::int64_t>(size_of(dtype));
}

const Instr* Program::def(ValueId value, Prim prim) const {
  const Instr* instr = def(value);
  return instr != nullptr && instr->prim == prim ? instr : nullptr;
}

int Program::fetch_count() const {
  return static_cast<int>(std::ssize(main.results) -
                          std::ranges::count(state, true, &StateSlot::written));
}

void for_each_instr(const Block& block, FunctionRef<void(Instr&)> visit) {
  for (Instr* instr : block.instrs) {
    visit(*instr);
    for (const Block& inner : instr->blocks) for_each_instr(inner, visit);
  }
}

void for_each_use(const Instr& instr, FunctionRef<void(ValueId)> visit) {
  for (const ValueId operand : instr.operands) visit(operand);
  for (const Block& block : instr.blocks) {
    for (const Instr* inner : block.instrs) for_each_use(*inner, visit);
    for (const ValueId result : block.results) visit(result);
  }
}

bool has_effect(const Instr& instr) {
  if (instr.prim == Prim::kCall) return instr.ints[0] != 0;
  return is_effect(instr.prim) || std::ranges::any_of(instr.blocks, [](const Block& block) {
           return std::ranges::any_of(block.instrs,
                                      [](const Instr* inner) { return has_effect(*inner); });
         });
}

std::optional<Access> access_after(const Program& program, const Instr& instr,
                                   const Access& operand) {
  const Dims& dims = program.type(instr.results[0]).shape.dims();
  switch (instr.prim) {
    case Prim::kBroadcast: return operand.broadcast(dims);
    case Prim::kTranspose: return operand.transposed(instr.ints);
    case Prim::kSlice: return operand.sliced(instr.ints, dims);
    default: return operand.reshaped(dims);
  }
}

Access access_of(const Program& program, const Instr& instr) {
  const Access whole = Access::whole(program.type(instr.operands[0]).shape.dims());
  return access_after(program, instr, whole).value_or(whole).collapsed();
}

bool is_view(const Program& program, const Instr& instr) {
  if (instr.prim == Prim::kReshape) return true;
  if (instr.prim == Prim::kDistribute || instr.prim == Prim::kCollect) {
    return !program.type(instr.results[0]).is_dynamic();
  }
  // A part of each replica's value would leave gaps between the replicas.
  return is_strided(instr.prim) && instr.replicas == 1 && access_of(program, instr).is_contiguous();
}

}  // namespace shardloop::ir
