#include "graph/node.h"

#include <algorithm>
#include <string_view>

#include "core/errors.h"

namespace shardloop::graph {

const ValueInfo& Edge::info() const { return *node->outputs[index]; }

std::string Edge::name() const { return fmt::format("{}:{}", node->name, index); }

std::strong_ordering Edge::operator<=>(const Edge& other) const {
  return std::pair(node->id, index) <=> std::pair(other.node->id, other.index);
}

std::string Node::describe() const {
  if (source.line == 0) return name;
  const std::string_view path = source.file;
  return fmt::format("{} ({}:{})", name, path.substr(path.rfind('/') + 1), source.line);
}

Role Node::role(int input) const { return def->input(input, static_cast<int>(inputs.size())).role; }

ValueInfo Node::state_info() const {
  if (def->random) return {DType::kInt64, {}};
  return {std::get<DType>(attrs.at("dtype")), std::get<Shape>(attrs.at("shape"))};
}

std::vector<const Node*> Node::writes() const {
  std::vector<const Node*> written;
  if (def->random) written.push_back(this);
  for (int i = 0; i < std::ssize(inputs); ++i) {
    if (is_write(role(i))) written.push_back(inputs[i].node);
  }
  if (regions.empty()) return written;
  for (const Region* inner : regions) {
    written.insert(written.end(), inner->writes.begin(), inner->writes.end());
  }
  std::ranges::sort(written, {}, &Node::id);
  written.erase(std::ranges::unique(written).begin(), written.end());
  return written;
}

std::uint8_t Node::queue_use() const {
  std::uint8_t use = def->queue_use;
  for (const Region* inner : regions) use |= inner->queue_use;
  return use;
}

GraphData& Access::data(const Graph& graph) {
  if (graph.data_ == nullptr) invalid("this Graph was moved from");
  return *graph.data_;
}

Node& Access::node(const Operation& op) {
  if (!op) invalid("an empty Operation or Value was used");
  return *op.node_;
}

Edge Access::edge(const Value& value) { return {&node(value.op_), value.index_}; }

VariableData& Access::data(const Variable& variable) {
  if (!variable) invalid("an empty Variable was used");
  return *variable.data_;
}

Graph Access::graph(GraphData& data) { return Graph(data.shared_from_this()); }

Operation Access::operation(Node& node) {
  Operation op;
  op.node_ = {node.graph->shared_from_this(), &node};
  return op;
}

Value Access::value(Edge edge) {
  Value value;
  value.op_ = operation(*edge.node);
  value.index_ = edge.index;
  return value;
}

Variable Access::variable(VariableData& data) {
  Variable variable;
  variable.data_ = {data.handle->graph->shared_from_this(), &data};
  return variable;
}

Edges Access::edges(const std::vector<Value>& values) {
  Edges result(values.size());
  std::ranges::transform(values, result.begin(), edge);
  return result;
}

std::vector<Value> Access::values(const Edges& edges) {
  std::vector<Value> result(edges.size());
  std::ranges::transform(edges, result.begin(), value);
  return result;
}

}  // namespace shardloop::graph
