#pragma once

#include <cstdint>

#include "backend/cpu/host.h"
#include "graph/resources.h"
#include "runtime/core_queues.h"
#include "runtime/engine.h"
#include "runtime/variable_store.h"

namespace shardloop::runtime {

/// Serves one run. Whenever the run has to wait for the outside, it lets go of its variables, since
/// what it waits for may need them.
class SessionHost final : public cpu::Host, public graph::RunState {
 public:
  SessionHost(Engine& engine, CoreQueues& queues, graph::Resources& resources,
              VariableStore::Claim& claim, const Patience& patience, std::uint8_t queue_use)
      : engine_(engine),
        queues_(queues),
        resources_(resources),
        claim_(claim),
        patience_(patience),
        queue_use_(queue_use) {}

  void poll() override { patience_.check(); }
  graph::Resources& resources() override { return resources_; }
  std::vector<Tensor> call(const ir::OpCall& call, const std::vector<Tensor>& inputs) override;
  void enqueue(ir::Queue queue, std::int64_t core, const Item& item) override;
  void dequeue(ir::Queue queue, std::int64_t core, FunctionRef<void(const Item&)> take) override;

 private:
  Engine& engine_;
  CoreQueues& queues_;
  graph::Resources& resources_;
  VariableStore::Claim& claim_;
  const Patience& patience_;
  std::uint8_t queue_use_;
};

}  // namespace shardloop::runtime
