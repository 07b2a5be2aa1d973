#pragma once

#include "ops/table.h"

namespace shardloop::ops {

void define_linear_system_ops(OpTable& table);

}  // namespace shardloop::ops
