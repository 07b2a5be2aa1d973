#include "train/estimator/initial_values.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <vector>

#include "graph/build.h"
#include "ops/restore_ops.h"
#include "ops/variables.h"

namespace shardloop::train {
namespace {

constexpr std::size_t kMostNamesListed = 8;

using OriginByName = std::map<std::string, std::string>;

std::string origin_of_variable(const Variable& variable) {
  if (const Operation source = ops::initial_value(variable).op();
      source.type() == ops::kRestoreOp) {
    return "restored from " + std::get<std::string>(source.attrs().at("prefix"));
  }
  const std::vector<graph::Node*> nodes =
      graph::dependencies({&graph::Access::node(variable.initializer())});
  const auto is_random = [](const graph::Node* node) { return node->def->random; };
  return std::ranges::any_of(nodes, is_random) ? "random" : "constant";
}

// The outermost scope of `name` whose variables, if there are several, all have its origin.
std::string widest_alike_scope(const OriginByName& origins, const std::string& name) {
  for (auto end = name.find('/'); end != std::string::npos; end = name.find('/', end + 1)) {
    const std::string scope = name.substr(0, end + 1);
    const auto first = origins.lower_bound(scope);
    const auto last = std::find_if(
        first, origins.end(), [&](const auto& entry) { return !entry.first.starts_with(scope); });
    const auto is_alike = [&](const auto& entry) { return entry.second == origins.at(name); };
    if (std::distance(first, last) > 1 && std::all_of(first, last, is_alike)) return scope + "*";
  }
  return name;
}

}  // namespace

std::string describe_initial_values(const Graph& graph) {
  OriginByName origins;
  for (const Variable& variable : variables(graph, kTrainableVariables)) {
    origins[variable.name()] = origin_of_variable(variable);
  }
  struct Group {
    int count = 0;
    std::vector<std::string> names;
  };
  // This order puts the restored first, and the constant last.
  std::map<std::string, Group, std::greater<>> groups;
  std::string scope = "/";
  for (const auto& [name, origin] : origins) {
    Group& group = groups[origin];
    ++group.count;
    if (name.starts_with(scope)) continue;
    const std::string& listed = group.names.emplace_back(widest_alike_scope(origins, name));
    if (listed != name) scope = listed.substr(0, listed.size() - 1);
  }
  std::vector<std::string> parts;
  for (auto& [origin, group] : groups) {
    if (group.names.size() > kMostNamesListed) {
      group.names.resize(kMostNamesListed);
      group.names.emplace_back("...");
    }
    parts.push_back(fmt::format("{} {} ({})", group.count, origin, fmt::join(group.names, ", ")));
  }
  if (parts.empty()) parts.emplace_back("none");
  return fmt::format("Trainable variables: {}", fmt::join(parts, "; "));
}

}  // namespace shardloop::train
