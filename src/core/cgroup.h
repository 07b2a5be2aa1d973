#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "core/function_ref.h"

namespace shardloop {

/// The least `limit_in(folder)` over the cgroups of `controller` that `membership_file` (in the
/// format of /proc/self/cgroup) names under `cgroup_root`, and their ancestors. Zero means none.
std::int64_t tightest_limit(const std::string& membership_file, const std::string& cgroup_root,
                            std::string_view controller,
                            FunctionRef<std::int64_t(const std::string&)> limit_in);

/// In bytes, or zero.
std::int64_t cgroup_memory_limit(const std::string& membership_file,
                                 const std::string& cgroup_root);

}  // namespace shardloop
