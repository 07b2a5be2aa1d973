// Philox4x32-10, from Salmon et al., "Parallel random numbers: as easy as 1, 2, 3" (2011).

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>

#include "backend/cpu/kernels/loops.h"
#include "backend/cpu/kernels/philox.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/kernels/random_loops.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backend/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace shardloop::cpu::HWY_NAMESPACE {
namespace {

using Word = std::uint32_t;

// Each word has a 64-bit lane, whose upper half is ignored, so that a product needs no shuffling.
using Wide = Vector<std::uint64_t>;
constexpr std::int64_t kCounters = kLanes<std::uint64_t>;
constexpr int kChains = 2;
constexpr std::int64_t kBatchWords = 4 * kCounters * kChains;

HWY_INLINE Wide multiply(Wide x, Word factor) {
  const Tag<Word> d;
  return hn::MulEven(hn::BitCast(d, x), hn::Set(d, factor));
}

HWY_INLINE Wide join(Wide low, Wide high) {
  const Tag<Word> d;
  return hn::BitCast(Tag<std::uint64_t>(),
                     hn::OddEven(hn::BitCast(d, hn::ShiftLeft<32>(high)), hn::BitCast(d, low)));
}

// Writes `kBatchWords` words, two to an element, for the counters from `offset` on.
HWY_INLINE void generate(const Philox& first, Word offset, std::uint64_t* pairs) {
  const Tag<std::uint64_t> d;
  Wide state[kChains][4];
  SHARDLOOP_UNROLL
  for (int chain = 0; chain < kChains; ++chain) {
    SHARDLOOP_UNROLL
    for (int i = 0; i < 4; ++i) state[chain][i] = hn::Set(d, first.counter[i]);
    state[chain][0] =
        hn::Add(state[chain][0], hn::Add(hn::Iota(d, 0), hn::Set(d, offset + chain * kCounters)));
  }
  std::array<Word, 2> key = first.key;
  for (int round = 0; round < kPhiloxRounds; ++round) {
    SHARDLOOP_UNROLL
    for (Wide(&x)[4] : state) {
      const Wide a = multiply(x[0], kPhiloxMultipliers[0]);
      const Wide b = multiply(x[2], kPhiloxMultipliers[1]);
      x[0] = hn::Xor(hn::ShiftRight<32>(b), hn::Xor(x[1], hn::Set(d, key[0])));
      x[2] = hn::Xor(hn::ShiftRight<32>(a), hn::Xor(x[3], hn::Set(d, key[1])));
      x[1] = b;
      x[3] = a;
    }
    key = {key[0] + kPhiloxKeySteps[0], key[1] + kPhiloxKeySteps[1]};
  }
  SHARDLOOP_UNROLL
  for (const Wide(&x)[4] : state) {
    hn::StoreInterleaved2(join(x[0], x[1]), join(x[2], x[3]), d, pairs);
    pairs += 2 * kCounters;
  }
}

// Keeps as many of the highest bits as the type can hold exactly.
HWY_INLINE void to_uniform(const std::uint64_t* pairs, float* to) {
  const Tag<float> d;
  const auto words = hn::BitCast(Tag<Word>(), hn::Load(Tag<std::uint64_t>(), pairs));
  const auto high = hn::BitCast(Tag<std::int32_t>(), hn::ShiftRight<8>(words));
  hn::StoreU(hn::Mul(hn::ConvertTo(d, high), hn::Set(d, 0x1p-24F)), d, to);
}

HWY_INLINE void to_uniform(const std::uint64_t* pairs, double* to) {
  const Tag<double> d;
  const auto high = hn::ShiftRight<11>(hn::Load(Tag<std::uint64_t>(), pairs));
  const Vector<double> whole = hn::ConvertTo(d, hn::BitCast(Tag<std::int64_t>(), high));
  hn::StoreU(hn::Mul(whole, hn::Set(d, 0x1p-53)), d, to);
}

template <class T>
void fill_uniform(const Philox& first, std::byte* bytes, std::int64_t count) {
  constexpr std::int64_t kBatch = kBatchWords * sizeof(Word) / sizeof(T);
  HWY_ALIGN std::uint64_t pairs[kBatchWords / 2];
  T last[kBatch];
  Word offset = 0;
  for (std::int64_t i = 0; i < count; i += kBatch, offset += kBatchWords / 4) {
    generate(first, offset, pairs);
    T* to = i + kBatch <= count ? reinterpret_cast<T*>(bytes) + i : last;
    for (std::int64_t j = 0; j < 2 * kChains; ++j) {
      to_uniform(pairs + j * kCounters, to + j * kLanes<T>);
    }
    if (to == last) std::copy_n(last, count - i, reinterpret_cast<T*>(bytes) + i);
  }
}

Philox::Loop find_uniform(DType dtype) {
  return dtype == DType::kFloat32 ? fill_uniform<float> : fill_uniform<double>;
}

void first_words(const Philox& philox, Word* words) {
  HWY_ALIGN std::uint64_t pairs[kBatchWords / 2];
  generate(philox, 0, pairs);
  std::memcpy(words, pairs, 4 * sizeof(Word));
}

}  // namespace
}  // namespace shardloop::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shardloop::cpu {

HWY_EXPORT(find_uniform);
HWY_EXPORT(first_words);

Philox::Loop uniform_loop(DType dtype) { return HWY_DYNAMIC_DISPATCH(find_uniform)(dtype); }

std::array<std::uint32_t, 4> Philox::words() const {
  std::array<std::uint32_t, 4> result{};
  HWY_DYNAMIC_DISPATCH(first_words)(*this, result.data());
  return result;
}

}  // namespace shardloop::cpu
#endif
