#include "compiler/memory.h"

#include <string_view>

#include "core/errors.h"

namespace shardloop::compiler {

std::string Memory::describe(ir::ValueId value) const {
  constexpr std::array<std::string_view, 7> kNames{"arena",    "local",     "strings", "boxes",
                                                   "constant", "parameter", "fetch"};
  if (value >= std::ssize(places) || places[value].buffer < 0) return "";
  const auto [index, offset] = places[value];
  const auto space = static_cast<std::size_t>(buffers[index].space);
  const std::int64_t position = buffers[index].position;
  const std::string within = offset == 0 ? "" : fmt::format("+{}", offset);
  if (space >= kPlannedSpaces) return fmt::format(" @{}{}{}", kNames[space], position, within);
  if (sizes == decltype(sizes){}) return fmt::format(" @buffer{}{}", index, within);
  return fmt::format(" @{}+{}", kNames[space], position + offset);
}

std::vector<int> phase_ends(const ir::Block& block) {
  const int count = static_cast<int>(block.instrs.size());
  std::vector<int> ends(count);
  for (int i = count - 1; i >= 0; --i) {
    const ir::Instr& instr = *block.instrs[i];
    const bool continues = i + 1 < count && instr.is_per_replica() &&
                           block.instrs[i + 1]->is_per_replica() &&
                           block.instrs[i + 1]->replicas == instr.replicas;
    ends[i] = continues ? ends[i + 1] : i;
  }
  return ends;
}

}  // namespace shardloop::compiler
