#pragma once

// Where a variable's value is kept.

#include <atomic>
#include <cstdint>
#include <memory>
#include <string>

#include "core/function_ref.h"
#include "graph/node.h"
#include "graph/resources.h"

namespace shardloop::graph {

/// A second home for a variable, such as a device, where its newest value may be.
class Residence {
 public:
  Residence() = default;
  virtual ~Residence() = default;
  Residence(const Residence&) = delete;
  Residence& operator=(const Residence&) = delete;

  /// Makes the cell's own value the newest, and if the caller `writes`, the only one. `poll` is
  /// called now and then while waiting, and may throw.
  virtual void bring_home(bool writes, FunctionRef<void()> poll) = 0;
};

/// The value of one variable, or a random op's counter. Its elements never move.
struct Cell {
  Tensor value;
  std::atomic<bool> initialized{false};
  /// Set at most once, to what `owned_residence` holds.
  std::atomic<Residence*> residence{nullptr};
  std::unique_ptr<Residence> owned_residence;
  /// Set when a run of all hosts has left it so, and cleared by any claim to write it.
  mutable std::atomic<bool> same_on_hosts{false};
};

/// A variable that belongs to the process instead of a session. Any graph can hold a handle to it,
/// and it lasts as long as something refers to it.
struct SharedCell final : Attachment, Cell {
  /// Keeps a copy of `initial`.
  SharedCell(std::string name, const Tensor& initial, bool trainable);

  std::string name;
  bool trainable;
  std::int64_t identity;
};

/// Null unless `node` is the handle of a shared variable.
std::shared_ptr<SharedCell> shared_cell(const Node& node);

/// A number that no other shared variable or eager tensor has.
std::int64_t fresh_identity();

}  // namespace shardloop::graph
