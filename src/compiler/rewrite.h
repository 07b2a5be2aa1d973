#pragma once

#include <optional>
#include <vector>

#include "core/function_ref.h"
#include "ir/builder.h"

namespace shardloop::compiler {

/// A block that encloses an instruction, and the instruction that owns it (null for the main one).
struct Enclosure {
  const ir::Instr* owner;
  const ir::Block* block;
};
using Enclosures = std::vector<Enclosure>;

/// Gives the values that replace an instruction's results, or nothing to keep it. It may change
/// the instruction's operands to equal values.
using RewriteRule =
    FunctionRef<std::optional<ir::Vals>(ir::Builder&, ir::Instr&, const Enclosures&)>;

/// Applies `rule` to each instruction in order, and to those that it emits, then prunes.
void rewrite(ir::Program& program, RewriteRule rule);

/// The replacement of one result, if there is any.
std::optional<ir::Vals> replace_by(ir::Val value);

}  // namespace shardloop::compiler
