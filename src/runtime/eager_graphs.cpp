#include "runtime/eager_graphs.h"

#include <map>
#include <memory>
#include <unordered_map>
#include <utility>

#include "core/errors.h"
#include "graph/build.h"
#include "graph/eager_link.h"
#include "graph/scopes.h"
#include "ops/custom_gradient.h"
#include "ops/shared_variables.h"
#include "shardloop/ops.h"

namespace shardloop::eager {

using graph::Access;
using graph::Edge;
using graph::Node;

namespace {

struct ProcessLink final : graph::EagerLink {
  explicit ProcessLink(bool immediate) : immediate(immediate) {}

  void added(Node& node) override {
    if (!immediate) return;
    known.run(node);
    learn_outputs(node);
  }

  Tensor evaluate(Edge edge) override { return datum(edge).tensor; }
  graph::Resources& resources() override { return eager::resources(); }

  // A function's values differ from call to call, so none is kept.
  Datum datum(Edge edge) { return immediate ? known.value(edge) : Interpreter(known).value(edge); }

  // Later ops then see exact shapes, and a datum that comes back is still this output.
  void learn_outputs(Node& node) {
    for (int i = 0; i < std::ssize(node.outputs); ++i) {
      const Datum output = known.value({&node, i});
      if (output.cell != nullptr) continue;
      *node.outputs[i] = graph::ValueInfo::of(output.tensor);
      edges.emplace(output.identity, Edge{&node, i});
    }
  }

  bool immediate;
  Interpreter known;
  std::unordered_map<std::int64_t, Edge> edges;  // By the identities of their data.
  std::map<const Node*, TracedGradient> gradients;
};

ProcessLink* find_link(const graph::GraphData& graph) {
  return static_cast<ProcessLink*>(graph.eager.get());
}

ProcessLink& link_of(const graph::GraphData& graph) {
  if (graph.eager == nullptr) invalid("this graph's values exist only in a session");
  return *find_link(graph);
}

Graph linked_graph(bool immediate) {
  Graph graph;
  Access::data(graph).eager = std::make_shared<ProcessLink>(immediate);
  Access::data(graph).seed = seed();
  return graph;
}

}  // namespace

Graph immediate_graph() { return linked_graph(true); }
Graph function_graph() { return linked_graph(false); }

bool runs_at_once(const graph::GraphData& graph) {
  return graph.eager != nullptr && find_link(graph)->immediate;
}

Value to_graph(const Graph& graph, const Datum& datum) {
  if (datum.cell != nullptr) return ops::in_graph(graph, datum.cell).handle();
  graph::GraphData& data = Access::data(graph);
  ProcessLink* link = find_link(data);
  if (link != nullptr && link->edges.contains(datum.identity)) {
    return Access::value(link->edges.at(datum.identity));
  }
  const graph::InRegion top(data, nullptr);
  const graph::WithoutRunning paused(data);
  static const graph::OpDef& constant = ops::find_op("Const");
  Node& node = add_node(data, constant, {}, {{"value", datum.tensor}}, "capture");
  if (link != nullptr) {
    link->known.bind(node, {datum});
    link->edges.emplace(datum.identity, Edge{&node, 0});
  }
  return Access::value({&node, 0});
}

Datum datum_of(const Value& value) {
  const Edge edge = Access::edge(value);
  return link_of(*edge.node->graph).datum(edge);
}

void replay(const Graph& graph, const graph::OpDef& def, const Attrs& attrs, const Data& inputs,
            const Data& outputs) {
  graph::GraphData& data = Access::data(graph);
  graph::Edges edges;
  for (const Datum& input : inputs) edges.push_back(Access::edge(to_graph(graph, input)));
  const graph::WithoutRunning paused(data);
  Node& node = add_node(data, def, std::move(edges), attrs,
                        def.name.substr(def.name.starts_with('_') ? 1 : 0));
  link_of(data).known.bind(node, outputs);
  link_of(data).learn_outputs(node);
}

const Interpreter& captures_of(const Graph& graph) { return link_of(Access::data(graph)).known; }

Data captured_data(const Graph& graph) {
  const graph::GraphData& data = Access::data(graph);
  ProcessLink& link = link_of(data);
  Data all;
  for (const auto& entry : link.edges) all.push_back(link.known.value(entry.second));
  for (const graph::VariableData& variable : data.variables) {
    all.emplace_back(graph::shared_cell(*variable.handle));
  }
  return all;
}

const TracedGradient& traced_gradient(Node& custom) {
  auto& gradients = link_of(*custom.graph).gradients;
  if (const auto found = gradients.find(&custom); found != gradients.end()) return found->second;
  const graph::InRegion beside(*custom.graph, custom.region);
  std::vector<Value> incoming;
  incoming.reserve(custom.outputs.size());
  for (const auto& output : custom.outputs) {
    incoming.push_back(placeholder(Access::graph(*custom.graph), output->dtype, output->shape));
  }
  TracedGradient traced{Access::edges(incoming), {}};
  for (const Gradient& gradient : ops::gradient_function(custom)(incoming)) {
    traced.outgoing.push_back(gradient ? Access::edge(gradient.dense()) : Edge());
  }
  return gradients.emplace(&custom, std::move(traced)).first->second;
}

}  // namespace shardloop::eager
