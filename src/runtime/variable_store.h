#pragma once

#include <memory>
#include <mutex>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include "graph/cell.h"
#include "runtime/monitor.h"

namespace shardloop::runtime {

using graph::Cell;

struct CellUse {
  const Cell* cell = nullptr;
  bool writes = false;
};

/// The variables that one task of a cluster keeps. Thread-safe.
class NamedCells {
 public:
  /// The cell with the handle's name, which holds zeros at first. Throws InvalidArgumentError if
  /// it has another type or shape.
  Cell& cell(const graph::Node& handle);
  bool is_initialized(const graph::Node& handle);

 private:
  std::mutex mutex_;
  std::unordered_map<std::string, Cell> cells_;
};

class VariableStore {
 public:
  /// Makes `cells` hold the variables, from before the first is used.
  void keep_in(std::shared_ptr<NamedCells> cells) { named_ = std::move(cells); }

  /// A shared variable's own, or else the session's, which is created holding zeros on first use.
  Cell& cell(const graph::Node& state);
  bool is_initialized(const graph::Node& state);

  /// A run's claim on its cells. Claims are granted whole and in order of arrival, so runs can
  /// neither deadlock nor starve. Since sessions share cells, the process has one queue of claims.
  class Claim {
   public:
    /// `uses` is sorted by cell, and outlives the claim. One that is `for_host` brings home the
    /// values that are on a device, each time that it is acquired.
    explicit Claim(const std::vector<CellUse>& uses, bool for_host = true)
        : uses_(&uses), for_host_(for_host) {}
    ~Claim() { release(); }
    Claim(const Claim&) = delete;
    Claim& operator=(const Claim&) = delete;

    void acquire(const Patience& patience);
    void release();

   private:
    bool conflicts_with(const Claim& other) const;

    const std::vector<CellUse>* uses_;
    bool for_host_;
    bool listed_ = false;
  };

 private:
  std::shared_ptr<NamedCells> named_;
  std::mutex cells_mutex_;
  std::unordered_map<const graph::Node*, Cell> cells_;
};

}  // namespace shardloop::runtime
