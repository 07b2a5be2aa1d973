#pragma once

#include <mutex>
#include <string>
#include <utility>

#include "backend/pjrt/array.h"
#include "graph/cell.h"

namespace shardloop::pjrt {

/// A variable as programs on devices see it: an array, which an update replaces. Its callers hold a
/// claim on the cell.
class Home final : public graph::Residence {
 public:
  /// The cell's own, which is made on first use.
  static Home& of(graph::Cell& cell, const std::string& name);

  Home(Tensor cell_value, std::string name)
      : cell_value_(std::move(cell_value)), name_(std::move(name)) {}

  ArrayPtr read();
  void write(ArrayPtr array);

  /// If the device has lost the value, a reader gets DataLossError, and a writer the value that the
  /// host had last, so that the variable can be restored.
  void bring_home(bool writes, Poll poll) override;

 private:
  void replace(ArrayPtr array);

  Tensor cell_value_;
  std::string name_;
  std::mutex mutex_;
  ArrayPtr current_;
  /// Whether the cell is behind `current_`.
  bool is_stale_ = false;
};

}  // namespace shardloop::pjrt
