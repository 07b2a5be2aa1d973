// The most float32 arithmetic that this machine can do: fused multiply-adds on registers, on every
// CPU at once. It prints GFLOP/s for each instruction set, as JSON.

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <thread>
#include <vector>

#include "core/cpu.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "peak.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backend/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace shardloop::cpu::HWY_NAMESPACE {
namespace {

// Gives the number of operations that it did.
double multiply_and_add() {
  // Two units that take five cycles need ten independent sums, and AVX2 has sixteen registers.
  constexpr int kSums = 12;
  constexpr std::int64_t kSteps = 5'000'000;
  const Tag<float> d;
  // Being volatile, it keeps the compiler from working out the result or dropping it.
  volatile float opaque = 0.5F;
  const Vector<float> half = hn::Set(d, opaque);
  Vector<float> sums[kSums];
  SHARDLOOP_UNROLL
  for (Vector<float>& sum : sums) sum = hn::Set(d, opaque);
  for (std::int64_t step = 0; step < kSteps; ++step) {
    SHARDLOOP_UNROLL
    for (Vector<float>& sum : sums) sum = hn::MulAdd(sum, half, half);
  }
  SHARDLOOP_UNROLL
  for (const Vector<float>& sum : sums) opaque = hn::GetLane(hn::SumOfLanes(d, sum));
  return 2.0 * kSteps * kSums * kLanes<float>;
}

}  // namespace
}  // namespace shardloop::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shardloop::cpu {

HWY_EXPORT(multiply_and_add);

namespace {

// All threads are timed together, since two of them may be sharing one core's units.
double best_gflops(int threads) {
  constexpr int kRounds = 30;
  const double each = HWY_DYNAMIC_DISPATCH(multiply_and_add)();
  double best = 0;
  for (int round = 0; round < kRounds; ++round) {
    const auto start = std::chrono::steady_clock::now();
    std::vector<std::jthread> others(threads - 1);
    for (std::jthread& other : others) other = std::jthread(HWY_DYNAMIC_DISPATCH(multiply_and_add));
    HWY_DYNAMIC_DISPATCH(multiply_and_add)();
    others.clear();
    const std::chrono::duration<double, std::nano> time = std::chrono::steady_clock::now() - start;
    best = std::max(best, threads * each / time.count());
  }
  return best;
}

}  // namespace
}  // namespace shardloop::cpu

int main() {
  const int threads = shardloop::available_cpus();
  std::printf(R"({"threads": %d, "gflops": {)", threads);
  const char* separator = "";
  for (const std::int64_t target : hwy::SupportedAndGeneratedTargets()) {
    hwy::SetSupportedTargetsForTest(target);
    std::printf(R"(%s"%s": %.1f)", separator,
                target == HWY_AVX3 ? "AVX-512" : hwy::TargetName(target),
                shardloop::cpu::best_gflops(threads));
    separator = ", ";
  }
  std::puts("}}");
}
#endif
