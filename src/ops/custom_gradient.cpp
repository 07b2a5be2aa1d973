#include "ops/custom_gradient.h"

#include <utility>

#include "ops/rules.h"

namespace shardloop::ops {
namespace {

using AttachedFunction = std::shared_ptr<const graph::Attachment>;

Gradients call_gradient_function(const GradientContext& c) {
  std::vector<Value> incoming(c.attr<std::int64_t>("results"));
  for (int i = 0; i < std::ssize(incoming); ++i) incoming[i] = c.grad(i);
  Gradients outgoing = gradient_function(c.node())(incoming);
  outgoing.insert(outgoing.begin(), incoming.size(), Gradient());
  if (std::ssize(outgoing) != c.input_count()) {
    invalid("a custom gradient must give {} values, not {}", c.input_count() - incoming.size(),
            outgoing.size() - incoming.size());
  }
  return outgoing;
}

}  // namespace

std::vector<Value> with_custom_gradient(const std::vector<Value>& results,
                                        const std::vector<Value>& sources,
                                        std::shared_ptr<const GradientFunction> function) {
  if (results.empty()) return {};
  Operands inputs(results.begin(), results.end());
  inputs.insert(inputs.end(), sources.begin(), sources.end());
  Attrs attrs{{"results", std::ssize(results)},
              {"function", AttachedFunction(std::move(function))}};
  return call_in(results[0].graph(), kCustomGradient, inputs, std::move(attrs), "CustomGradient")
      .outputs();
}

const GradientFunction& gradient_function(const graph::Node& node) {
  const auto* function = dynamic_cast<const GradientFunction*>(
      std::get<AttachedFunction>(node.attrs.at("function")).get());
  if (function == nullptr) invalid("{} has no gradient function", node.describe());
  return *function;
}

void define_custom_gradient_op(OpTable& table) {
  table.push_back({
      .name = kCustomGradient,
      .inputs = {list_of("input", graph::kHeld, false)},
      .attrs = {required("results", std::int64_t{0}), required("function", AttachedFunction())},
      .infer = [](const OpUse& op) -> ValueInfos {
        const auto results = op.attr<std::int64_t>("results");
        if (results < 0 || results > op.input_count()) {
          invalid("{} inputs cannot give {} results", op.input_count(), results);
        }
        return {op.infos().begin(), op.infos().begin() + results};
      },
      .gradient = call_gradient_function,
      .lower = [](const Lowering& op) -> Vals {
        return {op.values.begin(), op.values.begin() + std::ssize(op.outputs)};
      },
      .takes_dynamic = true,
  });
}

}  // namespace shardloop::ops
