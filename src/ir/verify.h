#pragma once

#include "ir/program.h"

namespace shardloop::ir {

/// Throws InternalError unless every value is defined once and before its uses, and the types fit
/// the primitives.
void verify(const Program& program);

}  // namespace shardloop::ir
