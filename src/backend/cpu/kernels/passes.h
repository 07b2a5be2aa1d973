#pragma once

#include <cstdint>
#include <vector>

#include "backend/cpu/kernels/loops.h"
#include "ir/program.h"

namespace shardloop::cpu {

/// One loop over a tile. Values are numbered as a Fusion's arguments.
struct Pass {
  Call::Loop loop = nullptr;
  std::vector<int> operands;
  std::vector<int> results;
  std::int64_t work = 0;  ///< For each element.
};

/// A Fusion's steps as loops, with the steps of each formula taken together.
struct Passes {
  struct Value {
    DType dtype = DType::kFloat32;
    bool splat = false;
  };

  Passes(const ir::Fusion& fusion, const std::vector<DType>& input_dtypes);

  std::vector<Value> values;
  std::vector<Pass> passes;
  /// Each is a different result of a pass, and no splat: copies are added to make that so.
  std::vector<int> outputs;
  /// What the reduction reads, which is no splat either, or -1.
  int reduced = -1;
};

}  // namespace shardloop::cpu
