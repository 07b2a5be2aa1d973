#pragma once

// What can be told of integers and bools before a run: their limits, and so how long loops last.

#include <cstdint>
#include <limits>
#include <optional>
#include <unordered_map>

#include "ir/program.h"

namespace shardloop::ir {

/// Both ends are included. A bool is 0 or 1.
struct Interval {
  std::int64_t low = std::numeric_limits<std::int64_t>::min();
  std::int64_t high = std::numeric_limits<std::int64_t>::max();

  /// All that the type can hold.
  static Interval of(DType dtype);
  bool contains(Interval other) const { return low <= other.low && other.high <= high; }
};

/// How often a loop's body runs at most.
struct Trips {
  std::int64_t count = 0;
  bool exact = false;
};

/// Finds limits that hold for every element of a value, on every replica, unless a check fails.
class Ranges {
 public:
  /// A loop is followed step by step, and is taken to have no limit beyond this many.
  static constexpr std::int64_t kMostTrips = 16384;

  explicit Ranges(const Program& program) : program_(&program) {}

  Interval of(ValueId value) { return find(value, 0); }
  /// Of a kWhile, which need not have results yet. What is asked about its body afterwards profits.
  std::optional<Trips> trips(const Instr& loop);

 private:
  Interval find(ValueId value, int depth);
  std::optional<Trips> follow(const Instr& loop);

  const Program* program_;
  std::unordered_map<ValueId, Interval> known_;
  std::unordered_map<const Instr*, std::optional<Trips>> loops_;
};

}  // namespace shardloop::ir
