#include "exchange/batch_function.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "core/key.h"
#include "ops/control_flow.h"
#include "ops/rules.h"
#include "runtime/batcher.h"
#include "runtime/session_host.h"

namespace shardloop::exchange {
namespace {

using graph::OpUse;
using BatchAttachment = std::shared_ptr<const graph::Attachment>;
using BatchTensors = std::vector<Tensor>;

constexpr std::int64_t kMaxBatchThreads = 1024;

struct SessionBatcher final : graph::Resource {
  std::once_flag made;
  std::optional<runtime::Batcher> batcher;
  std::atomic<std::int64_t> batches{0};
};

const BatchedFunction& batched_in(const Attrs& attrs) {
  return dynamic_cast<const BatchedFunction&>(*std::get<BatchAttachment>(attrs.at("f")));
}

runtime::BatcherOptions batcher_options(const BatchFunctionOptions& options) {
  return {options.max_rows, std::chrono::microseconds(options.timeout_micros), options.allowed_rows,
          options.max_waiting_batches,
          static_cast<int>(std::clamp<std::int64_t>(options.threads, 0, kMaxBatchThreads))};
}

Shape with_any_rows(const Shape& shape) {
  if (!shape.has_rank()) return shape;
  if (shape.rank() == 0) invalid("a scalar cannot be batched");
  return with_size(shape, 0, kUnknown);
}

BatchTensors run_batch(const BatchedFunction& function, const BatchTensors& inputs,
                       runtime::SessionHost& host, std::int64_t number) {
  runtime::Workspace& workspace = host.workspace();
  Key key;
  key.add(reinterpret_cast<std::uintptr_t>(function.region));
  compiler::Request request{.fetches = function.region->results, .region = function.region};
  std::vector<std::byte*> parameters;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    key.add(inputs[i].shape());
    request.feeds.push_back({function.fed[i], inputs[i].dtype(), inputs[i].shape()});
    parameters.push_back(const_cast<std::byte*>(inputs[i].bytes()));
  }
  const auto program = workspace.region_program(key, [&] { return request; });
  // Only a program that runs by itself can be told where its random ops start.
  runtime::Solo solo{.step = number};
  const bool is_random = program->cells.size() != program->uses.size();
  return workspace.execute(*program, std::move(parameters), host.patience(),
                           is_random ? &solo : nullptr);
}

BatchTensors join_batch(const OpUse& op, const BatchTensors& in) {
  auto* host = dynamic_cast<runtime::SessionHost*>(&op.run());
  if (host == nullptr) fail(ErrorCode::kUnimplemented, "this op runs only in a session");
  const BatchedFunction& function = batched_in(op.attrs());
  const auto own = host->resources().get<SessionBatcher>(
      fmt::format("batch:{}", static_cast<const void*>(&function)));
  std::call_once(own->made, [&] { own->batcher.emplace(batcher_options(function.options)); });
  const auto captured = in.begin() + std::ssize(function.region->params);
  const auto work = [&](const BatchTensors& merged) {
    BatchTensors inputs = merged;
    inputs.insert(inputs.end(), captured, in.end());
    return run_batch(function, inputs, *host, own->batches++);
  };
  BatchTensors outputs = own->batcher->call({in.begin(), captured}, work, [&] { host->poll(); });
  // They are rows of a result that other runs share.
  for (Tensor& output : outputs) output = output.clone();
  return outputs;
}

const graph::OpDef& batch_op() {
  static const graph::OpDef def{
      .name = "BatchFunction",
      .inputs = {ops::list_of("in_tensors", graph::kHeld, false)},
      .attrs = {ops::required("f", BatchAttachment())},
      .infer =
          [](const OpUse& op) {
            const std::int64_t rows = op.shape(0).has_rank() ? op.shape(0)[0] : kUnknown;
            graph::ValueInfos infos;
            for (const graph::Edge result : batched_in(op.attrs()).region->results) {
              const Shape shape = with_any_rows(result.info().shape);
              infos.push_back(
                  {result.info().dtype, shape.has_rank() ? with_size(shape, 0, rows) : shape});
            }
            return infos;
          },
      .host = join_batch,
      .effect = true,
  };
  return def;
}

}  // namespace

graph::Node& add_batch_function(const Graph& graph, const graph::Edges& inputs,
                                const Computation& computation, const BatchFunctionOptions& options,
                                std::string_view name) {
  if (inputs.empty()) invalid("there must be at least one tensor to batch");
  runtime::check_batcher_options(batcher_options(options));
  graph::ValueInfos params;
  for (const graph::Edge input : inputs) {
    params.push_back({input.info().dtype, with_any_rows(input.info().shape)});
  }
  const auto function = std::make_shared<BatchedFunction>();
  function->options = options;
  function->region = &ops::build_region(graph, params, computation);
  for (graph::Node* param : function->region->params) function->fed.push_back({param, 0});
  graph::Edges operands = inputs;
  for (const graph::Edge capture : function->region->captures) {
    if (capture.info().dtype == DType::kResource || capture.node->def->name == "Const") continue;
    function->fed.push_back(capture);
    operands.push_back(capture);
  }
  std::vector<Operation> before;
  for (graph::Node* node : function->region->outer_controls) {
    before.push_back(graph::Access::operation(*node));
  }
  const ControlDependencies after(graph, before);
  return add_node(graph::Access::data(graph), batch_op(), operands,
                  {{"f", BatchAttachment(function)}}, name);
}

const BatchedFunction* batched_function_of(const graph::Node& node) {
  return node.def == &batch_op() ? &batched_in(node.attrs) : nullptr;
}

}  // namespace shardloop::exchange
