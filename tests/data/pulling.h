#pragma once

#include <optional>
#include <vector>

#include "checks.h"

namespace shardloop {

using Int64 = std::int64_t;

/// All the numbers in the rest of the elements, with `failed` in place of each error.
inline Numbers rest_of(DatasetIterator iterator, std::optional<double> failed = {}) {
  Numbers all;
  for (;;) {
    try {
      const std::optional<std::vector<Tensor>> element = iterator.next();
      if (!element) return all;
      for (const double number : numbers(*element)) all.push_back(number);
    } catch (const Error&) {
      if (!failed) throw;
      all.push_back(*failed);
    }
  }
}

inline Numbers all_of(const Dataset& dataset, std::optional<double> failed = {}) {
  return rest_of(DatasetIterator(dataset), failed);
}

inline Numbers counted(int count) {
  Numbers all(count);
  for (int i = 0; i < count; ++i) all[i] = i;
  return all;
}

}  // namespace shardloop
