#include "runtime/interpreter.h"

#include <algorithm>
#include <utility>

#include "core/errors.h"
#include "ops/control_flow.h"
#include "ops/custom_gradient.h"
#include "runtime/eager_graphs.h"

namespace shardloop::eager {

using graph::Access;
using graph::Edge;
using graph::Node;

namespace {

// Stands for a value that no op computed: zeros, with no extent where the shape is open.
Datum absent_value(const graph::ValueInfo& info) {
  Dims dims = info.shape.has_rank() ? info.shape.dims() : Dims{0};
  std::ranges::replace(dims, kUnknown, 0);
  return Datum(Tensor(info.dtype, dims));
}

Datum stacked_rows(const Data& rows, const graph::ValueInfo& whole) {
  if (rows.empty()) return absent_value(whole);
  const graph::OpDef& pack = ops::find_op("Pack");
  return execute(pack, pack.complete({}), rows)[0];
}

// A custom gradient that was written for a traced graph refers to that graph's values. So it is
// built there, and then run on the values that the forward pass left.
class ReplayedGradient final : public ops::GradientFunction {
 public:
  ReplayedGradient(Node& node, Interpreter forward)
      : op_(Access::operation(node)), forward_(std::move(forward)) {}

  ops::Gradients operator()(const std::vector<Value>& incoming) const override {
    const TracedGradient& traced = traced_gradient(Access::node(op_));
    Interpreter backward = forward_;
    for (std::size_t i = 0; i < incoming.size(); ++i) {
      backward.bind(*traced.incoming[i].node, {datum_of(incoming[i])});
    }
    ops::Gradients outgoing;
    for (const Edge edge : traced.outgoing) {
      outgoing.push_back(edge.node != nullptr ? to_graph(incoming[0].graph(), backward.value(edge))
                                              : Gradient());
    }
    return outgoing;
  }

 private:
  Operation op_;
  Interpreter forward_;
};

}  // namespace

void Interpreter::run(Node& node) {
  switch (node.def->form) {
    case graph::Form::kIf: return bind(node, run_if(node));
    case graph::Form::kWhile: return bind(node, run_while(node));
    case graph::Form::kReplicate:
      fail(ErrorCode::kUnimplemented,
           "{}: replicas run only in a tf.function that no GradientTape watches; open the tape "
           "inside the replicated function",
           node.describe());
    case graph::Form::kPlaceholder:
    case graph::Form::kParameter: invalid("{} has no value until its graph runs", node.describe());
    case graph::Form::kVariable:
      if (auto cell = graph::shared_cell(node)) return bind(node, {Datum(std::move(cell))});
      invalid("{} has a value only in a session", node.describe());
    default: break;
  }
  const Data inputs = values(node.inputs);
  if (node.def->name != ops::kCustomGradient || runs_at_once(*node.graph)) {
    return bind(node, execute(*node.def, node.attrs, inputs));
  }
  Attrs attrs = node.attrs;
  attrs["function"] =
      std::shared_ptr<const graph::Attachment>(std::make_shared<ReplayedGradient>(node, *this));
  bind(node, execute(*node.def, attrs, inputs));
}

Datum Interpreter::value(Edge edge) {
  for (std::vector<Node*> pending; !knows(*edge.node);) {
    if (pending.empty()) pending.push_back(edge.node);
    Node& node = *pending.back();
    for (const Edge input : node.inputs) {
      if (!knows(*input.node)) pending.push_back(input.node);
    }
    if (pending.back() != &node) continue;
    pending.pop_back();
    if (!knows(node)) run(node);
  }
  const Data& outputs = values_.at(edge.node);
  if (edge.index < std::ssize(outputs)) return outputs[edge.index];
  fail(ErrorCode::kUnimplemented, "{} has run already, so only a tape can differentiate it",
       edge.node->describe());
}

Data Interpreter::values(const graph::Edges& edges) {
  Data data;
  data.reserve(edges.size());
  for (const Edge edge : edges) data.push_back(value(edge));
  return data;
}

Data Interpreter::run_region(const graph::Region& region, const Data& parameters) {
  for (std::size_t i = 0; i < parameters.size(); ++i) bind(*region.params[i], {parameters[i]});
  for (Node* node : region.live) {
    if (node->def->form != graph::Form::kParameter) run(*node);
  }
  return values(region.results);
}

Data Interpreter::run_if(const Node& node) {
  const int taken = value(node.inputs[0]).tensor.item<bool>() ? 0 : 1;
  Data outputs = run_region(*node.regions[taken], {});
  for (const graph::Export& exported : node.exports) {
    outputs.push_back(exported.region == taken ? value(exported.edge)
                                               : absent_value(exported.edge.info()));
  }
  return outputs;
}

Data Interpreter::run_while(const Node& node) {
  const graph::Region& body = *node.regions[ops::kBody];
  Data carried = values({node.inputs.begin(), node.inputs.begin() + std::ssize(body.params)});
  // The values, then the shapes, of each export.
  std::vector<Data> stacks(2 * node.exports.size());
  std::int64_t iterations = 0;
  for (; run_region(*node.regions[ops::kCondition], carried)[0].tensor.item<bool>(); ++iterations) {
    carried = run_region(body, carried);
    for (std::size_t i = 0; i < node.exports.size(); ++i) {
      const Datum& row = stacks[2 * i].emplace_back(value(node.exports[i].edge));
      stacks[2 * i + 1].emplace_back(Tensor::of(row.tensor.shape().dims()));
    }
  }
  carried.emplace_back(Tensor::scalar(iterations));
  for (const Data& rows : stacks)
    carried.push_back(stacked_rows(rows, *node.outputs[carried.size()]));
  return carried;
}

}  // namespace shardloop::eager
