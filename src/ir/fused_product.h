#pragma once

#include <cstdint>
#include <optional>

#include "ir/program.h"

namespace shardloop::ir {

/// A matrix product a[m,k] b[k,n] that a kFused instruction computes as it goes, for one of its
/// inputs. That input's operand is `b`. `a` is the last operand, and no step reads it.
struct FusedProduct {
  int input = 0;
  bool transpose_a = false;
  std::int64_t m = 0;
  std::int64_t n = 0;
  std::int64_t k = 0;

  /// As an instruction holds it.
  Dims ints() const { return {input, transpose_a ? 1 : 0, m, n, k}; }
  static std::optional<FusedProduct> of(const Instr& instr) {
    const Dims& ints = instr.ints;
    if (instr.prim != Prim::kFused || ints.empty()) return std::nullopt;
    return FusedProduct{static_cast<int>(ints[0]), ints[1] != 0, ints[2], ints[3], ints[4]};
  }
};

}  // namespace shardloop::ir
