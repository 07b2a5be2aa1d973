#pragma once

// The tightest limits of the cgroups that `membership_file` (in the format of /proc/self/cgroup)
// names under `cgroup_root`, and of their ancestors. Zero means none.

#include <cstdint>
#include <string>

namespace shardloop {

/// Rounded up.
int cgroup_cpu_quota(const std::string& membership_file, const std::string& cgroup_root);

/// In bytes.
std::int64_t cgroup_memory_limit(const std::string& membership_file,
                                 const std::string& cgroup_root);

}  // namespace shardloop
