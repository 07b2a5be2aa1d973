#include "io/nearest_names.h"

#include <algorithm>
#include <iterator>

namespace shardloop::io {
namespace {

// Sorted. The ends count as slashes, as the ends of scopes do.
std::vector<std::uint16_t> letter_pairs(std::string_view name) {
  std::vector<std::uint16_t> pairs;
  std::uint16_t pair = '/';
  for (const char letter : std::string(name) + '/') {
    pair = static_cast<std::uint16_t>(pair << 8U | static_cast<std::uint8_t>(letter));
    pairs.push_back(pair);
  }
  std::ranges::sort(pairs);
  return pairs;
}

}  // namespace

void NearestNames::add(std::string name) {
  std::vector<std::uint16_t> pairs = letter_pairs(name);
  names_.emplace_back(std::move(name), std::move(pairs));
}

std::vector<std::string> NearestNames::to(std::string_view name) const {
  constexpr std::size_t kMost = 3;
  const std::vector<std::uint16_t> own = letter_pairs(name);
  std::vector<std::pair<double, std::string_view>> distances;
  std::vector<std::uint16_t> shared;
  for (const auto& [other, pairs] : names_) {
    shared.clear();
    std::ranges::set_intersection(own, pairs, std::back_inserter(shared));
    const double likeness =
        static_cast<double>(shared.size()) / static_cast<double>(own.size() + pairs.size());
    distances.emplace_back(-likeness, other);
  }
  std::vector<std::string> nearest(std::min(kMost, distances.size()));
  std::ranges::partial_sort(distances, distances.begin() + std::ssize(nearest));
  for (std::size_t i = 0; i < nearest.size(); ++i) nearest[i] = distances[i].second;
  return nearest;
}

}  // namespace shardloop::io
