// The native back end's random numbers, bit for bit. StableHLO's own generator does not say which
// bits it gives.

#include <array>
#include <cstdint>

#include "backend/cpu/kernels/philox.h"
#include "backend/hlo/emitter.h"
#include "core/errors.h"
#include "core/shapes.h"

namespace shardloop::hlo {
namespace {

using Words = std::array<Hlo, 4>;

Hlo shift_up(const Hlo& x, int bits) { return map("shift_left", {x, integer_like(x, bits)}); }

Hlo shift_down(const Hlo& x, int bits) {
  return map("shift_right_logical", {x, integer_like(x, bits)});
}

Hlo low_half(const Hlo& x) { return convert(x, DType::kUInt32); }
Hlo high_half(const Hlo& x) { return low_half(shift_down(x, 32)); }

// A device has one instruction for the whole product of two words.
Hlo whole_product(const Hlo& x, std::uint32_t factor) {
  const Hlo wide = convert(x, DType::kUInt64);
  return wide * integer_like(wide, factor);
}

Words philox_rounds(Words x, std::array<std::uint32_t, 2> key) {
  for (int round = 0; round < cpu::kPhiloxRounds; ++round) {
    const Hlo a = whole_product(x[0], cpu::kPhiloxMultipliers[0]);
    const Hlo b = whole_product(x[2], cpu::kPhiloxMultipliers[1]);
    x = {high_half(b) ^ x[1] ^ integer_like(x[1], key[0]), low_half(b),
         high_half(a) ^ x[3] ^ integer_like(x[3], key[1]), low_half(a)};
    key = {key[0] + cpu::kPhiloxKeySteps[0], key[1] + cpu::kPhiloxKeySteps[1]};
  }
  return x;
}

}  // namespace

Hlo lower_random(const Site& op) {
  const TensorType result = op.result();
  const int axis = op.first_axis();
  const bool single = result.dtype == DType::kFloat32;
  const std::int64_t count = product(result.dims, axis, result.rank());
  const std::int64_t each = single ? 4 : 2;
  const TensorType counters{DType::kUInt32, joined(op.lead, {ceil_div(count, each)})};
  if (counters.dims.back() > std::int64_t{1} << 32U) {
    fail(ErrorCode::kUnimplemented, "{}: a device cannot draw {} random numbers at once",
         op.emitter.program.origins[op.instr.origin], count);
  }
  const auto spread = [&](const Hlo& word) {
    return broadcast(word, counters.dims, axes_between(0, axis));
  };
  const Hlo step = op[0];
  const Hlo replica = low_half(op.compact(1));
  const Hlo place = shift_up(replica, 16) | integer_like(replica, op.instr.ints[2] << 8U);
  const Words words = philox_rounds({iota(op.writer(), counters, axis), spread(place),
                                     spread(low_half(step)), spread(high_half(step))},
                                    cpu::philox_key(op.instr.ints[0], op.instr.ints[1]));
  Hlos numbers;
  for (int i = 0; i < each; ++i) {
    const auto wide = [&](int word) { return convert(words[2 * i + word], DType::kUInt64); };
    numbers.push_back(single ? shift_down(words[i], 8)
                             : shift_down(shift_up(wide(1), 32) | wide(0), 11));
  }
  const Hlo all = reshape(stack(numbers, axis + 1), joined(op.lead, {counters.dims.back() * each}));
  const Hlo whole = convert(reshape(slice(all, axis, 0, count), result.dims), result.dtype);
  return whole * full_like(whole, single ? 0x1p-24 : 0x1p-53);
}

}  // namespace shardloop::hlo
