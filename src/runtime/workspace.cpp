#include "runtime/workspace.h"

#include <algorithm>
#include <shared_mutex>
#include <utility>

#include "core/hosts.h"
#include "core/recorder.h"
#include "graph/eager_link.h"
#include "runtime/cluster_link.h"
#include "runtime/device_run.h"
#include "runtime/joint_run.h"
#include "runtime/session_host.h"

namespace shardloop::runtime {

Workspace::Workspace(Graph graph, const SessionOptions& options)
    : graph_(std::move(graph)),
      entropy_(static_cast<std::int64_t>(common_entropy())),
      own_entropy_(static_cast<std::int64_t>(own_entropy())),
      engine_(options.threads == 0 ? ThreadPool::shared()
                                   : std::make_shared<ThreadPool>(options.threads),
              options.optimize),
      queues_(monitor_, options.cores, options.queue_bytes) {
  if (options.target.empty()) return;
  if (host_count() > 1) {
    fail(ErrorCode::kUnimplemented,
         "a host of a synchronous system cannot also use parameter servers; with SHARDLOOP_MPI=0, "
         "each process runs by itself");
  }
  cluster_ = link_to(options.target);
  store_.keep_in(cluster_->own_cells());
}

graph::Resources& Workspace::resources() {
  graph::EagerLink* link = graph::Access::data(graph_).eager.get();
  return link != nullptr ? link->resources() : resources_;
}

compiler::Lowered Workspace::lower(compiler::Request request,
                                   std::shared_ptr<const JointRun>* joint) {
  request.cores = queues_.cores();
  // A region that runs by itself belongs to a dataset, and so to one host's input.
  request.entropy = request.region != nullptr ? own_entropy_ : entropy_.load();
  request.hosts = request.region != nullptr ? 1 : host_count();
  // A traced function may be given this host's own input.
  request.feeds_agree = graph::Access::data(graph_).eager == nullptr;
  request.remote = cluster_.get();
  request.is_initialized = [this](const graph::Node& node) { return store_.is_initialized(node); };
  const std::shared_lock lock(graph::Access::data(graph_).mutex);
  compiler::Lowered lowered = compiler::lower(request, cpu::evaluate);
  const std::shared_ptr<const JointRun> planned = JointRun::plan(lowered, request, store_);
  if (joint != nullptr) *joint = planned;
  return lowered;
}

std::shared_ptr<const Compiled> Workspace::compile(compiler::Request request,
                                                   const pjrt::Target* target) {
  const auto span = recorder::Span::of_compilation();
  request.static_stacks = target != nullptr;
  const bool is_region = request.region != nullptr;
  // A dataset's function may have a program for each of many shapes, too many to keep results.
  const auto varies = [](const auto& feed) { return !feed.edge.info().shape.is_static(); };
  const bool recycles = !is_region || std::ranges::none_of(request.feeds, varies);
  auto compiled = std::make_shared<Compiled>();
  compiler::Lowered lowered = lower(std::move(request), &compiled->joint);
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
    compiled->executable = engine_.compile(std::move(lowered.program), recycles);
  }
  return compiled;
}

std::shared_ptr<const Compiled> Workspace::region_program(
    const Key& key, FunctionRef<compiler::Request()> request) {
  std::shared_ptr<const Compiled> found = region_programs_.find(key.bytes());
  if (found == nullptr || !is_current(*found)) {
    found = compile(request());
    region_programs_.put(key.bytes(), found);
  }
  return found;
}

bool Workspace::is_current(const Compiled& compiled) {
  return std::ranges::none_of(compiled.uninitialized, [&](const graph::Node* node) {
    return store_.is_initialized(*node);
  });
}

std::vector<Tensor> Workspace::execute(const Compiled& compiled, std::vector<std::byte*> parameters,
                                       const Patience& patience, Solo* solo) {
  if (compiled.on_device != nullptr) return run_on_device(*this, compiled, parameters, patience);
  const auto own_part = [&](std::vector<std::byte*> feeds) {
    return execute_own_part(compiled, std::move(feeds), patience, solo);
  };
  return compiled.joint != nullptr
             ? compiled.joint->execute(std::move(parameters), patience, own_part)
             : own_part(std::move(parameters));
}

std::vector<Tensor> Workspace::execute_own_part(const Compiled& compiled,
                                                std::vector<std::byte*> parameters,
                                                const Patience& patience, Solo* solo) {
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
