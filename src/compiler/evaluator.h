#pragma once

#include <vector>

#include "ir/program.h"

namespace shardloop::compiler {

/// Runs one foldable instruction. A back end supplies it, so that constants are computed by the
/// same kernels as everything else.
using Evaluator = Tensor (*)(const ir::Program&, const ir::Instr&, const std::vector<Tensor>&);

}  // namespace shardloop::compiler
