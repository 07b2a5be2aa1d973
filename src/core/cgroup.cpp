#include "core/cgroup.h"

#include <fmt/core.h>

#include <fstream>

namespace shardloop {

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
