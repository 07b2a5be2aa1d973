#pragma once

#include "backend/cpu/kernels/loops.h"

namespace shardloop::cpu {

/// The casts that `ir::cast` emits for a stored-only type. Null for any other.
Call::Loop stored_cast_loop(DType from, DType to);

/// complex128 is wider than any lane, so these two stand in for the loops that go by size.
Call::Loop wide_select_loop();
Call::Loop wide_copy_loop();

}  // namespace shardloop::cpu
