#include <algorithm>
#include <cstdint>

#include "backend/cpu/kernels/families.h"
#include "backend/cpu/kernels/loops.h"
#include "backend/cpu/kernels/philox.h"
#include "core/errors.h"

namespace shardloop::cpu {
namespace {

constexpr std::uint32_t low_word(std::uint64_t x) { return static_cast<std::uint32_t>(x); }
constexpr std::uint32_t high_word(std::uint64_t x) { return static_cast<std::uint32_t>(x >> 32U); }

// From its lowest bit, the counter has 40 bits of position, 8 of stream, 16 of replica and 64 of
// step. Each position gives 16 bytes of numbers.
class RandomKernel final : public Kernel {
 public:
  explicit RandomKernel(const Signature& op)
      : loop_(uniform_loop(op.result().dtype)),
        size_(static_cast<std::int64_t>(size_of(op.result().dtype))),
        bytes_(op.result().bytes()),
        stream_(op.instr.ints[2]),
        pieces_(ceil_div(bytes_, kPieceBytes), kPieceBytes * kCycleWork / 2),
        key_(philox_key(op.instr.ints[0], op.instr.ints[1])) {
    ensure(stream_ < 256, "a random op has at most 256 streams");
  }

  void run(std::byte* const* buffers, const Workers& workers) const override {
    const std::uint64_t step = *reinterpret_cast<const std::int64_t*>(buffers[0]);
    const std::uint64_t replica = *reinterpret_cast<const std::int64_t*>(buffers[1]);
    pieces_.run(workers, [&](std::int64_t begin, std::int64_t end, std::byte*) {
      for (std::int64_t at = begin * kPieceBytes; at < end * kPieceBytes; at += kPieceBytes) {
        const std::uint64_t place = (at / 16) | (stream_ << 40U) | (replica << 48U);
        loop_({key_, {low_word(place), high_word(place), low_word(step), high_word(step)}},
              buffers[2] + at, std::min(kPieceBytes, bytes_ - at) / size_);
      }
    });
  }

  std::int64_t work() const override { return total_work(bytes_, kCycleWork / 2); }

 private:
  // A power of two, so that the counter's first word never carries within a piece.
  static constexpr std::int64_t kPieceBytes = 4096;

  Philox::Loop loop_;
  std::int64_t size_;
  std::int64_t bytes_;
  std::uint64_t stream_;
  Pieces pieces_;
  std::array<std::uint32_t, 2> key_;
};

}  // namespace

std::array<std::uint32_t, 2> philox_key(std::int64_t seed, std::int64_t seed2) {
  const Philox hash{
      .counter = {low_word(seed), high_word(seed), low_word(seed2), high_word(seed2)}};
  const std::array<std::uint32_t, 4> words = hash.words();
  return {words[0], words[1]};
}

std::unique_ptr<Kernel> make_random(const Signature& op) {
  return std::make_unique<RandomKernel>(op);
}

}  // namespace shardloop::cpu
