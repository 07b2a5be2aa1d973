#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace shardloop::io {

/// Finds the names that were probably meant, by the pairs of letters that they share. Unlike an
/// edit distance, that is quick for long names, and forgives a scope that was added or dropped.
class NearestNames {
 public:
  void add(std::string name);
  /// At most three, the nearest first.
  std::vector<std::string> to(std::string_view name) const;

 private:
  std::vector<std::pair<std::string, std::vector<std::uint16_t>>> names_;
};

}  // namespace shardloop::io
