#pragma once

#include <atomic>
#include <mutex>
#include <unordered_map>
#include <vector>

#include "graph/node.h"
#include "runtime/monitor.h"

namespace shardloop::runtime {

/// A session's value of one variable, or a random op's counter. It never moves.
struct Cell {
  Tensor value;
  std::atomic<bool> initialized{false};
};

struct CellUse {
  const Cell* cell = nullptr;
  bool writes = false;
};

class VariableStore {
 public:
  explicit VariableStore(Monitor& monitor) : monitor_(&monitor) {}

  /// Creates it, holding zeros, on first use.
  Cell& cell(const graph::Node& state);
  bool is_initialized(const graph::Node& state);

  /// A run's claim on its cells. Claims are granted whole and in order of arrival, so runs can
  /// neither deadlock nor starve.
  class Claim {
   public:
    /// `uses` is sorted by cell, and outlives the claim.
    Claim(VariableStore& store, const std::vector<CellUse>& uses) : store_(&store), uses_(&uses) {}
    ~Claim() { release(); }
    Claim(const Claim&) = delete;
    Claim& operator=(const Claim&) = delete;

    void acquire(const Patience& patience);
    void release();

   private:
    bool conflicts_with(const Claim& other) const;

    VariableStore* store_;
    const std::vector<CellUse>* uses_;
    bool listed_ = false;
  };

 private:
  Monitor* monitor_;
  std::vector<const Claim*> claims_;  // Guarded by the monitor.
  std::mutex cells_mutex_;
  std::unordered_map<const graph::Node*, Cell> cells_;
};

}  // namespace shardloop::runtime
