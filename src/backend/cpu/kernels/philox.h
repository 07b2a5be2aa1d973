#pragma once

// What every back end needs in order to draw the same random numbers.

#include <array>
#include <cstdint>

namespace shardloop::cpu {

inline constexpr int kPhiloxRounds = 10;
inline constexpr std::array<std::uint32_t, 2> kPhiloxMultipliers{0xD2511F53, 0xCD9E8D57};
inline constexpr std::array<std::uint32_t, 2> kPhiloxKeySteps{0x9E3779B9, 0xBB67AE85};

/// The seeds have twice the bits of a key, so they are hashed.
std::array<std::uint32_t, 2> philox_key(std::int64_t seed, std::int64_t seed2);

}  // namespace shardloop::cpu
