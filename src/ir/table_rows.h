#pragma once

// The rows of a float32 table that bags of ids name, as kLookUpRows and kUpdateRows.
//
// Bags are three values: `offsets`, int64 [bags + 1]; `ids`, int64 [n]; and `scales`, float32 [n].
// The last two may be dynamic. Bag i has the entries from offsets[i] up to offsets[i + 1], counted
// from offsets[0]. Both primitives check them before they do anything else.
//
// kLookUpRows takes the table and bags, and gives [bags, width]: each bag's sum of scaled rows.
//
// kUpdateRows runs once for all replicas. It takes the table, its slots and the learning rate, and
// then for each replica, for each feature, bags and the gradient of their sums. Its results are the
// table and the slots, which are tied to those operands. ints: a RowUpdate, and the replicas.

#include <array>
#include <cstdint>

#include "shardloop/shape.h"

namespace shardloop::ir {

inline constexpr int kBagValues = 3;
inline constexpr int kMostRowSlots = 2;
/// A row's number is sorted as 32 bits.
inline constexpr std::int64_t kMostTableRows = std::int64_t{1} << 32;

/// With their `settings`, and what `RowUpdate::kVariant` means to them. See shardloop/embedding.h.
enum class RowRule : std::uint8_t {
  kSgd,
  kAdagrad,
  kProximalAdagrad,  // l1, l2.
  kMomentum,         // momentum. Nesterov's.
  kRmsProp,          // decay, momentum, epsilon.
  kAdam,             // beta1, beta2, epsilon. Epsilon is inside the root.
  kFtrl,             // power, l1, l2, beta. The linear term is scaled.
};

struct RowUpdate {
  enum Flag : std::uint8_t {
    kVariant = 1,
    kAccumulates = 2,
    kEveryRow = 4,
    kDecayFollowsRate = 8,
    kOwnedInBlocks = 16,
  };

  RowRule rule = RowRule::kSgd;
  std::int64_t flags = 0;
  std::array<float, 4> settings{};
  std::array<float, 2> gradient_limits{};
  std::array<float, 2> weight_limits{};
  float weight_decay = 0;

  bool has(Flag flag) const { return (flags & flag) != 0; }
  int slots() const;

  Dims ints() const;
  /// From the first of `ints`. Throws if they are too few, or name no rule.
  static RowUpdate of(const Dims& ints);
};

}  // namespace shardloop::ir
