#pragma once

#include <memory>

#include "backend/cpu/step.h"

namespace shardloop::cpu {

/// During a profile, gives a step that times `step` as the work of `instr`. Otherwise, `step`.
std::unique_ptr<Step> timed(std::unique_ptr<Step> step, const ir::Program& program,
                            const ir::Instr& instr);

}  // namespace shardloop::cpu
