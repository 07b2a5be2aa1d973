#include "runtime/session_host.h"

#include <utility>

#include "compiler/op_lowerer.h"
#include "runtime/host_tensors.h"
#include "shardloop/topology.h"

namespace shardloop::runtime {
namespace {

// The inputs may lie in variables, which others can change once the run lets go of them.
std::vector<Tensor> cloned(std::vector<Tensor> tensors) {
  for (Tensor& tensor : tensors) tensor = tensor.clone();
  return tensors;
}

}  // namespace

std::vector<Tensor> SessionHost::call(const ir::OpCall& call, const std::vector<Tensor>& inputs) {
  if (!call.def->host) return workspace_.engine().run(call, inputs, *this);
  if (!call.def->effect) return compiler::run_on_host(*call.def, call.attrs, inputs);
  const bool starts = call.def->name == "ConfigureDistributedTPU";
  if (starts || call.def->name == "ShutdownDistributedTPU") {
    queues_.reset();
    if (!starts) return {};
    return {Tensor::scalar(Topology::of_cores(queues_.cores()).serialize())};
  }
  const std::vector<Tensor> own = cloned(inputs);
  claim_.release();
  std::vector<Tensor> outputs = compiler::run_on_host(*call.def, call.attrs, own, this);
  claim_.acquire(patience_);
  return outputs;
}

void SessionHost::enqueue(ir::Queue queue, std::int64_t core, const Item& item) {
  // A run that empties the queue itself cannot wait for that.
  const auto drains = queue == ir::Queue::kInfeed ? graph::kDrainsInfeed : graph::kDrainsOutfeed;
  if ((queue_use_ & drains) == 0) {
    queues_.wait_for_room(queue, core, patience_, [&] { claim_.release(); });
    claim_.acquire(patience_);
  }
  queues_.enqueue(queue, core, item);
}

void SessionHost::dequeue(ir::Queue queue, std::int64_t core, FunctionRef<void(const Item&)> take) {
  Item item = queues_.dequeue(queue, core, patience_, [&] { claim_.release(); });
  claim_.acquire(patience_);
  take(item);
  queues_.recycle(queue, core, std::move(item));
}

void SessionHost::exchange(const Dims& ints, const Item& own, Item& results) {
  Hosts* hosts = Hosts::current();
  if (hosts == nullptr) fail(ErrorCode::kFailedPrecondition, "there are no other hosts here");
  // It keeps the variables, since what it waits for does not need this host's.
  runtime::exchange(*hosts, ints, own, results, [this] { poll(); });
}

}  // namespace shardloop::runtime
