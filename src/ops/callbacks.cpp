#include "ops/callbacks.h"

#include <atomic>

#include "ops/custom_gradient.h"
#include "ops/rules.h"

namespace shardloop::ops {
namespace {

std::atomic<CallbackRunner> callback_runner{nullptr};

ValueInfos infer_callback(const OpUse& op) {
  ValueInfos outputs;
  for (const DType dtype : op.attr<std::vector<DType>>("Tout")) {
    if (!graph::kHeld.contains(dtype)) invalid("a function cannot return {}", dtype);
    outputs.push_back({dtype, Shape::unknown()});
  }
  return outputs;
}

std::vector<Tensor> run_callback(const OpUse& op, const std::vector<Tensor>& inputs) {
  const CallbackRunner runner = callback_runner.load();
  if (runner == nullptr)
    fail(ErrorCode::kFailedPrecondition, "this op can only be run from Python");
  return runner(op.attr<std::string>("token"), op.attr<std::vector<DType>>("Tout"), inputs);
}

}  // namespace

void set_callback_runner(CallbackRunner runner) { callback_runner.store(runner); }

void define_callback_ops(OpTable& table) {
  define_custom_gradient_op(table);
  // Even a stateless one is an effect, so that the user's code never runs inside the compiler.
  for (const std::string_view name : {"PyFunc", "PyFuncStateless"}) {
    table.push_back({
        .name = name,
        .inputs = {list_of("input", kTensors, false)},
        .attrs = {required("token", std::string()), required("Tout", std::vector<DType>())},
        .infer = infer_callback,
        .gradient = no_gradient,
        .host = run_callback,
        .effect = true,
    });
  }
}

}  // namespace shardloop::ops
