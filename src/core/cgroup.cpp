#include "core/cgroup.h"

#include <fmt/core.h>

#include <fstream>
#include <string_view>

#include "core/function_ref.h"
#include "core/shapes.h"

namespace shardloop {
namespace {

std::int64_t tightest_limit(const std::string& membership_file, const std::string& cgroup_root,
                            std::string_view controller,
                            FunctionRef<std::int64_t(const std::string&)> limit_in) {
  const std::string listed = fmt::format(",{},", controller);
  std::int64_t tightest = 0;
  std::ifstream membership(membership_file);
  for (std::string line; std::getline(membership, line);) {
    const std::size_t first = line.find(':');
    const std::size_t second = line.find(':', first + 1);
    if (second == std::string::npos) continue;
    const std::string all = line.substr(first + 1, second - first - 1);
    if (!all.empty() && fmt::format(",{},", all).find(listed) == std::string::npos) continue;
    const std::string mount =
        all.empty() ? cgroup_root : fmt::format("{}/{}", cgroup_root, controller);
    for (std::string path = line.substr(second + 1);; path.resize(path.rfind('/'))) {
      const std::int64_t limit = limit_in(mount + path);
      if (limit > 0 && (tightest == 0 || limit < tightest)) tightest = limit;
      if (path.find('/') == std::string::npos) break;
    }
  }
  return tightest;
}

// Version 2 keeps "quota period" in one file, version 1 in two. No limit reads "max" or -1.
int quota_in(const std::string& folder) {
  std::int64_t quota = 0;
  std::int64_t period = 0;
  if (!(std::ifstream(folder + "/cpu.max") >> quota >> period)) {
    std::ifstream(folder + "/cpu.cfs_quota_us") >> quota;
    std::ifstream(folder + "/cpu.cfs_period_us") >> period;
  }
  return quota > 0 && period > 0 ? static_cast<int>(ceil_div(quota, period)) : 0;
}

}  // namespace

int cgroup_cpu_quota(const std::string& membership_file, const std::string& cgroup_root) {
  return static_cast<int>(
      tightest_limit(membership_file, cgroup_root, "cpu",
                     [](const std::string& folder) { return quota_in(folder); }));
}

std::int64_t cgroup_memory_limit(const std::string& membership_file,
                                 const std::string& cgroup_root) {
  return tightest_limit(membership_file, cgroup_root, "memory", [](const std::string& folder) {
    // Version 2's name, and then version 1's. No limit reads "max", or a vast number.
    std::int64_t bytes = 0;
    if (!(std::ifstream(folder + "/memory.max") >> bytes)) {
      std::ifstream(folder + "/memory.limit_in_bytes") >> bytes;
    }
    return bytes;
  });
}

}  // namespace shardloop
