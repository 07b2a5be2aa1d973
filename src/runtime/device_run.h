#pragma once

// How a workspace's programs use a PJRT plugin.

#include "runtime/workspace.h"

namespace shardloop::runtime {

/// Null if the program is one for the native back end, in which case it stays fit for that.
std::shared_ptr<const pjrt::Executable> compile_for_device(Workspace& workspace,
                                                           compiler::Lowered& lowered,
                                                           const pjrt::Target& target);

/// Runs a program that is `on_device`, claiming its variables.
std::vector<Tensor> run_on_device(Workspace& workspace, const Compiled& compiled,
                                  std::span<std::byte* const> feeds, const Patience& patience);

}  // namespace shardloop::runtime
