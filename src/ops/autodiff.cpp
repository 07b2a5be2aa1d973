#include "ops/autodiff.h"

#include <algorithm>
#include <map>
#include <unordered_set>
#include <utility>

#include "core/errors.h"
#include "graph/scopes.h"
#include "ops/array_formulas.h"
#include "shardloop/ops.h"

namespace shardloop {

using graph::Access;
using graph::Edge;
using graph::Edges;
using graph::Node;

namespace ops {
namespace {

// Gradients pass through the stored-only types that are not whole, rather than vanish there.
bool has_slope(DType dtype) {
  return is_floating(dtype) || dtype == DType::kFloat16 || dtype == DType::kComplex64 ||
         dtype == DType::kComplex128;
}

// Sparse parts stay sparse, unless one is dense.
Gradient sum(const Gradients& parts) {
  if (parts.size() <= 1) return parts.empty() ? Gradient() : parts[0];
  if (std::ranges::all_of(parts, &Gradient::is_sparse)) {
    std::vector<Operand> rows;
    std::vector<Operand> indices;
    for (const Gradient& part : parts) {
      rows.emplace_back(part.values);
      indices.emplace_back(as_type(part.indices, parts[0].indices.dtype()));
    }
    return {concat(rows, 0), concat(indices, 0), parts[0].dense_shape};
  }
  std::vector<Value> dense(parts.size());
  std::ranges::transform(parts, dense.begin(), &Gradient::dense);
  return add_n(dense);
}

Gradients expansion_gradient(const GradientContext& c) {
  const auto first = std::ssize(c.node().graph->nodes);
  std::vector<Value> inputs(c.input_count());
  for (int i = 0; i < c.input_count(); ++i) inputs[i] = identity(c.input(i));
  const std::vector<Value> outputs = c.node().def->expand(inputs, c.node().attrs);
  Gradients seeds(outputs.size());
  for (int i = 0; i < std::ssize(outputs); ++i) seeds[i] = c.incoming(i);
  return backpropagate(Access::edges(outputs), seeds, Access::edges(inputs),
                       [&](const Node& node) { return node.id >= first; });
}

Gradients differentiate(const GradientContext& c) {
  const Node& node = c.node();
  if (!node.def->gradient && !node.def->expand) {
    fail(ErrorCode::kUnimplemented, "{}: {} has no gradient; use stop_gradient to leave it out",
         node.describe(), node.def->name);
  }
  const NameScope scope(c.graph(), node.name + "_grad");
  // A failure in the backward ops is best reported at the line of the forward one.
  const graph::SourceLine outer = std::exchange(node.graph->source, node.source);
  Gradients result = node.def->gradient ? node.def->gradient(c) : expansion_gradient(c);
  node.graph->source = outer;
  return result;
}

}  // namespace

GradientContext::GradientContext(Node& node, Gradients incoming, std::vector<bool> needed)
    : node_(&node), incoming_(std::move(incoming)), needed_(std::move(needed)) {}

Graph GradientContext::graph() const { return Access::graph(*node_->graph); }
Value GradientContext::input(int index) const { return Access::value(node_->inputs[index]); }
Value GradientContext::output(int index) const { return Access::value({node_, index}); }

Gradient GradientContext::incoming(int output) const {
  return output < std::ssize(incoming_) ? incoming_[output] : Gradient();
}

Value GradientContext::grad(int output) const {
  Gradient& gradient = incoming_[output];
  gradient = gradient ? gradient.dense() : zeros_like(this->output(output));
  return gradient.values;
}

Gradients GradientContext::each(const std::vector<std::function<Gradient()>>& builders) const {
  Gradients result(builders.size());
  for (int i = 0; i < std::ssize(builders); ++i) {
    if (needs(i) && builders[i]) result[i] = builders[i]();
  }
  return result;
}

bool is_differentiable(Edge edge) {
  const DType dtype = edge.info().dtype;
  return has_slope(dtype == DType::kResource ? edge.node->state_info().dtype : dtype);
}

std::set<Edge> sources(const Edges& ys, Inside inside) {
  std::set<Edge> found;
  std::unordered_set<const Node*> expanded;
  for (Edges pending = ys; !pending.empty();) {
    const Edge edge = pending.back();
    pending.pop_back();
    if (!is_differentiable(edge)) continue;
    found.insert(edge);
    if (inside(*edge.node) && expanded.insert(edge.node).second) {
      pending.insert(pending.end(), edge.node->inputs.begin(), edge.node->inputs.end());
    }
  }
  return found;
}

Gradients backpropagate(const Edges& ys, const Gradients& seeds, const Edges& xs, Inside inside) {
  const std::set<Edge> wanted(xs.begin(), xs.end());
  std::vector<Node*> path;
  std::unordered_set<const Node*> on_path;
  const auto needs = [&](Edge edge) {
    return is_differentiable(edge) && (wanted.contains(edge) || on_path.contains(edge.node));
  };
  for (const Edge edge : sources(ys, inside)) {
    if (inside(*edge.node) && std::ranges::any_of(edge.node->inputs, needs) &&
        on_path.insert(edge.node).second) {
      path.push_back(edge.node);
    }
  }

  std::map<Edge, Gradients> parts;
  const auto total = [&](Edge edge) {
    Gradients& list = parts[edge];
    if (list.size() > 1) list = {sum(list)};
    return sum(list);
  };
  for (std::size_t i = 0; i < ys.size(); ++i) {
    if (seeds[i] && needs(ys[i])) parts[ys[i]].push_back(seeds[i]);
  }
  for (; !path.empty(); path.pop_back()) {
    Node& node = *path.back();
    Gradients incoming(node.outputs.size());
    for (int i = 0; i < std::ssize(incoming); ++i) incoming[i] = total({&node, i});
    if (std::ranges::none_of(incoming, &Gradient::operator bool)) continue;
    std::vector<bool> needed(node.inputs.size());
    for (std::size_t i = 0; i < needed.size(); ++i) needed[i] = needs(node.inputs[i]);
    const Gradients outgoing = differentiate({node, std::move(incoming), needed});
    for (std::size_t i = 0; i < outgoing.size(); ++i) {
      if (outgoing[i] && needed[i]) parts[node.inputs[i]].push_back(outgoing[i]);
    }
  }
  Gradients result(xs.size());
  std::ranges::transform(xs, result.begin(), total);
  return result;
}

}  // namespace ops

Value Gradient::dense() const {
  if (!*this) invalid("there is no gradient");
  return is_sparse() ? unsorted_segment_sum(values, indices, gather(dense_shape, 0)) : values;
}

ops::Gradients ops::gradients_through(const std::vector<Value>& ys, const std::vector<Value>& xs,
                                      const std::vector<Value>& seeds, const Name& name,
                                      Inside inside) {
  if (ys.empty()) invalid("gradients needs something to differentiate");
  if (!seeds.empty() && seeds.size() != ys.size()) {
    invalid("gradients was given {} seeds for {} values", seeds.size(), ys.size());
  }
  const Graph graph = ys[0].graph();
  for (const auto* list : {&ys, &xs, &seeds}) {
    for (const Value& value : *list) {
      if (!value && list == &seeds) continue;
      if (value.graph() != graph) invalid("{} belongs to another graph", value.name());
    }
  }
  const graph::CallScope scope(graph, name, "gradients");
  Gradients incoming(ys.size());
  for (std::size_t i = 0; i < ys.size(); ++i) {
    if (!ops::has_slope(ys[i].dtype())) continue;
    const bool given = !seeds.empty() && seeds[i];
    const Value seed = given ? seeds[i] : ones_like(ys[i], "grad_ys");
    if (seed.dtype() != ys[i].dtype() || !seed.shape().is_compatible_with(ys[i].shape())) {
      invalid("the seed for {}, which is {}{}, cannot be {}{}", ys[i].name(), ys[i].dtype(),
              ys[i].shape(), seed.dtype(), seed.shape());
    }
    incoming[i] = seed;
  }
  return backpropagate(Access::edges(ys), incoming, Access::edges(xs), inside);
}

std::vector<Gradient> gradients(const std::vector<Value>& ys, const std::vector<Value>& xs,
                                const GradientOptions& options, const Name& name) {
  std::unordered_set<const Node*> stops;
  for (const Value& stop : options.stops) {
    if (!ys.empty() && stop.graph() != ys[0].graph()) {
      invalid("{} belongs to another graph", stop.name());
    }
    stops.insert(Access::edge(stop).node);
  }
  return ops::gradients_through(ys, xs, options.seeds, name,
                                [&](const Node& node) { return !stops.contains(&node); });
}

std::vector<Gradient> gradients(const Value& y, const std::vector<Variable>& variables,
                                const Name& name) {
  std::vector<Value> handles(variables.size());
  std::ranges::transform(variables, handles.begin(), &Variable::handle);
  return gradients(std::vector{y}, handles, {}, name);
}

}  // namespace shardloop
