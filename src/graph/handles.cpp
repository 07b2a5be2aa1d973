// The public handles: Graph, Operation and Value.

#include <charconv>
#include <mutex>

#include "core/errors.h"
#include "graph/node.h"

namespace shardloop {

using graph::Access;

Graph Operation::graph() const { return Access::graph(*Access::node(*this).graph); }
const std::string& Operation::name() const { return Access::node(*this).name; }
std::string_view Operation::type() const { return Access::node(*this).def->name; }
const Attrs& Operation::attrs() const { return Access::node(*this).attrs; }
std::vector<Value> Operation::inputs() const { return Access::values(Access::node(*this).inputs); }

std::vector<Operation> Operation::control_inputs() const {
  std::vector<Operation> ops;
  for (graph::Node* node : Access::node(*this).control_inputs) {
    ops.push_back(Access::operation(*node));
  }
  return ops;
}

std::vector<Value> Operation::outputs() const {
  graph::Node& node = Access::node(*this);
  const std::shared_lock lock(node.graph->mutex);
  std::vector<Value> values(node.outputs.size());
  for (int i = 0; i < std::ssize(values); ++i) values[i] = Access::value({&node, i});
  return values;
}

Value Operation::output(std::size_t index) const {
  graph::Node& node = Access::node(*this);
  const std::shared_lock lock(node.graph->mutex);
  if (index >= node.outputs.size()) {
    fail(ErrorCode::kOutOfRange, "{} has {} outputs, so none numbered {}", node.describe(),
         node.outputs.size(), index);
  }
  return Access::value({&node, static_cast<int>(index)});
}

Graph Value::graph() const { return op_.graph(); }
std::string Value::name() const { return Access::edge(*this).name(); }

DType Value::dtype() const {
  const graph::Edge edge = Access::edge(*this);
  const std::shared_lock lock(edge.node->graph->mutex);
  return edge.info().dtype;
}

const Shape& Value::shape() const {
  const graph::Edge edge = Access::edge(*this);
  const std::shared_lock lock(edge.node->graph->mutex);
  return edge.info().shape;
}

const Value& Results::operator[](std::size_t index) const {
  if (index >= values.size()) {
    fail(ErrorCode::kOutOfRange, "there are {} results, so none numbered {}", values.size(), index);
  }
  return values[index];
}

Graph::Graph() : data_(std::make_shared<graph::GraphData>()) {}

std::vector<Operation> Graph::operations() const {
  graph::GraphData& data = Access::data(*this);
  const std::shared_lock lock(data.mutex);
  std::vector<Operation> ops;
  ops.reserve(data.nodes.size());
  for (graph::Node& node : data.nodes) ops.push_back(Access::operation(node));
  return ops;
}

Operation Graph::operation(std::string_view name) const {
  const graph::GraphData& data = Access::data(*this);
  const std::shared_lock lock(data.mutex);
  const auto found = data.nodes_by_name.find(name);
  if (found == data.nodes_by_name.end()) {
    fail(ErrorCode::kNotFound, "the graph has no op named '{}'", name);
  }
  return Access::operation(*found->second);
}

Value Graph::value(std::string_view name) const {
  const std::size_t colon = name.rfind(':');
  const std::string_view digits = colon == std::string_view::npos ? "" : name.substr(colon + 1);
  std::size_t index = 0;
  const auto parsed = std::from_chars(digits.begin(), digits.end(), index);
  if (parsed.ec != std::errc() || parsed.ptr != digits.end()) {
    fail(ErrorCode::kNotFound, "'{0}' is not a value's name, which looks like '{0}:0'", name);
  }
  const std::vector<Value> outputs = operation(name.substr(0, colon)).outputs();
  if (index >= outputs.size()) {
    fail(ErrorCode::kNotFound, "there is no value '{}': its op has {} outputs", name,
         outputs.size());
  }
  return outputs[index];
}

void Graph::add_to_collection(std::string_view key, const Value& value) const {
  if (value.graph() != *this) invalid("{} belongs to another graph", value.name());
  Access::data(*this).collections[std::string(key)].push_back(Access::edge(value));
}

std::vector<Value> Graph::collection(std::string_view key) const {
  const auto& collections = Access::data(*this).collections;
  const auto found = collections.find(key);
  return found == collections.end() ? std::vector<Value>() : Access::values(found->second);
}

void Graph::set_seed(std::int64_t seed) const { Access::data(*this).seed = seed; }

}  // namespace shardloop
