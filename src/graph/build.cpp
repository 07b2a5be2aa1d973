#include "graph/build.h"

#include <algorithm>
#include <mutex>
#include <unordered_set>
#include <utility>

#include "core/errors.h"
#include "core/shapes.h"
#include "graph/eager_link.h"
#include "graph/scopes.h"
#include "graph/type_error.h"

namespace shardloop::graph {
namespace {

bool is_visible(const GraphData& graph, const Node& node) {
  for (const Region* region = graph.context.region; region != nullptr; region = region->parent) {
    if (region == node.region) return true;
  }
  return node.region == nullptr;
}

void expect_visible(const GraphData& graph, const Node& node) {
  if (node.graph != &graph) invalid("{} belongs to another graph", node.describe());
  if (is_visible(graph, node)) return;
  invalid(
      "{} is inside a branch, loop or replicated computation, and cannot be used outside it; "
      "return it from there",
      node.describe());
}

// `edge` as the current region can use it.
Edge resolve(GraphData& graph, Edge edge) {
  if (edge.node->graph == &graph && !is_visible(graph, *edge.node)) {
    for (Region* region = graph.context.region; region != nullptr; region = region->parent) {
      if (region->forward != edge.node->region) continue;
      if (!region->imported.contains(edge)) {
        const InRegion inside(graph, region);
        // A branch gives an output of its If, which may itself be inside a forward region.
        const Edge imported = resolve(graph, region->import(edge));
        region->imported.emplace(edge, imported);
      }
      return region->imported.at(edge);
    }
  }
  expect_visible(graph, *edge.node);
  return edge;
}

ValueInfos input_infos(const Node& node) {
  ValueInfos infos;
  for (int i = 0; i < std::ssize(node.inputs); ++i) {
    const Edge input = node.inputs[i];
    if (!is_state(node.role(i))) {
      infos.push_back(input.info());
    } else if (input.node->def->form == Form::kVariable) {
      infos.push_back(input.node->state_info());
    } else {
      invalid("input {} must be a variable's handle, not {}", i, input.name());
    }
  }
  return infos;
}

template <class T, class Projection = std::identity>
void sort_unique(std::vector<T>& items, Projection projection = {}) {
  std::ranges::sort(items, {}, projection);
  items.erase(std::unique(items.begin(), items.end()), items.end());
}

void refuse_reference_variables(const Node& node) {
  for (const Edge input : node.inputs) {
    if (input.node->def->name != "VariableV2") continue;
    fail(ErrorCode::kUnimplemented,
         "{} is a reference variable, which a replicated computation cannot use; create it with "
         "use_resource=True",
         input.node->describe());
  }
}

bool has_effect(const Node& node) {
  const auto is_variable = [](const Node* state) { return !state->def->random; };
  const auto acts = [](const Region* region) {
    return std::ranges::any_of(region->live, [](const Node* inner) { return has_effect(*inner); });
  };
  return node.def->effect || node.queue_use() != 0 || node.def->name == "Assert" ||
         std::ranges::any_of(node.writes(), is_variable) || std::ranges::any_of(node.regions, acts);
}

void keep_program_order(BuildContext& context, Node& node) {
  const auto is_handle = [](Edge input) { return input.info().dtype == DType::kResource; };
  if (context.last_effect == nullptr) return;
  if (has_effect(node) || std::ranges::any_of(node.inputs, is_handle)) {
    node.control_inputs.push_back(context.last_effect);
  }
}

Node& append(GraphData& graph, Node node, std::string_view name,
             FunctionRef<ValueInfos(Node&)> check) {
  if (graph.finalized) {
    fail(ErrorCode::kFailedPrecondition, "Graph is finalized and cannot be modified.");
  }
  node.graph = &graph;
  node.name = unique_name(graph, name);
  node.region = graph.context.region;
  node.source = graph.source;
  try {
    if (graph.nodes_by_name.contains(node.name)) invalid("another op has this name");
    for (Edge& input : node.inputs) input = resolve(graph, input);
    for (Node* control : graph.context.control_inputs) {
      expect_visible(graph, *control);
      node.control_inputs.push_back(control);
    }
    if (node.region != nullptr && node.region->replicas > 0) refuse_reference_variables(node);
    for (ValueInfo& output : check(node)) {
      node.outputs.push_back(std::make_unique<ValueInfo>(std::move(output)));
    }
  } catch (const Error& error) {
    blame_on(error, node.describe());
  }
  keep_program_order(graph.context, node);
  sort_unique(node.control_inputs, &Node::id);
  std::unique_lock lock(graph.mutex);
  node.id = static_cast<int>(graph.nodes.size());
  Node& stored = graph.nodes.emplace_back(std::move(node));
  graph.nodes_by_name.emplace(stored.name, &stored);
  if (graph.context.ordered && has_effect(stored)) graph.context.last_effect = &stored;
  lock.unlock();
  if (graph.eager && !graph.eager->paused && stored.region == nullptr) graph.eager->added(stored);
  return stored;
}

}  // namespace

Node& add_node(GraphData& graph, const OpDef& def, Edges inputs, Attrs attrs,
               std::string_view name) {
  return append(graph, {.def = &def, .inputs = std::move(inputs)}, name, [&](Node& node) {
    def.expect_input_count(static_cast<int>(node.inputs.size()));
    node.attrs = def.complete(std::move(attrs));
    return OpUse(def, node.attrs, input_infos(node)).infer();
  });
}

Node& add_region_node(GraphData& graph, const OpDef& def, Edges inputs,
                      std::vector<Region*> regions, const ValueInfos& outputs,
                      std::string_view name) {
  Node node{.def = &def, .inputs = std::move(inputs), .regions = std::move(regions)};
  Edges captures;
  for (const Region* region : node.regions) {
    captures.insert(captures.end(), region->captures.begin(), region->captures.end());
    node.control_inputs.insert(node.control_inputs.end(), region->outer_controls.begin(),
                               region->outer_controls.end());
  }
  sort_unique(captures);
  node.inputs.insert(node.inputs.end(), captures.begin(), captures.end());
  return append(graph, std::move(node), name, [&](Node&) { return outputs; });
}

Region& add_region(GraphData& graph) {
  Region* parent = graph.context.region;
  return graph.regions.emplace_back(
      Region{.parent = parent, .replicas = parent != nullptr ? parent->replicas : 0});
}

void finish_region(GraphData& graph, const Results& results) {
  Region& region = *graph.context.region;
  std::vector<Node*> roots = region.params;
  const auto use = [&](Edge edge) {
    if (edge.node->region != &region) region.captures.push_back(edge);
  };
  for (const Value& value : results.values) {
    const Edge result = region.results.emplace_back(resolve(graph, Access::edge(value)));
    if (result.info().dtype == DType::kResource) {
      invalid("{} is a variable's handle, which cannot be returned; read it", result.name());
    }
    use(result);
    if (result.node->region == &region) roots.push_back(result.node);
  }
  for (const Operation& op : results.ops) {
    Node& target = Access::node(op);
    expect_visible(graph, target);
    (target.region == &region ? roots : region.outer_controls).push_back(&target);
  }
  if (graph.context.last_effect != nullptr) roots.push_back(graph.context.last_effect);
  region.live = dependencies(std::move(roots));
  for (const Node* node : region.live) {
    std::ranges::for_each(node->inputs, use);
    for (Node* control : node->control_inputs) {
      if (control->region != &region) region.outer_controls.push_back(control);
    }
    for (const Node* state : node->writes()) region.writes.push_back(state);
    region.queue_use |= node->queue_use();
  }
  sort_unique(region.captures);
  sort_unique(region.writes, &Node::id);
  region.forward = nullptr;
  region.import = nullptr;
}

Export export_value(Node& node, int region, Edge edge) {
  for (const Export& known : node.exports) {
    if (known.region == region && known.edge == edge) return known;
  }
  const ValueInfo& info = edge.info();
  const std::unique_lock lock(node.graph->mutex);
  node.exports.push_back({region, edge, static_cast<int>(node.outputs.size())});
  const auto add_output = [&](DType dtype, Shape shape) {
    node.outputs.push_back(std::make_unique<ValueInfo>(ValueInfo{dtype, std::move(shape)}));
  };
  if (node.def->form == Form::kIf) {
    add_output(info.dtype, info.shape);
  } else {
    add_output(info.dtype, with_axis(info.shape, 0, kUnknown));
    add_output(DType::kInt64, {kUnknown, info.shape.has_rank() ? info.shape.rank() : kUnknown});
  }
  return node.exports.back();
}

void refine_shape(Edge edge, const Shape& shape) {
  ValueInfo& info = *edge.node->outputs[edge.index];
  if (!info.shape.is_compatible_with(shape)) {
    invalid("{} has shape {}, which is not compatible with {}", edge.name(), info.shape, shape);
  }
  const std::unique_lock lock(edge.node->graph->mutex);
  info.shape = merge_shapes(info.shape, shape);
}

std::vector<Node*> dependencies(std::vector<Node*> roots, FunctionRef<bool(Edge)> follow) {
  sort_unique(roots, &Node::id);
  std::unordered_set<const Node*> seen(roots.begin(), roots.end());
  std::vector<Node*> found = std::move(roots);
  for (std::size_t next = 0; next < found.size(); ++next) {
    const Node& node = *found[next];
    const auto visit = [&](Node* other) {
      if (other->region == node.region && seen.insert(other).second) found.push_back(other);
    };
    for (const Edge input : node.inputs) {
      if (follow(input)) visit(input.node);
    }
    std::ranges::for_each(node.control_inputs, visit);
  }
  std::ranges::sort(found, {}, &Node::id);
  return found;
}

std::vector<Node*> dependencies(std::vector<Node*> roots) {
  return dependencies(std::move(roots), [](Edge) { return true; });
}

void rebind_variable(Node& node, int input, Node& handle) {
  const ValueInfo old = node.inputs[input].node->state_info();
  const ValueInfo info = handle.state_info();
  ensure(node.region != nullptr && node.region->live.empty(), "the node's region is not finished");
  if (info.dtype != old.dtype || info.shape != old.shape) {
    invalid("variable {} must be {}{}, not {}{}", handle.describe(), old.dtype, old.shape,
            info.dtype, info.shape);
  }
  const std::unique_lock lock(node.graph->mutex);
  node.inputs[input] = {&handle, 0};
}

}  // namespace shardloop::graph
