#include "ops/step_report.h"

#include "ops/rules.h"

namespace shardloop::ops {
namespace {

using AttachedListener = std::shared_ptr<const graph::Attachment>;

ValueInfos infer_step_report(const OpUse& op) {
  op.expect_rank(0, 0);
  if (dynamic_cast<const StepListener*>(op.attr<AttachedListener>("listener").get()) == nullptr) {
    invalid("a step is reported to a listener");
  }
  return {{DType::kBool, {}}};
}

Vals lower_first_replica(const Lowering& op) {
  if (op[0].type().replicas == 1) return {op[0]};
  return {ir::pick(ir::collect(op[0], op.replicas), 0, 0)};
}

std::vector<Tensor> run_step_report(const OpUse& op, const std::vector<Tensor>& inputs) {
  const auto& listener = static_cast<const StepListener&>(*op.attr<AttachedListener>("listener"));
  return {Tensor::scalar(listener.go_on(element_as_double(inputs[0], 0)))};
}

}  // namespace

Value report_step(const Value& loss, const std::shared_ptr<const StepListener>& listener) {
  const Value first = call("_FirstReplica", {loss}, {}, "first_replica");
  return call("_StepReport", {first}, {{"listener", AttachedListener(listener)}}, "step_report");
}

void define_step_report_ops(OpTable& table) {
  table.push_back({
      .name = "_FirstReplica",
      .inputs = {{"input", kNumbers}},
      .infer = like_first_input,
      .gradient = no_gradient,
      .lower = lower_first_replica,
  });
  table.push_back({
      .name = "_StepReport",
      .inputs = {{"loss", kNumbers}},
      .attrs = {required("listener", AttachedListener()), {"once_for_all_replicas", true}},
      .infer = infer_step_report,
      .gradient = no_gradient,
      .host = run_step_report,
      .effect = true,
  });
}

}  // namespace shardloop::ops
