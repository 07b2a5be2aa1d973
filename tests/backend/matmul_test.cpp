#include "backend/kernel_harness.h"

namespace shardloop::cpu {
namespace {

using MatMulKernelTest = KernelTest;

TEST_F(MatMulKernelTest, AFewRowsTimesALargeMatrixAreSummedInBands) {
  constexpr std::int64_t kRows = 3;
  constexpr std::int64_t kDepth = 391;
  constexpr std::int64_t kColumns = 341;
  // Small whole numbers, whose sums are exact in any order.
  std::vector<float> a(kRows * kDepth);
  std::vector<float> b(kDepth * kColumns);
  for (float& value : a) value = static_cast<float>(pick(-4, 4));
  for (float& value : b) value = static_cast<float>(pick(-4, 4));
  std::vector<float> c(kRows * kColumns);
  for (std::int64_t i = 0; i < std::ssize(c); ++i) {
    for (std::int64_t k = 0; k < kDepth; ++k) {
      c[i] += a[i / kColumns * kDepth + k] * b[k * kColumns + i % kColumns];
    }
  }
  const Tensors operands{Tensor::of({kRows, kDepth}, a), Tensor::of({kDepth, kColumns}, b)};
  const Tensor expected = Tensor::of({kRows, kColumns}, c);
  for (const bool threads : {false, true}) {
    EXPECT_TRUE(same(run_kernel(Prim::kMatMul, operands, {DType::kFloat32, expected.shape()},
                                {0, 0}, {.threads = threads}),
                     expected));
  }
}

}  // namespace
}  // namespace shardloop::cpu
