#include "runtime/device_run.h"

#include <algorithm>

#include "backend/pjrt/executable.h"
#include "core/recorder.h"
#include "runtime/session_host.h"

namespace shardloop::runtime {
namespace {

class DeviceSurroundings final : public pjrt::Surroundings {
 public:
  explicit DeviceSurroundings(SessionHost& host) : host_(host) {}

  void poll() override { host_.poll(); }
  std::vector<Tensor> run_on_host(const cpu::Executable& executable,
                                  std::span<std::byte* const> parameters) override {
    return host_.workspace().engine().run(executable, parameters, host_);
  }
  std::optional<std::int64_t> peek(const Dims& cores,
                                   std::vector<cpu::Host::Item>& items) override {
    return host_.workspace().queues().peek(cores, items);
  }
  bool take_seen(const Dims& cores, std::int64_t mark) override {
    return host_.workspace().queues().take_seen(cores, mark);
  }

 private:
  SessionHost& host_;
};

}  // namespace

std::shared_ptr<const pjrt::Executable> compile_for_device(Workspace& workspace,
                                                           compiler::Lowered& lowered,
                                                           const pjrt::Target& target) {
  std::vector<const graph::Node*> variables = lowered.state;
  std::erase_if(variables, [](const graph::Node* state) { return state->def->random; });
  // Initialisers run once, so compiling them would take longer than they do, and this way a model
  // starts from the same bits on every back end.
  const auto has_value = [&](const graph::Node* state) {
    return workspace.store().is_initialized(*state);
  };
  if (!variables.empty() && lowered.program.fetch_count() == 0 &&
      std::ranges::none_of(variables, has_value)) {
    return nullptr;
  }
  return pjrt::Executable::make(
      lowered.program, target,
      {.optimize = workspace.engine().optimizes(), .has_variables = !variables.empty()});
}

std::vector<Tensor> run_on_device(Workspace& workspace, const Compiled& compiled,
                                  std::span<std::byte* const> feeds, const Patience& patience) {
  VariableStore::Claim claim(compiled.uses, false);
  claim.acquire(patience);
  const auto span = recorder::Span::of(
      [] { return ProfileRow{ProfileKind::kDevice, "device", recorder::Span::enclosing_op()}; });
  SessionHost host(workspace, claim, patience, compiled.queue_use);
  DeviceSurroundings surroundings(host);
  std::vector<Tensor> values = compiled.on_device->run(feeds, compiled.cells, surroundings);
  for (Cell* cell : compiled.written) cell->initialized.store(true, std::memory_order_release);
  return values;
}

}  // namespace shardloop::runtime
