#include <algorithm>
#include <set>

#include "backend/cpu/kernels/loops.h"
#include "backend/kernel_harness.h"

namespace shardloop::cpu {
namespace {

using Words = std::array<std::uint32_t, 4>;

// The two seeds, the stream, the step and the replica.
using Key = std::array<std::int64_t, 5>;

Tensor uniform(DType dtype, std::int64_t count, const Key& key, bool threads = false) {
  return run_kernel(Prim::kRandom, {Tensor::scalar(key[3]), Tensor::scalar(key[4])},
                    {dtype, {count}}, {key[0], key[1], key[2]}, {threads});
}

// The known answers that Random123 publishes.
TEST(RandomTest, GeneratorIsPhilox) {
  for_each_target([] {
    EXPECT_EQ(Philox().words(), (Words{0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8}));
    const Philox pi{{0xa4093822, 0x299f31d0}, {0x243f6a88, 0x85a308d3, 0x13198a2e, 0x03707344}};
    EXPECT_EQ(pi.words(), (Words{0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1}));
  });
}

TEST(RandomTest, ElementsComeFromTheWordsAtTheirPosition) {
  constexpr std::int64_t kCount = 20001;
  const Words hash = Philox{.counter = {1, 0, 2, 0}}.words();
  std::vector<float> floats;
  std::vector<double> doubles;
  for (std::uint32_t position = 0; std::ssize(doubles) < kCount; ++position) {
    const Words words = Philox{{hash[0], hash[1]}, {position, 0x50300, 4, 0}}.words();
    for (const std::uint32_t word : words)
      floats.push_back(static_cast<float>(word >> 8U) * 0x1p-24F);
    for (const int i : {0, 2}) {
      const std::uint64_t bits = (std::uint64_t{words[i + 1]} << 32U) | words[i];
      doubles.push_back(static_cast<double>(bits >> 11U) * 0x1p-53);
    }
  }
  for (const Tensor& expected : {Tensor::of(floats), Tensor::of(doubles)}) {
    for_each_target([&] {
      for (const std::int64_t count : Dims{0, 3, kCount}) {
        EXPECT_TRUE(
            same(uniform(expected.dtype(), count, {1, 2, 3, 4, 5}, true), expected.rows(0, count)));
      }
    });
  }
}

TEST(RandomTest, EveryPartOfTheKeyMatters) {
  std::set<double> seen{uniform(DType::kFloat64, 1, {}).item<double>()};
  for (int part = 0; part < 5; ++part) {
    for (const std::int64_t value : Dims{1, part == 2 ? 255 : (part == 4 ? 4095 : 1LL << 40)}) {
      Key key{};
      key[part] = value;
      EXPECT_TRUE(seen.insert(uniform(DType::kFloat64, 1, key).item<double>()).second) << part;
    }
  }
}

}  // namespace
}  // namespace shardloop::cpu
