#pragma once

#include <algorithm>
#include <cstdint>

#include "core/shapes.h"

namespace shardloop::cpu {

/// The least size, in whole `unit`s, that cuts `count` into as few parts as `most` does.
constexpr std::int64_t even_size(std::int64_t count, std::int64_t most, std::int64_t unit = 1) {
  const std::int64_t units = ceil_div(count, unit);
  return ceil_div(units, ceil_div(units, std::max<std::int64_t>(most / unit, 1))) * unit;
}

}  // namespace shardloop::cpu
