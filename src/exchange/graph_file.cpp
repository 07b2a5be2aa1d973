#include "exchange/graph_file.h"

#include <algorithm>
#include <utility>

#include "core/errors.h"
#include "exchange/op_spellings.h"

namespace shardloop::exchange {

using proto::NodeDef;

NodeIndex::NodeIndex(const NodeDefs& nodes) {
  for (const NodeDef& node : nodes) {
    if (!by_name_.emplace(node.name(), &node).second) {
      invalid("two nodes are called '{}'", node.name());
    }
  }
  NodeDefSet seen;
  std::vector<std::pair<const NodeDef*, int>> path;
  const auto enter = [&](const NodeDef* node) {
    if (node != nullptr && seen.insert(node).second) path.emplace_back(node, 0);
  };
  for (const NodeDef& root : nodes) {
    for (enter(&root); !path.empty();) {
      const NodeDef* node = path.back().first;
      if (const int next = path.back().second++; next < node->input_size()) {
        enter(find(node->input(next)));
      } else {
        order_.push_back(node);
        path.pop_back();
      }
    }
  }
}

const NodeDef* NodeIndex::find(std::string_view input) const {
  const auto found = by_name_.find(node_name_of(input));
  return found == by_name_.end() ? nullptr : found->second;
}

NodeDefSet NodeIndex::closure(const std::vector<std::string>& roots) const {
  NodeDefSet found;
  std::vector<std::string_view> waiting(roots.begin(), roots.end());
  while (!waiting.empty()) {
    const NodeDef* node = find(waiting.back());
    waiting.pop_back();
    if (node == nullptr || !found.insert(node).second) continue;
    waiting.insert(waiting.end(), node->input().begin(), node->input().end());
  }
  return found;
}

NodeDefSet NodeIndex::downstream(FunctionRef<bool(const NodeDef&)> chosen) const {
  NodeDefSet found;
  const auto follows = [&](const std::string& input) { return found.contains(find(input)); };
  for (const NodeDef* node : order_) {
    if (chosen(*node) || std::ranges::any_of(node->input(), follows)) found.insert(node);
  }
  return found;
}

ParsedFunction::ParsedFunction(const proto::FunctionDef& function)
    : def(function), index(function.node_def()), live(index.in_order()) {
  std::vector<std::string> roots;
  for (const auto& result : def.ret()) roots.push_back(result.second);
  for (const auto& effect : def.control_ret()) roots.push_back(effect.second);
  const NodeDefSet needed = index.closure(roots);
  std::erase_if(live, [&](const NodeDef* node) { return !needed.contains(node); });
}

const std::string& ParsedFunction::source_of_result(int number) const {
  const std::string& name = def.signature().output_arg(number).name();
  const auto found = def.ret().find(name);
  if (found == def.ret().end()) invalid("nothing gives '{}' of {}", name, def.signature().name());
  return found->second;
}

bool ParsedFunction::passes_on(int number) const {
  const auto& argument = def.signature().input_arg(number);
  std::string_view source = source_of_result(number);
  for (std::size_t steps = 0; steps < live.size(); ++steps) {
    const NodeDef* node = index.find(source);
    if (node == nullptr || node->op() != "Identity" || node->input_size() == 0) break;
    source = node->input(0);
  }
  return source == argument.name() || argument.type() == proto::DT_RESOURCE;
}

GraphFile::GraphFile(const proto::GraphDef& def)
    : version_(def.versions().producer()), top_(def.node()) {
  if (def.versions().min_consumer() > kGraphVersion) {
    fail(ErrorCode::kUnimplemented, "the graph needs a reader of version {}, and this one is {}",
         def.versions().min_consumer(), kGraphVersion);
  }
  for (const proto::FunctionDef& function : def.library().function()) {
    functions_.try_emplace(function.signature().name(), function);
  }
}

const ParsedFunction& GraphFile::function(const std::string& name) const {
  const auto found = functions_.find(name);
  if (found == functions_.end()) invalid("the graph has no function '{}'", name);
  return found->second;
}

const TypeNames& GraphFile::lacking_in_function(const std::string& name, int depth) {
  if (const auto known = lacking_.find(name); known != lacking_.end()) return known->second;
  expect_call_depth(depth);
  TypeNames lacking;
  for (const NodeDef* node : function(name).live) lacking.merge(lacking_in(*node, depth + 1));
  return lacking_[name] = std::move(lacking);
}

TypeNames GraphFile::lacking_in(const NodeDef& node, int depth) {
  if (has_function(node.op())) return lacking_in_function(node.op(), depth);
  TypeNames lacking;
  if (own_op_of(node) != nullptr) return lacking;
  const OpSpelling spelling = spelling_of(node.op());
  if (spelling.def == nullptr && spelling.kind == OpKind::kPlain) lacking.insert(node.op());
  for (const auto& attr : node.attr()) {
    const std::string& called = attr.second.func().name();
    if (attr.first.starts_with('_') || !has_function(called)) continue;
    lacking.merge(TypeNames(lacking_in_function(called, depth)));
  }
  return lacking;
}

NodeDefSet GraphFile::needed_nodes(const GraphReadOptions& options, const NodeDefSet& saving) {
  std::vector<std::string> roots = options.needed;
  for (const std::string& name : roots) {
    if (top_.find(name) == nullptr) invalid("'{}' is not found in the graph", name);
  }
  if (options.others > OtherNodes::kNeededButForGradients) return top_.closure(roots);
  const NodeDefSet spared = top_.downstream([&](const NodeDef& node) {
    return options.others == OtherNodes::kNeededButForGradients &&
           ("/" + node.name()).find("/gradients") != std::string::npos && !lacking_in(node).empty();
  });
  for (const NodeDef* node : top_.in_order()) {
    if (!saving.contains(node) && !spared.contains(node)) roots.push_back(node->name());
  }
  return top_.closure(roots);
}

std::vector<PlannedNode> GraphFile::plan(const GraphReadOptions& options) {
  const NodeDefSet saving = top_.downstream(
      [&](const NodeDef& node) { return std::ranges::any_of(lacking_in(node), is_saving_op); });
  const NodeDefSet needed = needed_nodes(options, saving);
  std::vector<PlannedNode> planned;
  TypeNames lacking;
  for (const NodeDef* node : top_.in_order()) {
    if (needed.contains(node)) {
      planned.push_back({node, true});
      lacking.merge(lacking_in(*node));
    } else if (options.others != OtherNodes::kLeftOut && !saving.contains(node)) {
      planned.push_back({node, false});
    }
  }
  if (!lacking.empty()) {
    fail(ErrorCode::kUnimplemented, "the graph needs ops that Shardloop lacks or will not load: {}",
         listed(lacking));
  }
  return planned;
}

void expect_call_depth(int depth) {
  if (depth <= kMaxCallDepth) return;
  invalid("functions call themselves, or nest more than {} deep", kMaxCallDepth);
}

}  // namespace shardloop::exchange
