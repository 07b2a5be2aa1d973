#pragma once

#include <string_view>

#include "ops/table.h"

namespace shardloop::ops {

/// Gives the tensor `key` of the checkpoint `prefix`; or, if `whole` has a rank, its part at
/// `offset`.
inline constexpr std::string_view kRestoreOp = "_RestoreTensor";

}  // namespace shardloop::ops
