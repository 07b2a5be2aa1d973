#pragma once

// Where a variable's value is kept.

#include <atomic>
#include <cstdint>
#include <memory>
#include <string>

#include "graph/node.h"
#include "graph/resources.h"

namespace shardloop::graph {

/// The value of one variable, or a random op's counter. Its elements never move.
struct Cell {
  Tensor value;
  std::atomic<bool> initialized{false};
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
