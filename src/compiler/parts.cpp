#include "compiler/parts.h"

#include <algorithm>
#include <utility>

#include "ir/emit.h"

namespace shardloop::compiler {
namespace {

ir::Val join_parts(const ir::Grid& grid, ir::Vals parts) {
  for (int axis = static_cast<int>(grid.edges.size()); axis-- > 0;) {
    const auto count = std::ssize(grid.edges[axis]) - 1;
    const ir::Vals inner = std::exchange(parts, {});
    for (auto first = inner.begin(); first != inner.end(); first += count) {
      parts.push_back(ir::concat({first, first + count}, axis));
    }
  }
  return parts[0];
}

}  // namespace

const ir::Grid* Parts::grid(ir::Val value) const {
  const auto found = held_.find(value.id());
  return found == held_.end() ? nullptr : &found->second.grid;
}

ir::Grid Parts::grid_or_whole(ir::Val value) const {
  const ir::Grid* cut = grid(value);
  return cut != nullptr ? *cut : ir::Grid::whole(value.dims());
}

ir::Val Parts::take(ir::Val value, const ir::Piece& block) const {
  const auto found = held_.find(value.id());
  if (found == held_.end()) return ir::slice(value, block.starts, block.sizes);
  const auto& [cut, parts] = found->second;
  ir::Grid clipped = cut;
  for (std::size_t axis = 0; axis < clipped.edges.size(); ++axis) {
    for (std::int64_t& edge : clipped.edges[axis]) {
      edge = std::clamp(edge, block.starts[axis], block.starts[axis] + block.sizes[axis]);
    }
  }
  const std::vector<ir::Piece> places = cut.parts();
  std::vector<ir::Piece> overlaps = clipped.parts();
  ir::Vals pieces;
  for (std::size_t i = 0; i < parts.size(); ++i) {
    auto& [starts, sizes] = overlaps[i];
    if (std::ranges::count(sizes, 0) > 0) continue;
    for (std::size_t axis = 0; axis < starts.size(); ++axis) starts[axis] -= places[i].starts[axis];
    pieces.push_back(ir::slice(parts[i], starts, sizes));
  }
  return join_parts(clipped.without_empty_parts(), std::move(pieces));
}

ir::Val Parts::make(const ir::Grid& grid, FunctionRef<ir::Val(const ir::Piece&)> compute) {
  Held held{grid.without_empty_parts()};
  for (const ir::Piece& part : held.grid.parts()) held.parts.push_back(compute(part));
  const ir::Val joined = join_parts(held.grid, held.parts);
  if (held.parts.size() > 1) held_.emplace(joined.id(), std::move(held));
  return joined;
}

}  // namespace shardloop::compiler
