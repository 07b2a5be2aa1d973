#pragma once

#include <cstdint>
#include <stop_token>
#include <string_view>

#include "shardloop/session.h"

namespace shardloop::train {

/// `given`, or else the graph's global step, which `hook` needs. It must be an integer scalar.
Variable step_counter(const Graph& graph, std::string_view hook, const Variable& given = {});

/// A fetch in a run would give the step from before it, and a run may take many steps.
std::int64_t current_step(Session& session, const Variable& counter,
                          const std::stop_token& stop = {});

}  // namespace shardloop::train
