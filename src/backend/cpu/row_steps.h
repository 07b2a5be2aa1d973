#pragma once

#include <memory>

#include "backend/cpu/step.h"

namespace shardloop::cpu {

/// For kLookUpRows and kUpdateRows, which unlike kernels take dynamic values.
std::unique_ptr<Step> make_row_step(StepSource& source, const ir::Instr& instr);

}  // namespace shardloop::cpu
