#pragma once

// The loops of ir/table_rows.h. Nearly every row is a cache miss, so they fetch rows ahead.

#include <array>
#include <cstdint>
#include <span>

#include "ir/table_rows.h"

namespace shardloop::cpu {

/// Bags that have been checked.
struct RowBags {
  std::span<const std::int64_t> offsets;
  std::span<const std::int64_t> ids;
  std::span<const float> scales;

  std::int64_t count() const { return std::ssize(offsets) - 1; }
  std::int64_t start(std::int64_t bag) const { return offsets[bag] - offsets[0]; }
};

/// One id of one bag.
struct RowUse {
  std::uint32_t row;
  std::uint32_t bag;
  /// Counts features, replica by replica.
  std::uint32_t source;
  float scale;
};

struct RowTarget {
  ir::RowUpdate update;
  float rate = 0;
  /// The table, and its slots.
  std::array<float*, 1 + ir::kMostRowSlots> variables{};
  std::int64_t rows = 0;
  std::int64_t width = 0;
  /// By source.
  std::span<const float* const> gradients;
  std::uint32_t replicas = 1;
};

struct RowLoops {
  /// Writes the sums of bags `begin` up to `end`.
  void (*look_up)(const float* table, std::int64_t width, const RowBags& bags, std::int64_t begin,
                  std::int64_t end, float* sums);
  /// `uses` are in order of row, and then of source. `scratch` has room for a row.
  void (*update)(const RowTarget& target, std::span<const RowUse> uses, float* scratch);
  /// Updates a row whose gradient is zero.
  void (*update_unused)(const RowTarget& target, std::int64_t row, float* scratch);
};

RowLoops row_loops();

}  // namespace shardloop::cpu
