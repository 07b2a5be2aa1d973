// Turns a function of one element into a function of a batch, which pays the cost of a call once.

#include <algorithm>
#include <array>
#include <exception>
#include <map>
#include <set>
#include <utility>

#include "core/shapes.h"
#include "data/function.h"
#include "data/items.h"
#include "graph/build.h"
#include "shardloop/ops.h"

namespace shardloop::data {
namespace {

using graph::Edge;
using graph::Node;

constexpr auto kElementwise = std::to_array<std::string_view>({
    "Abs",       "Add",      "AddV2",    "Cast",       "Ceil",         "Equal",     "Exp",
    "Floor",     "FloorDiv", "FloorMod", "Greater",    "GreaterEqual", "Identity",  "Less",
    "LessEqual", "Log",      "Log1p",    "LogicalAnd", "LogicalNot",   "LogicalOr", "Maximum",
    "Minimum",   "Mul",      "Neg",      "NotEqual",   "RealDiv",      "Round",     "SelectV2",
    "Sign",      "Sqrt",     "Square",   "Sub",
});

// These treat each string of their first input by itself, and fail if their results' sizes differ.
constexpr auto kDecoders = std::to_array<std::string_view>({"DecodeRaw", "StringToNumber"});
constexpr auto kReshapes = std::to_array<std::string_view>({"ExpandDims", "Reshape", "Squeeze"});

struct Unbatchable : std::exception {};

class Vectorizer {
 public:
  Vectorizer(const graph::Region& region, const std::vector<Value>& params)
      : region_(region), graph_(params[0].graph()) {
    for (std::size_t i = 0; i < params.size(); ++i) {
      values_[{region.params[i], 0}] = params[i];
      batched_.insert(region.params[i]);
    }
  }

  std::vector<Value> run() {
    for (const Edge capture : region_.captures) add(*capture.node);
    for (Node* node : region_.live) {
      if (node->def->form != graph::Form::kParameter) add(*node);
    }
    std::vector<Value> results;
    for (const Edge result : region_.results) {
      if (!is_batched(result)) throw Unbatchable();
      results.push_back(values_.at(result));
    }
    return results;
  }

 private:
  bool is_batched(Edge edge) const { return batched_.contains(edge.node); }

  // Whether the op does the right thing with a new first axis on its batched inputs.
  bool takes_batches(const Node& node) const {
    const std::string_view type = node.def->name;
    const auto batched = [&](Edge edge) { return is_batched(edge); };
    if (std::ranges::count(kElementwise, type) > 0) {
      const Shape& result = node.outputs[0]->shape;
      return result.has_rank() && std::ranges::all_of(node.inputs, [&](Edge input) {
               return !is_batched(input) || input.info().shape.rank() == result.rank();
             });
    }
    if (std::any_of(node.inputs.begin() + 1, node.inputs.end(), batched)) return false;
    if (type == "OneHot") return std::get<std::int64_t>(node.attrs.at("axis")) == -1;
    if (type != "ParseExampleV2") return std::ranges::count(kDecoders, type) > 0;
    const auto& shapes = std::get<std::vector<Shape>>(node.attrs.at("dense_shapes"));
    return node.inputs[0].info().shape == Shape() && shapes.size() == node.outputs.size() &&
           std::ranges::all_of(shapes, &Shape::is_static);
  }

  void add(Node& node) {
    if (node.def->form != graph::Form::kPlain) throw Unbatchable();
    std::vector<Value> inputs;
    for (const Edge input : node.inputs) inputs.push_back(values_.at(input));
    Operation op;
    const bool batched = std::ranges::any_of(node.inputs, [&](Edge e) { return is_batched(e); });
    if (!batched || takes_batches(node)) {
      op = graph::Access::operation(graph::add_node(graph::Access::data(graph_), *node.def,
                                                    graph::Access::edges(inputs), node.attrs,
                                                    node.def->name));
    } else if (std::ranges::count(kReshapes, node.def->name) > 0 &&
               node.outputs[0]->shape.elements() > 0 && is_batched(node.inputs[0]) &&
               (inputs.size() == 1 || !is_batched(node.inputs[1]))) {
      // Rows of the wrong size change their number, which the caller checks.
      op = reshape(inputs[0], with_axis(node.outputs[0]->shape, 0, -1).dims()).op();
    } else {
      throw Unbatchable();
    }
    if (batched) batched_.insert(&node);
    for (int i = 0; i < std::ssize(node.outputs); ++i) {
      const Shape& own = node.outputs[i]->shape;
      values_[{&node, i}] = op.output(i);
      graph::refine_shape(graph::Access::edge(op.output(i)),
                          batched ? with_axis(own, 0, kUnknown) : own);
    }
  }

  const graph::Region& region_;
  Graph graph_;
  std::map<Edge, Value> values_;
  std::set<const Node*> batched_;
};

}  // namespace

FunctionPtr vectorize(const Function& function) {
  const graph::Region& region = *function.region;
  const auto is_plain = [](const Node* node) {
    return !node->def->effect && node->def->name != "Assert";
  };
  if (function.traits.stateful || function.is_random || !function.captures.empty() ||
      region.params.empty() || region.results.empty() ||
      !std::ranges::all_of(region.live, is_plain)) {
    return nullptr;
  }
  ComponentSpecs params;
  for (const Node* param : region.params) {
    if (!param->outputs[0]->shape.is_static()) return nullptr;
    params.push_back({param->outputs[0]->dtype, param->outputs[0]->shape});
  }
  StageBuilder apart;
  try {
    auto batched = std::make_shared<Function>(
        *trace(apart, "batched", batched_specs(params, kUnknown),
               [&](const std::vector<Value>& rows) { return Vectorizer(region, rows).run(); }));
    batched->home = std::make_shared<Home>(apart.graph());
    return batched;
  } catch (const Unbatchable&) {
    return nullptr;
  } catch (const InvalidArgumentError&) {
    return nullptr;
  }
}

}  // namespace shardloop::data
