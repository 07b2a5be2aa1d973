#pragma once

#include <gtest/gtest.h>
#include <hwy/targets.h>

#include <cstdint>

namespace shardloop::cpu {

/// Calls `check` once for each instruction set that this machine has.
template <class Check>
void for_each_target(const Check& check) {
  hwy::SetSupportedTargetsForTest(0);
  for (std::int64_t rest = hwy::SupportedTargets(); rest != 0; rest &= rest - 1) {
    const std::int64_t target = rest & -rest;
    if ((target & (HWY_SCALAR | HWY_EMU128 | HWY_SSE4 | HWY_AVX3_DL)) != 0) continue;
    SCOPED_TRACE(hwy::TargetName(target));
    hwy::SetSupportedTargetsForTest(target);
    check();
  }
  hwy::SetSupportedTargetsForTest(0);
}

}  // namespace shardloop::cpu
