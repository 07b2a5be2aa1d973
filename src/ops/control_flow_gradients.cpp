// The gradient of an If is an If, and that of a While is a While that counts back down. Neither
// computes anything twice: the forward op exports the values that they need.

#include <algorithm>
#include <array>
#include <set>

#include "ops/control_flow.h"
#include "ops/rules.h"

namespace shardloop::ops {

using graph::Access;
using graph::Edge;
using graph::Edges;
using graph::Export;
using graph::Node;
using graph::Region;

namespace {

Value value_of(Edge edge) { return Access::value(edge); }

// Zeros for the gradient of a value or variable.
Value zero_gradient(const Value& x) {
  return zeros(x.graph(), shape_of(x), dtype_of(x).value_or(x.dtype()));
}

Value dense_or_zero(const Gradient& gradient, const Value& x) {
  return gradient ? gradient.dense() : zero_gradient(x);
}

// The positions of the captured inputs, which start at `first`, whose gradients are needed.
std::vector<int> needed_captures(const GradientContext& c, int first) {
  std::vector<int> positions;
  for (int i = first; i < c.input_count(); ++i) {
    if (c.needs(i)) positions.push_back(i);
  }
  return positions;
}

Edges inputs_at(const Node& node, const std::vector<int>& positions) {
  Edges edges;
  for (const int position : positions) edges.push_back(node.inputs[position]);
  return edges;
}

Gradients backpropagate_in(const Region& region, const Edges& ys, const Gradients& seeds,
                           const Edges& xs) {
  return backpropagate(ys, seeds, xs, [&](const Node& node) { return node.region == &region; });
}

// The shape of `count` rows of `x`.
Value rows_shape(const Operand& count, const Value& x) {
  return concat({count, slice(shape_of(x), {1}, {-1})}, 0);
}

Value loop_row(const Value& stack, const Value& index, const Operand& shape, const Shape& known) {
  return call("_LoopRow", {stack, index, shape}, {{"row_shape", known}}, {}, "row");
}

// What `edge`, in the body of `loop`, held in iteration `index`.
Edge value_in_iteration(Node& loop, Edge edge, const Value& index) {
  if (edge.node->def->name == "Const") {
    return Access::edge(add_op(index.graph(), "Const", {}, edge.node->attrs).output(0));
  }
  const int output = export_value(loop, kBody, edge).output;
  const Shape& known = edge.info().shape;
  const Value stack = value_of({&loop, output});
  if (known.is_static()) return Access::edge(loop_row(stack, index, known.dims(), known));
  const Value shapes = value_of({&loop, output + 1});
  const Shape length = without_axis(shapes.shape(), 0);
  const Value sizes = loop_row(shapes, index, slice(shape(shapes), {1}, {1}), length);
  return Access::edge(loop_row(stack, index, sizes, known));
}

// The carried values that gradients pass through: those that get one from outside, and those that
// these are computed from.
std::vector<int> active_carried(const GradientContext& c, const Region& body, Edges ys) {
  const int count = static_cast<int>(body.params.size());
  std::vector<int> active;
  for (bool grew = true; grew;) {
    grew = false;
    const std::set<Edge> used = sources(ys, [&](const Node& node) { return node.region == &body; });
    for (int i = 0; i < count; ++i) {
      if (std::ranges::count(active, i) > 0) continue;
      if (!c.incoming(i) && !used.contains({body.params[i], 0})) continue;
      active.push_back(i);
      ys.push_back(body.results[i]);
      grew = true;
    }
  }
  return active;
}

// Joins the sparse gradients of all iterations into one.
Gradient join_iterations(Node& loop, const Gradient& each, const Value& x) {
  const auto stacked = [&](const Value& value, int part = 0) {
    return value_of({&loop, export_value(loop, kBody, Access::edge(value)).output + part});
  };
  const Value padded = stacked(each.indices);
  const Value indices = reshape(padded, {-1});
  const Value rows = reshape(stacked(each.values), rows_shape(shape(indices), x));
  if (each.indices.shape().is_static()) return {rows, indices, shape_of(x)};
  // Shorter iterations were padded with row 0, which an optimiser would take as touched.
  const Value lengths = reshape(stacked(each.indices, 1), {-1, 1});
  const Value real = range(0, gather(shape(padded, DType::kInt64), 1)) < lengths;
  const Value kept = reshape(where(reshape(real, {-1})), {-1});
  return {gather(rows, kept), gather(indices, kept), shape_of(x)};
}

}  // namespace

Gradients if_gradient(const GradientContext& c) {
  Node& node = c.node();
  graph::GraphData& data = *node.graph;
  const std::vector<int> positions = needed_captures(c, 1);
  const Edges xs = inputs_at(node, positions);

  std::array<Region*, 2> regions{};
  std::array<Gradients, 2> found;
  for (const int branch : {0, 1}) {
    const Region& forward = *node.regions[branch];
    Edges ys = forward.results;
    Gradients seeds(ys.size());
    for (int i = 0; i < std::ssize(seeds); ++i) seeds[i] = c.incoming(i);
    for (const Export& exported : node.exports) {
      if (exported.region != branch) continue;
      ys.push_back(exported.edge);
      seeds.push_back(c.incoming(exported.output));
    }
    regions[branch] = &add_region(data);
    regions[branch]->forward = &forward;
    regions[branch]->import = [&node, branch](Edge edge) {
      return Edge{&node, export_value(node, branch, edge).output};
    };
    const graph::InRegion inside(data, regions[branch]);
    found[branch] = backpropagate_in(forward, ys, seeds, xs);
  }

  // A gradient stays sparse unless a branch gives a dense one.
  const auto absent = [&](std::size_t i) { return !found[0][i] && !found[1][i]; };
  const auto sparse = [&](std::size_t i) {
    return std::ranges::all_of(found,
                               [&](const Gradients& g) { return !g[i] || g[i].is_sparse(); });
  };
  for (const int branch : {0, 1}) {
    const graph::InRegion inside(data, regions[branch]);
    Results results;
    for (std::size_t i = 0; i < xs.size(); ++i) {
      const Gradient& gradient = found[branch][i];
      const Value x = value_of(xs[i]);
      if (absent(i)) continue;
      if (!sparse(i)) {
        results.values.push_back(dense_or_zero(gradient, x));
      } else if (gradient) {
        results.values.push_back(gradient.values);
        results.values.push_back(cast(gradient.indices, DType::kInt64));
      } else {
        const DType dtype = found[1 - branch][i].values.dtype();
        results.values.push_back(zeros(c.graph(), rows_shape({0}, x), dtype));
        results.values.push_back(zeros(c.graph(), {0}, DType::kInt64));
      }
    }
    finish_region(data, results);
  }

  Node& backward = add_if(c.input(0), *regions[0], *regions[1], "If");
  Gradients result(c.input_count());
  int next = 0;
  for (std::size_t i = 0; i < xs.size(); ++i) {
    if (absent(i)) continue;
    Gradient& gradient = result[positions[i]] = value_of({&backward, next++});
    if (!sparse(i)) continue;
    gradient.indices = value_of({&backward, next++});
    gradient.dense_shape = shape_of(value_of(xs[i]));
  }
  return result;
}

Gradients while_gradient(const GradientContext& c) {
  Node& node = c.node();
  graph::GraphData& data = *node.graph;
  const Graph graph = c.graph();
  const Region& forward = *node.regions[kBody];
  const int carried = static_cast<int>(forward.params.size());

  // Exports have gradients when a gradient is itself differentiated.
  Edges ys;
  std::vector<Value> stack_gradients;
  for (const Export& exported : node.exports) {
    if (!c.incoming(exported.output)) continue;
    ys.push_back(exported.edge);
    stack_gradients.push_back(c.grad(exported.output));
  }
  const std::vector<int> active = active_carried(c, forward, ys);
  const std::vector<int> captures = needed_captures(c, carried);

  // The backward loop carries its position, the active values' gradients, and then a running sum
  // for each dense gradient of a captured value.
  std::vector<Value> inputs{c.output(carried)};
  for (const int i : active) inputs.push_back(c.grad(i));
  Region& body = add_region(data);
  Gradients by_capture;
  std::vector<int> summed_at(captures.size(), -1);
  {
    const graph::InRegion inside(data, &body);
    const Value index = add_parameter(graph, DType::kInt64, {}) - 1;
    body.forward = &forward;
    body.import = [&](Edge edge) { return value_in_iteration(node, edge, index); };
    Gradients seeds;
    for (std::size_t i = 0; i < ys.size(); ++i) {
      seeds.emplace_back(
          loop_row(stack_gradients[i], index, shape_of(value_of(ys[i])), ys[i].info().shape));
    }
    Edges xs = inputs_at(node, captures);
    for (const int i : active) {
      ys.push_back(forward.results[i]);
      xs.push_back({forward.params[i], 0});
      seeds.emplace_back(add_parameter(graph, xs.back().info().dtype, xs.back().info().shape));
    }
    by_capture = backpropagate_in(forward, ys, seeds, xs);

    Results next = index;
    for (std::size_t i = captures.size(); i < xs.size(); ++i) {
      next.values.push_back(dense_or_zero(by_capture[i], value_of(xs[i])));
    }
    for (std::size_t i = 0; i < captures.size(); ++i) {
      Gradient& gradient = by_capture[i];
      if (gradient.is_sparse()) {
        gradient = {identity(gradient.values), identity(gradient.indices), {}};
        next.ops.insert(next.ops.end(), {gradient.values.op(), gradient.indices.op()});
      } else if (gradient) {
        summed_at[i] = static_cast<int>(inputs.size());
        const Value zero = [&] {
          const graph::InRegion outside(data, body.parent);
          return inputs.emplace_back(zero_gradient(c.input(captures[i])));
        }();
        next.values.push_back(add_parameter(graph, zero.dtype(), zero.shape()) + gradient.values);
      }
    }
    finish_region(data, next);
  }

  ValueInfos params;
  for (const Node* param : body.params) params.push_back(*param->outputs[0]);
  Region& condition = build_region(graph, params, [](const auto& all) { return all[0] > 0; });
  Node& backward = add_while(graph, inputs, condition, body, "While");

  Gradients result(c.input_count());
  for (int i = 0; i < std::ssize(active); ++i) result[active[i]] = value_of({&backward, 1 + i});
  for (std::size_t i = 0; i < captures.size(); ++i) {
    if (!by_capture[i]) continue;
    result[captures[i]] = summed_at[i] >= 0
                              ? value_of({&backward, summed_at[i]})
                              : join_iterations(backward, by_capture[i], c.input(captures[i]));
  }
  return result;
}

Gradients loop_row_gradient(const GradientContext& c) {
  const Value stack_shape = shape(c.input(0));
  Value row = c.grad();
  if (!c.output().shape().is_static()) {
    const Value missing = slice(stack_shape, {1}, {-1}) - shape(row);
    row = pad(row, stack({zeros_like(missing), missing}, 1));
  }
  return {Gradient(expand_dims(row, 0), expand_dims(c.input(1), 0), stack_shape)};
}

}  // namespace shardloop::ops
