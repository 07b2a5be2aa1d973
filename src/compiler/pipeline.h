#pragma once

#include <string_view>
#include <vector>

#include "compiler/evaluator.h"
#include "compiler/memory.h"

namespace shardloop::compiler {

struct PipelineOptions {
  Evaluator evaluator = nullptr;
  /// Without it, only the passes that a program needs in order to run are applied.
  bool optimize = true;
  /// The last pass to apply, for a look at the program. The program is then verified after each.
  std::string_view stop_after;
};

/// In order. The first, "lower", is what made the program.
std::vector<std::string_view> pass_names();

/// Makes a lowered program ready to run. Throws NotFoundError for an unknown pass.
Memory run_passes(ir::Program& program, const PipelineOptions& options);

}  // namespace shardloop::compiler
