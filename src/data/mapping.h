#pragma once

#include <cstdint>

#include "data/ahead.h"
#include "data/function.h"

namespace shardloop::data {

/// A map, as a batch that follows it needs to know it.
struct Mapping {
  StagePtr input;
  FunctionPtr function;
  Count parallel_calls;
  bool deterministic = true;
  bool may_end = false;

  /// How to share the work out.
  Plan plan(const Scope& scope) const;
  /// False if the function ends the dataset.
  bool apply(Caller& caller, const Item& input, std::int64_t index, Item& result,
             const Patience& patience) const;
};

}  // namespace shardloop::data
