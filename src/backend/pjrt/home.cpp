#include "backend/pjrt/home.h"

#include "core/errors.h"
#include "core/log.h"
#include "core/tensors.h"

namespace shardloop::pjrt {

Home& Home::of(graph::Cell& cell, const std::string& name) {
  if (cell.residence.load(std::memory_order_acquire) == nullptr) {
    static std::mutex making;
    const std::lock_guard lock(making);
    if (cell.owned_residence == nullptr) {
      cell.owned_residence = std::make_unique<Home>(cell.value, name);
      cell.residence.store(cell.owned_residence.get(), std::memory_order_release);
    }
  }
  return static_cast<Home&>(*cell.residence.load(std::memory_order_acquire));
}

ArrayPtr Home::read() {
  const std::lock_guard lock(mutex_);
  if (current_ == nullptr) {
    current_ = std::make_shared<Array>(ir::Type{cell_value_.dtype(), cell_value_.shape()},
                                       cell_value_, true);
  }
  return current_;
}

void Home::replace(ArrayPtr array) {
  // Whoever still uses the old value must not see the cell change.
  if (current_.use_count() > 1) current_->own();
  is_stale_ = array != nullptr;
  current_ = std::move(array);
}

void Home::write(ArrayPtr array) {
  const std::lock_guard lock(mutex_);
  if (array == current_) return;
  array->own();
  replace(std::move(array));
}

void Home::bring_home(bool writes, Poll poll) {
  std::unique_lock lock(mutex_);
  if (is_stale_) {
    const ArrayPtr array = current_;
    lock.unlock();
    Tensor newest;
    try {
      newest = array->on_host(poll);
    } catch (const Error& error) {
      poll();
      // A download that was never started has lost nothing.
      if (!array->has_arrived()) throw;
      const std::string loss =
          fmt::format("the device lost the value of {} in a step that failed", name_);
      if (!writes) fail(ErrorCode::kDataLoss, "{}; restore it. The cause: {}", loss, error.what());
      log_warning("Going back to an earlier value, because {}", loss);
    }
    lock.lock();
    if (is_stale_ && newest.has_value()) {
      copy_elements(newest.dtype(), cell_value_.bytes(), newest.bytes(), newest.size());
      is_stale_ = false;
      // One that another variable or a program shares must outlast this cell's value.
      if (array.use_count() == 2) array->borrow(cell_value_);
    }
  }
  if (writes) replace(nullptr);
}

}  // namespace shardloop::pjrt
