#include "runtime/variable_store.h"

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <functional>

#include "core/errors.h"

namespace shardloop::runtime {
namespace {

struct ClaimQueue {
  std::mutex mutex;
  std::condition_variable released;
  std::vector<const VariableStore::Claim*> claims;
};

// Never destroyed, since threads may outlive statics.
ClaimQueue& claim_queue() {
  static auto* const queue = new ClaimQueue;
  return *queue;
}

Cell& allocated(Cell& cell, const graph::Node& state) {
  if (cell.value.has_value()) return cell;
  const graph::ValueInfo info = state.state_info();
  try {
    cell.value = Tensor(info.dtype, info.shape);
  } catch (const Error& error) {
    throw_with_context(error, state.describe());
  }
  return cell;
}

}  // namespace

Cell& NamedCells::cell(const graph::Node& handle) {
  const std::lock_guard lock(mutex_);
  Cell& cell = allocated(cells_[handle.name], handle);
  const graph::ValueInfo info = handle.state_info();
  if (cell.value.dtype() == info.dtype && cell.value.shape() == info.shape) return cell;
  invalid("variable {} is {}{}, but the cluster already has one of that name that is {}{}",
          handle.describe(), info.dtype, info.shape, cell.value.dtype(), cell.value.shape());
}

bool NamedCells::is_initialized(const graph::Node& handle) {
  const std::lock_guard lock(mutex_);
  const auto found = cells_.find(handle.name);
  return found != cells_.end() && found->second.initialized.load();
}

Cell& VariableStore::cell(const graph::Node& state) {
  if (Cell* shared = graph::shared_cell(state).get()) return *shared;
  if (named_ != nullptr && !state.def->random) return named_->cell(state);
  const std::lock_guard lock(cells_mutex_);
  return allocated(cells_[&state], state);
}

bool VariableStore::is_initialized(const graph::Node& state) {
  if (graph::shared_cell(state) != nullptr) return true;
  if (named_ != nullptr && !state.def->random) return named_->is_initialized(state);
  const std::lock_guard lock(cells_mutex_);
  const auto found = cells_.find(&state);
  return found != cells_.end() && found->second.initialized.load();
}

bool VariableStore::Claim::conflicts_with(const Claim& other) const {
  auto theirs = other.uses_->begin();
  for (const CellUse& use : *uses_) {
    theirs = std::ranges::lower_bound(theirs, other.uses_->end(), use.cell, {}, &CellUse::cell);
    if (theirs == other.uses_->end()) break;
    if (theirs->cell == use.cell && (use.writes || theirs->writes)) return true;
  }
  return false;
}

void VariableStore::Claim::acquire(const Patience& patience) {
  if (listed_ || uses_->empty()) return;
  ClaimQueue& queue = claim_queue();
  Lock lock(queue.mutex);
  queue.claims.push_back(this);
  listed_ = true;
  const auto blocks = [&](const Claim* earlier) { return conflicts_with(*earlier); };
  while (std::any_of(queue.claims.begin(), std::ranges::find(queue.claims, this), blocks)) {
    // What ends a run wakes only its own session's monitor.
    patience.check();
    queue.released.wait_for(lock, std::chrono::milliseconds(5));
  }
  for (const CellUse& use : *uses_) {
    if (use.writes) use.cell->same_on_hosts.store(false, std::memory_order_relaxed);
  }
  lock.unlock();
  if (!for_host_) return;
  for (const CellUse& use : *uses_) {
    if (graph::Residence* residence = use.cell->residence.load(std::memory_order_acquire)) {
      residence->bring_home(use.writes, [&] { patience.check(); });
    }
  }
}

void VariableStore::Claim::release() {
  if (!listed_) return;
  ClaimQueue& queue = claim_queue();
  const Lock lock(queue.mutex);
  std::erase(queue.claims, this);
  listed_ = false;
  if (!queue.claims.empty()) queue.released.notify_all();
}

}  // namespace shardloop::runtime
