#include "ir/grid.h"

#include <algorithm>
#include <utility>

#include "core/shapes.h"

namespace shardloop::ir {

Grid Grid::even(const Dims& dims, const Dims& ways) {
  Grid grid{std::vector<Dims>(dims.size())};
  for (std::size_t axis = 0; axis < dims.size(); ++axis) {
    const std::int64_t size = ceil_div(dims[axis], ways[axis]);
    for (std::int64_t i = 0; i <= ways[axis]; ++i) {
      grid.edges[axis].push_back(std::min(i * size, dims[axis]));
    }
  }
  return grid;
}

Grid Grid::without_empty_parts() const {
  Grid grid = *this;
  for (Dims& axis : grid.edges) axis.erase(std::ranges::unique(axis).begin(), axis.end());
  return grid;
}

std::vector<Piece> Grid::parts() const {
  std::vector<Piece> all(1);
  for (const Dims& axis : edges) {
    for (const Piece& outer : std::exchange(all, {})) {
      for (std::size_t i = 0; i + 1 < axis.size(); ++i) {
        Piece& part = all.emplace_back(outer);
        part.starts.push_back(axis[i]);
        part.sizes.push_back(axis[i + 1] - axis[i]);
      }
    }
  }
  return all;
}

}  // namespace shardloop::ir
