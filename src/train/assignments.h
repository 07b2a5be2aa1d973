#pragma once

#include "shardloop/saver.h"

namespace shardloop::train {

/// Those of `variables` that `init_from_checkpoint` would assign, under their checkpoint's keys.
std::vector<KeyedVariable> assigned_variables(
    const std::vector<KeyedVariable>& variables,
    const std::multimap<std::string, std::string>& assignments);

}  // namespace shardloop::train
