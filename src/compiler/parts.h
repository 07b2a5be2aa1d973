#pragma once

// Values that are held as parts. Each also exists joined, which costs nothing unless it is used.

#include <unordered_map>

#include "core/function_ref.h"
#include "ir/builder.h"
#include "ir/grid.h"

namespace shardloop::compiler {

class Parts {
 public:
  /// Null for a value that is whole.
  const ir::Grid* grid(ir::Val value) const;
  /// The same, but a whole value has a grid of one part.
  ir::Grid grid_or_whole(ir::Val value) const;

  /// A block of any value, put together from the parts that it touches.
  ir::Val take(ir::Val value, const ir::Piece& block) const;

  /// A value cut as `grid`, whose parts `compute` gives. It must have elements.
  ir::Val make(const ir::Grid& grid, FunctionRef<ir::Val(const ir::Piece&)> compute);

 private:
  struct Held {
    ir::Grid grid;
    ir::Vals parts;
  };
  std::unordered_map<ir::ValueId, Held> held_;
};

/// The result of a convolution, a pooling or one of their gradients, computed part by part.
ir::Val slide_over_parts(Parts& parts, const ir::Instr& instr, const ir::Vals& operands,
                         ir::Val result);

}  // namespace shardloop::compiler
