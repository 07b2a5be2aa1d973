#include "runtime/variable_store.h"

#include <algorithm>
#include <functional>

#include "core/errors.h"

namespace shardloop::runtime {

Cell& VariableStore::cell(const graph::Node& state) {
  const std::lock_guard lock(cells_mutex_);
  Cell& cell = cells_[&state];
  if (cell.value.has_value()) return cell;
  const graph::ValueInfo info = state.state_info();
  try {
    cell.value = Tensor(info.dtype, info.shape);
  } catch (const Error& error) {
    throw_with_context(error, state.describe());
  }
  return cell;
}

bool VariableStore::is_initialized(const graph::Node& state) {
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
  Lock lock = store_->monitor_->lock();
  std::vector<const Claim*>& claims = store_->claims_;
  claims.push_back(this);
  listed_ = true;
  patience.wait(lock, [&] {
    return std::none_of(claims.begin(), std::ranges::find(claims, this),
                        [&](const Claim* earlier) { return conflicts_with(*earlier); });
  });
}

void VariableStore::Claim::release() {
  if (!listed_) return;
  const Lock lock = store_->monitor_->lock();
  std::erase(store_->claims_, this);
  listed_ = false;
  if (!store_->claims_.empty()) store_->monitor_->notify();
}

}  // namespace shardloop::runtime
