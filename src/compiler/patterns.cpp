#include "compiler/patterns.h"

#include <algorithm>
#include <cmath>

#include "core/tensors.h"

namespace shardloop::compiler {

using ir::Prim;
using ir::Val;

const ir::Instr* def_of(Val value, Prim prim) {
  return value.builder().program().def(value.id(), prim);
}

Val source_of(Val value, Prim prim) {
  const ir::Instr* instr = def_of(value, prim);
  return instr != nullptr ? value.builder()[instr->operands[0]] : Val();
}

ir::ValueId unshaped(const ir::Program& program, ir::ValueId value) {
  while (const ir::Instr* reshape = program.def(value, Prim::kReshape)) {
    value = reshape->operands[0];
  }
  return value;
}

Val unshaped(Val value) { return value.builder()[unshaped(value.builder().program(), value.id())]; }

Val unbroadcast(Val value) {
  const Val small = source_of(value, Prim::kBroadcast);
  return small ? small : value;
}

bool is_all(Val value, double number) {
  const Tensor& constant = value.builder().program().values[unbroadcast(value).id()].constant;
  if (constant.size() != 1) return false;
  const double element = element_as_double(constant, 0);
  return element == number && std::signbit(element) == std::signbit(number);
}

UseCounts::UseCounts(const ir::Program& program) : counts_(program.values.size()) {
  const auto count = [&](ir::ValueId value) { ++counts_[value]; };
  for (const ir::Instr* instr : program.main.instrs) for_each_use(*instr, count);
  for (const ir::ValueId result : program.main.results) count(result);
}

bool UseCounts::is_one(ir::ValueId value) const {
  return value < std::ssize(counts_) && counts_[value] == 1;
}

void UseCounts::pass_on(ir::ValueId from, ir::ValueId to) {
  counts_.resize(std::max<std::size_t>(counts_.size(), std::max(from, to) + 1));
  counts_[to] = counts_[from];
}

}  // namespace shardloop::compiler
