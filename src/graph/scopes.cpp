#include "graph/scopes.h"

#include <algorithm>
#include <cctype>
#include <utility>

#include "core/errors.h"
#include "graph/type_error.h"

namespace shardloop {
namespace graph {
namespace {

void check_name(std::string_view name, bool nested) {
  const auto allowed = [](char c, std::string_view marks) {
    return std::isalnum(static_cast<unsigned char>(c)) != 0 ||
           marks.find(c) != std::string_view::npos;
  };
  if (name.empty() || !(nested || allowed(name[0], ".")) ||
      !std::ranges::all_of(name, [&](char c) { return allowed(c, "_.\\/>-"); })) {
    invalid("'{}' is not a valid name: use letters, digits and _./>-, from a letter or digit",
            name);
  }
}

std::string lower_case(std::string text) {
  for (char& c : text) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return text;
}

bool is_library_file(std::string_view file) {
  constexpr std::string_view kThis = __FILE__;
  constexpr std::string_view kRoot = kThis.substr(0, kThis.rfind("src/graph/"));
  if (!file.starts_with(kRoot)) return false;
  file.remove_prefix(kRoot.size());
  return file.starts_with("src/") || file.starts_with("python/");
}

}  // namespace

std::string unique_name(GraphData& graph, std::string_view name) {
  if (name.ends_with('/')) {
    check_name(name, false);
    name.remove_suffix(1);
    graph.name_counts.emplace(lower_case(std::string(name)), 1);
    return std::string(name);
  }
  check_name(name, !graph.context.name_prefix.empty());
  std::string base = graph.context.name_prefix + std::string(name);
  const std::string key = lower_case(base);
  int suffix = graph.name_counts[key]++;
  if (suffix == 0) return base;
  while (!graph.name_counts.emplace(fmt::format("{}_{}", key, suffix), 1).second) ++suffix;
  return fmt::format("{}_{}", base, suffix);
}

void note_source(GraphData& graph, const std::source_location& where) {
  if (where.line() == 0 || is_library_file(where.file_name())) return;
  graph.source = {where.file_name(), where.line()};
}

CallScope::CallScope(const Graph& graph, const Name& name, std::string_view default_name)
    : NameScope(graph, name.text.empty() ? default_name : name.text) {
  note_source(Access::data(graph), name.where);
  source_ = Access::data(graph).source;
}

std::string CallScope::describe() const {
  return Node{.name = prefix().substr(0, prefix().size() - 1), .source = source_}.describe();
}

void CallScope::blame(const Error& error) const { blame_on(error, describe()); }

InRegion::InRegion(GraphData& graph, Region* region) : graph_(&graph), outer_(graph.context) {
  graph.context.region = region;
  graph.context.control_inputs.clear();
  graph.context.ordered = outer_.ordered && region != nullptr;
  graph.context.last_effect = nullptr;
}

InRegion::~InRegion() { graph_->context = std::move(outer_); }

WithoutControlDependencies::WithoutControlDependencies(GraphData& graph)
    : graph_(&graph), outer_(std::exchange(graph.context.control_inputs, {})) {}

WithoutControlDependencies::~WithoutControlDependencies() {
  graph_->context.control_inputs = std::move(outer_);
}

InProgramOrder::InProgramOrder(GraphData& graph)
    : graph_(&graph), nested_(std::exchange(graph.context.ordered, true)) {}

InProgramOrder::~InProgramOrder() {
  if (nested_) return;
  graph_->context.ordered = false;
  graph_->context.last_effect = nullptr;
}

}  // namespace graph

using graph::Access;

NameScope::NameScope(Graph graph, std::string_view name) : graph_(std::move(graph)) {
  graph::GraphData& data = Access::data(graph_);
  if (!name.empty()) prefix_ = graph::unique_name(data, name) + "/";
  outer_ = std::exchange(data.context.name_prefix, prefix_);
}

NameScope::~NameScope() { Access::data(graph_).context.name_prefix = std::move(outer_); }

ControlDependencies::ControlDependencies(Graph graph, const std::vector<Operation>& ops)
    : graph_(std::move(graph)), outer_count_(Access::data(graph_).context.control_inputs.size()) {
  for (const Operation& op : ops) {
    if (op.graph() != graph_) invalid("{} belongs to another graph", op.name());
  }
  for (const Operation& op : ops) {
    Access::data(graph_).context.control_inputs.push_back(&Access::node(op));
  }
}

ControlDependencies::~ControlDependencies() {
  // Python can leave its scopes out of order.
  std::vector<graph::Node*>& inputs = Access::data(graph_).context.control_inputs;
  inputs.resize(std::min(inputs.size(), outer_count_));
}

}  // namespace shardloop
