#include "core/dtypes.h"

#include <gtest/gtest.h>

#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>

namespace shardloop {
namespace {

std::uint32_t rounded(std::uint32_t bits) {
  return std::bit_cast<std::uint32_t>(static_cast<float>(BFloat16(std::bit_cast<float>(bits))));
}

TEST(BFloat16Test, RoundsEveryIntervalToNearestWithTiesToEven) {
  constexpr std::uint32_t kStep = 0x10000;
  constexpr std::uint32_t kInfinity = 0x7f800000;
  for (const std::uint32_t sign : {0U, 0x80000000U}) {
    for (std::uint32_t below = sign; below < sign + kInfinity; below += kStep) {
      const std::uint32_t above = below + kStep;
      const std::uint32_t middle = below + kStep / 2;
      ASSERT_EQ(rounded(below), below);
      ASSERT_EQ(rounded(middle - 1), below);
      ASSERT_EQ(rounded(middle), (below & kStep) == 0 ? below : above);
      ASSERT_EQ(rounded(middle + 1), above);
    }
    EXPECT_EQ(rounded(sign + kInfinity), sign + kInfinity);
  }
}

TEST(BFloat16Test, KeepsNanWhereverItsPayloadIs) {
  for (const std::uint32_t nan :
       {0x7f800001U, 0x7fc00000U, 0x7fffffffU, 0xff800001U, 0xffffffffU}) {
    EXPECT_TRUE(std::isnan(std::bit_cast<float>(rounded(nan)))) << nan;
  }
}

TEST(BFloat16Test, GivesKnownValues) {
  EXPECT_EQ(static_cast<float>(BFloat16()), 0);
  EXPECT_EQ(static_cast<float>(BFloat16(257)), 256);
  EXPECT_EQ(static_cast<float>(BFloat16(259)), 260);
  EXPECT_TRUE(std::isinf(static_cast<float>(BFloat16(std::numeric_limits<float>::max()))));
}

TEST(DTypeTest, MapsToItsCppTypeAndBack) {
  for (const DType dtype : {DType::kFloat32, DType::kFloat64, DType::kBFloat16, DType::kInt32,
                            DType::kInt64, DType::kUInt8, DType::kBool, DType::kString}) {
    EXPECT_EQ(visit_dtype(dtype, []<class T>(std::type_identity<T>) { return kDTypeOf<T>; }),
              dtype);
  }
  EXPECT_EQ(size_of(DType::kBFloat16), 2U);
  EXPECT_EQ(to_string(DType::kBFloat16), "bfloat16");
  EXPECT_THROW(size_of(DType::kResource), InvalidArgumentError);
}

}  // namespace
}  // namespace shardloop
