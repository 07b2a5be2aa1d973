#include "runtime/workspace.h"

#include <algorithm>
#include <random>
#include <shared_mutex>
#include <utility>

#include "graph/eager_link.h"
#include "runtime/cluster_link.h"
#include "runtime/device_run.h"
#include "runtime/session_host.h"

namespace shardloop::runtime {
namespace {

std::int64_t fresh_entropy() {
  std::random_device device;
  return std::uniform_int_distribution<std::int64_t>()(device);
}

}  // namespace

Workspace::Workspace(Graph graph, const SessionOptions& options)
    : graph_(std::move(graph)),
      entropy_(fresh_entropy()),
      engine_(options.threads == 0 ? ThreadPool::shared()
                                   : std::make_shared<ThreadPool>(options.threads),
              options.optimize),
      queues_(monitor_, options.cores, options.queue_bytes) {
  if (options.target.empty()) return;
  cluster_ = link_to(options.target);
  store_.keep_in(cluster_->own_cells());
}

graph::Resources& Workspace::resources() {
  graph::EagerLink* link = graph::Access::data(graph_).eager.get();
  return link != nullptr ? link->resources() : resources_;
}

compiler::Lowered Workspace::lower(compiler::Request request) {
  request.cores = queues_.cores();
  request.entropy = entropy_;
  request.remote = cluster_.get();
  request.is_initialized = [this](const graph::Node& node) { return store_.is_initialized(node); };
  const std::shared_lock lock(graph::Access::data(graph_).mutex);
  return compiler::lower(request, cpu::evaluate);
}

std::shared_ptr<const Compiled> Workspace::compile(compiler::Request request,
                                                   const pjrt::Target* target) {
  request.static_stacks = target != nullptr;
  const bool is_region = request.region != nullptr;
  compiler::Lowered lowered = lower(std::move(request));
  auto compiled = std::make_shared<Compiled>();
  for (std::size_t slot = 0; slot < lowered.state.size(); ++slot) {
    if (is_region && lowered.state[slot]->def->random) {
      compiled->cells.push_back(nullptr);
      continue;
    }
    Cell* cell = compiled->cells.emplace_back(&store_.cell(*lowered.state[slot]));
    const bool writes = lowered.program.state[slot].written;
    compiled->uses.push_back({cell, writes});
    if (writes) compiled->written.push_back(cell);
  }
  std::ranges::sort(compiled->uses, {}, &CellUse::cell);
  compiled->uninitialized = std::move(lowered.uninitialized);
  compiled->queue_use = lowered.queue_use;
  if (target != nullptr) compiled->on_device = compile_for_device(*this, lowered, *target);
  if (compiled->on_device == nullptr) {
    compiled->executable = engine_.compile(std::move(lowered.program));
  }
  return compiled;
}

bool Workspace::is_current(const Compiled& compiled) {
  return std::ranges::none_of(compiled.uninitialized, [&](const graph::Node* node) {
    return store_.is_initialized(*node);
  });
}

std::vector<Tensor> Workspace::execute(const Compiled& compiled, std::vector<std::byte*> parameters,
                                       const Patience& patience, Solo* solo) {
  if (compiled.on_device != nullptr) return run_on_device(*this, compiled, parameters, patience);
  std::vector<std::int64_t> steps(compiled.cells.size() - compiled.uses.size(),
                                  solo != nullptr ? solo->step : 0);
  std::int64_t* next_step = steps.data();
  for (Cell* cell : compiled.cells) {
    parameters.push_back(cell != nullptr ? cell->value.bytes()
                                         : reinterpret_cast<std::byte*>(next_step++));
  }
  VariableStore::Claim claim(compiled.uses);
  claim.acquire(patience);
  SessionHost host(*this, claim, patience, compiled.queue_use);
  std::vector<Tensor> values =
      solo != nullptr ? compiled.executable->run(parameters, solo->frame, nullptr, host)
                      : engine_.run(*compiled.executable, parameters, host);
  for (Cell* cell : compiled.written) cell->initialized.store(true, std::memory_order_release);
  return values;
}

void Workspace::close() {
  monitor_.close();
  resources_.clear();
}

}  // namespace shardloop::runtime
