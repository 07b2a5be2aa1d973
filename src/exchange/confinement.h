#pragma once

// The rules that keep a model which is not trusted inside its folder.

#include <optional>
#include <string>

#include "graph/op_def.h"

namespace shardloop::exchange {

/// Gives the paths that it takes, or fails the run if one is not under the attribute "folder".
const graph::OpDef& within_folder_op();

/// Whether `name`, joined to a folder, stays under it as far as its spelling goes.
bool stays_inside(const std::string& name);

/// Throws PermissionDeniedError if anything under a local `folder` is a link that leads out of it,
/// or is neither a file nor a folder.
void expect_self_contained(const std::string& folder);

/// The input of `def` that holds a path, if any. Throws PermissionDeniedError for an op that a
/// confined model may not have.
std::optional<int> confined_path_input(const graph::OpDef& def);

}  // namespace shardloop::exchange
