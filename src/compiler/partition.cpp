// Carries the cuts of kPartition forward. An instruction without a rule here takes its operands
// joined.

#include <algorithm>
#include <optional>

#include "compiler/parts.h"
#include "compiler/passes.h"
#include "compiler/rewrite.h"
#include "core/shapes.h"
#include "ir/emit.h"

namespace shardloop::compiler {
namespace {

using ir::Grid;
using ir::Instr;
using ir::Piece;
using ir::Prim;
using ir::Val;
using ir::Vals;

// The last axis of `dims` that has `count` elements before it, if any.
std::optional<int> axis_after(const Dims& dims, std::int64_t count) {
  for (int axis = static_cast<int>(dims.size()); axis >= 0; --axis) {
    if (product(dims, 0, axis) == count) return axis;
  }
  return std::nullopt;
}

std::int64_t elements_within(const Dims& dims, int axis) {
  return product(dims, axis + 1, std::ssize(dims));
}

class Partitioner {
 public:
  Partitioner(Parts& parts, ir::Builder& builder, const Instr& instr)
      : parts_(parts), instr_(instr), result_(builder[instr.results[0]]) {
    for (const ir::ValueId operand : instr.operands) x_.push_back(builder[operand]);
  }

  Val result() const {
    if (instr_.prim == Prim::kPartition) {
      if (result_.elements() == 0) return x_[0];
      return parts_.make(Grid::even(result_.dims(), instr_.ints),
                         [&](const Piece& part) { return parts_.take(x_[0], part); });
    }
    if (result_.elements() == 0 || std::ranges::count(x_, 0, &Val::elements) > 0) return {};
    if (instr_.prim == Prim::kReduce) return reduction();
    const auto cut = std::ranges::find_if(x_, [&](Val x) { return parts_.grid(x) != nullptr; });
    if (cut == x_.end()) return {};
    const Grid grid = *parts_.grid(*cut);
    switch (instr_.prim) {
      case Prim::kReshape: return reshaped(grid);
      case Prim::kTranspose: return transposed(grid);
      case Prim::kBroadcast: return broadcast(grid);
      case Prim::kMatMul: return matrix_product();
      case Prim::kGather: return gathered();
      case Prim::kConvolve:
      case Prim::kConvolveInput:
      case Prim::kConvolveFilter:
      case Prim::kMaxPool:
      case Prim::kMaxUnpool: return slide_over_parts(parts_, instr_, x_, result_);
      case Prim::kFunction: return elementwise(grid);
      default: return is_elementwise(instr_.prim) ? elementwise(grid) : Val();
    }
  }

 private:
  Val again(const Vals& operands, const Dims& dims) const {
    return result_.builder().emit(instr_.prim, operands, result_.dtype(), dims, instr_.ints);
  }

  Val elementwise(const Grid& grid) const {
    return parts_.make(grid, [&](const Piece& part) {
      Vals operands;
      for (const Val x : x_) operands.push_back(parts_.take(x, part));
      return again(operands, part.sizes);
    });
  }

  // Each part of the result comes from the part of the operand that has its place in the order.
  Val in_order(const Grid& from, const Grid& to) const {
    const std::vector<Piece> sources = from.parts();
    auto next = sources.begin();
    return parts_.make(
        to, [&](const Piece& part) { return again({parts_.take(x_[0], *next++)}, part.sizes); });
  }

  // A cut survives if an axis of the result begins where its own does, and it falls between rows.
  Val reshaped(const Grid& grid) const {
    Grid cuts = Grid::whole(result_.dims());
    for (int axis = 0; axis < std::ssize(grid.edges); ++axis) {
      if (!grid.is_cut(axis)) continue;
      const std::optional<int> to = axis_after(result_.dims(), product(x_[0].dims(), 0, axis));
      if (!to) return {};
      const std::int64_t row = elements_within(result_.dims(), *to);
      cuts.edges[*to] = grid.edges[axis];
      for (std::int64_t& edge : cuts.edges[*to]) {
        edge *= elements_within(x_[0].dims(), axis);
        if (edge % row != 0) return {};
        edge /= row;
      }
    }
    return in_order(grid, cuts);
  }

  Val broadcast(const Grid& grid) const {
    Grid cuts = Grid::whole(result_.dims());
    const std::size_t added = cuts.edges.size() - grid.edges.size();
    for (std::size_t axis = 0; axis < grid.edges.size(); ++axis) {
      if (grid.is_cut(axis)) cuts.edges[added + axis] = grid.edges[axis];
    }
    return in_order(grid, cuts);
  }

  Val transposed(const Grid& grid) const {
    Grid cuts;
    for (const std::int64_t axis : instr_.ints) cuts.edges.push_back(grid.edges[axis]);
    return parts_.make(cuts, [&](const Piece& part) {
      Piece source = part;
      for (std::size_t i = 0; i < instr_.ints.size(); ++i) {
        source.starts[instr_.ints[i]] = part.starts[i];
        source.sizes[instr_.ints[i]] = part.sizes[i];
      }
      return ir::transpose(parts_.take(x_[0], source), instr_.ints);
    });
  }

  Val gathered() const {
    if (parts_.grid(x_[0]) != nullptr) return {};
    Grid cuts = Grid::whole(result_.dims());
    cuts.edges[1] = parts_.grid(x_[1])->edges[0];
    return parts_.make(cuts, [&](const Piece& part) {
      return again({x_[0], parts_.take(x_[1], {{part.starts[1]}, {part.sizes[1]}})}, part.sizes);
    });
  }

  // It looks behind the reshape to three axes, which few cuts survive.
  Val reduction() const {
    Val x = x_[0];
    const Instr* reshape = x.builder().program().def(x.id(), Prim::kReshape);
    if (reshape != nullptr) x = x.builder()[reshape->operands[0]];
    const Grid* grid = parts_.grid(x);
    const std::optional<int> begin = axis_after(x.dims(), x_[0].dims()[0]);
    const std::optional<int> end = axis_after(x.dims(), product(x_[0].dims(), 0, 2));
    if (grid == nullptr || !begin || !end) return {};
    const auto combine = static_cast<Prim>(instr_.ints[0]);
    Dims axes;
    Grid kept = *grid;
    Grid reduced = Grid::whole(x.dims());
    for (int axis = *begin; axis < *end; ++axis) {
      axes.push_back(axis);
      reduced.edges[axis] = std::exchange(kept.edges[axis], {0, 1});
    }
    const Val joined = parts_.make(kept, [&](Piece block) {
      Val total;
      for (const Piece& along : reduced.parts()) {
        for (const std::int64_t axis : axes) {
          block.starts[axis] = along.starts[axis];
          block.sizes[axis] = along.sizes[axis];
        }
        const Val share = ir::reduce(combine, parts_.take(x, block), axes);
        total = total ? ir::binary(combine, total, share) : share;
      }
      return total;
    });
    return ir::reshape(joined, result_.shape());
  }

  // A cut along the inner axis gives products that are added up.
  Val matrix_product() const {
    const std::size_t row = result_.dims().size() - 2;
    const std::size_t column = row + 1;
    const std::size_t a_inner = instr_.ints[0] != 0 ? row : column;
    const std::size_t b_inner = instr_.ints[1] != 0 ? column : row;
    const std::size_t a_outer = row + column - a_inner;
    const std::size_t b_outer = row + column - b_inner;
    const Grid a = parts_.grid_or_whole(x_[0]);
    const Grid b = parts_.grid_or_whole(x_[1]);
    Grid cuts = row == 0 || a.is_cut(0) ? a : b;
    cuts.edges[row] = a.edges[a_outer];
    cuts.edges[column] = b.edges[b_outer];
    const Grid inner{{a.is_cut(a_inner) ? a.edges[a_inner] : b.edges[b_inner]}};
    return parts_.make(cuts, [&](const Piece& part) {
      Val sum;
      for (const Piece& along : inner.parts()) {
        const auto block = [&](std::size_t own, std::size_t outer, std::size_t within) {
          Piece taken = part;
          taken.starts[outer] = part.starts[own];
          taken.sizes[outer] = part.sizes[own];
          taken.starts[within] = along.starts[0];
          taken.sizes[within] = along.sizes[0];
          return taken;
        };
        const Val share = again({parts_.take(x_[0], block(row, a_outer, a_inner)),
                                 parts_.take(x_[1], block(column, b_outer, b_inner))},
                                part.sizes);
        sum = sum ? sum + share : share;
      }
      return sum;
    });
  }

  Parts& parts_;
  const Instr& instr_;
  Val result_;
  Vals x_;
};

}  // namespace

void partition(ir::Program& program) {
  if (std::ranges::count(program.storage, Prim::kPartition, &Instr::prim) == 0) return;
  Parts parts;
  rewrite(program, [&](ir::Builder& builder, const Instr& instr, const Enclosures&) {
    const bool is_kernel = instr.results.size() == 1 && instr.prim < Prim::kConvert;
    return replace_by(is_kernel ? Partitioner(parts, builder, instr).result() : Val());
  });
}

}  // namespace shardloop::compiler
