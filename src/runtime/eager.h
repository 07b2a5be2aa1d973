#pragma once

// Runs single ops at once, with the kernels that whole programs use.

#include <cstdint>
#include <memory>
#include <optional>
#include <stop_token>
#include <vector>

#include "core/function_ref.h"
#include "graph/cell.h"
#include "graph/op_def.h"

namespace shardloop::eager {

/// What an eager op takes: a tensor, which nothing ever changes, or a shared variable.
struct Datum {
  Datum() = default;
  explicit Datum(Tensor tensor) : tensor(std::move(tensor)), identity(graph::fresh_identity()) {}
  explicit Datum(std::shared_ptr<graph::SharedCell> variable)
      : cell(std::move(variable)), identity(cell->identity) {}

  explicit operator bool() const { return identity != 0; }
  DType dtype() const { return (cell != nullptr ? cell->value : tensor).dtype(); }

  Tensor tensor;
  std::shared_ptr<graph::SharedCell> cell;
  /// What tapes know it by.
  std::int64_t identity = 0;
};
using Data = std::vector<Datum>;

/// Runs an op, and shows it to this thread's tapes. `attrs` must be complete. The program for each
/// set of attributes and shapes is cached. Thread-safe.
Data execute(const graph::OpDef& def, const Attrs& attrs, const Data& inputs);

/// How many programs `execute` has compiled.
std::int64_t compilations();

/// The process's own, which eager ops and the sessions of eager graphs share.
graph::Resources& resources();

/// Sets the seed of the graphs made from now on, and starts the eager random streams again.
void set_seed(std::optional<std::int64_t> seed);
std::optional<std::int64_t> seed();

/// Through this, a front end lets go of its locks while an op runs, and can stop it.
using Blocker = void (*)(FunctionRef<void(const std::stop_token&)> work);
void set_blocker(Blocker blocker);

}  // namespace shardloop::eager
