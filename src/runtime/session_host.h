#pragma once

#include <cstdint>

#include "backend/cpu/host.h"
#include "runtime/workspace.h"

namespace shardloop::runtime {

/// Serves one run. Whenever the run has to wait for the outside, it lets go of its variables, since
/// what it waits for may need them.
class SessionHost final : public cpu::Host, public graph::RunState {
 public:
  SessionHost(Workspace& workspace, VariableStore::Claim& claim, const Patience& patience,
              std::uint8_t queue_use)
      : workspace_(workspace),
        queues_(workspace.queues()),
        claim_(claim),
        patience_(patience),
        queue_use_(queue_use) {}

  Workspace& workspace() const { return workspace_; }
  const Patience& patience() const { return patience_; }

  void poll() override { patience_.check(); }
  graph::Resources& resources() override { return workspace_.resources(); }
  std::vector<Tensor> call(const ir::OpCall& call, const std::vector<Tensor>& inputs) override;
  void enqueue(ir::Queue queue, std::int64_t core, const Item& item) override;
  void dequeue(ir::Queue queue, std::int64_t core, FunctionRef<void(const Item&)> take) override;
  void exchange(const Dims& ints, const Item& own, Item& results) override;

 private:
  Workspace& workspace_;
  CoreQueues& queues_;
  VariableStore::Claim& claim_;
  const Patience& patience_;
  std::uint8_t queue_use_;
};

}  // namespace shardloop::runtime
