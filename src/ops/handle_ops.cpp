#include "ops/handle_ops.h"

#include <utility>

#include "ops/host_rules.h"

namespace shardloop::ops {

std::string resource_name(const OpUse& op) {
  const auto& container = op.attr<std::string>("container");
  const auto& name = op.attr<std::string>("shared_name");
  if (name.empty()) invalid("it needs a 'shared_name'");
  return container.empty() ? name : container + "/" + name;
}

graph::OpDef handle_op(std::string_view name, std::vector<graph::AttrDef> attrs,
                       const std::function<void(const OpUse&)>& check,
                       const std::function<void(const OpUse&, const std::string&)>& start) {
  attrs.insert(attrs.end(), {{"container", ""}, required("shared_name", "")});
  return {
      .name = name,
      .attrs = std::move(attrs),
      .infer = [check](const OpUse& op) -> ValueInfos {
        resource_name(op);
        check(op);
        return {{DType::kString, {}}};
      },
      .gradient = no_gradient,
      .host = [start](const OpUse& op, const Tensors&) -> Tensors {
        const std::string handle = resource_name(op);
        start(op, handle);
        return {Tensor::scalar(handle)};
      },
      .effect = true,
  };
}

void HandleUsers::operator()(std::string_view name, std::vector<InputDef> inputs,
                             const graph::InferRule& infer, graph::HostRule host,
                             std::vector<graph::AttrDef> attrs) const {
  inputs.insert(inputs.begin(), text_input(handle_));
  table_->push_back({
      .name = name,
      .inputs = std::move(inputs),
      .attrs = std::move(attrs),
      .infer =
          [infer](const OpUse& op) {
            op.expect_rank(0, 0);
            return infer(op);
          },
      .gradient = no_gradient,
      .host = std::move(host),
      .effect = true,
  });
}

}  // namespace shardloop::ops
