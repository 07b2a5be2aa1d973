// One thread's walk through a product. A block of a stays in L2 while b passes it, a panel at a
// time. The first tile to use a panel packs it as it goes, and the tiles below prefetch the next,
// so that little time goes on b even when there are few rows to share its cost.

#include "backend/cpu/gemm_blocks.h"

#include <algorithm>
#include <utility>

#include "backend/cpu/even_size.h"
#include "core/memory.h"
#include "core/shapes.h"

namespace shardloop::cpu {
namespace {

// Half of a small L2, and how deep such a block goes. Both double with a large L2.
constexpr std::int64_t kBlockBytesOfA = 262144;
constexpr std::int64_t kDepthBytes = 2048;
// Shallow panels of b are taken side by side, as many as stay in L1, so that c is written in runs.
constexpr std::int64_t kBlockBytesOfB = 32768;
constexpr std::int64_t kDotDepthBytes = 4096;
// Prefetching b while reading it in place helps only if it comes from main memory.
constexpr std::int64_t kLastCacheBytes = std::int64_t{16} << 20U;
// A shallower tile has too few steps to hide anything behind.
constexpr std::int64_t kMinLookaheadDepth = 32;
// A multiple of the rows in every instruction set's tile.
constexpr std::int64_t kRowMultiple = 24;

// The spare line takes what packing spills, and keeps strips out of each other's cache sets.
std::int64_t packed_row_size(std::int64_t depth, std::int64_t element_bytes) {
  return depth + kAlignment / element_bytes;
}

template <class T>
Lookahead look_at(MatrixView<const T> matrix, std::int64_t rows, std::int64_t columns) {
  if (matrix.column_stride != 1) {
    matrix = matrix.transposed();
    std::swap(rows, columns);
  }
  constexpr std::int64_t kSize = sizeof(T);
  const auto start = reinterpret_cast<std::uintptr_t>(matrix.data);
  return {.next = start / kAlignment * kAlignment,
          .row_end = start + columns * kSize,
          .row_bytes = columns * kSize,
          .stride_bytes = matrix.row_stride * kSize,
          .rows_left = rows};
}

template <class T>
class OuterProducts {
 public:
  OuterProducts(const GemmKernels<T>& kernels, const GemmBlocking& blocking,
                const GemmPiece<T>& piece, T* scratch)
      : kernels_(kernels),
        blocking_(blocking),
        piece_(piece),
        strips_(scratch),
        tile_rows_(kernels.tile_rows),
        tile_vectors_(kernels.tile_vectors),
        read_b_once_(piece.m <= kernels.tall_rows && piece.b.column_stride == 1 &&
                     !blocking.pack_a),
        block_{.prefetch_b = blocking.b_exceeds_cache} {
    block_.panels = scratch + blocking.a_scratch;
    if (read_b_once_) {
      // One tile takes all the rows, and is as wide as the registers then allow.
      if (piece.m > tile_rows_) tile_vectors_ = 2;
      if (piece.m == 1) tile_vectors_ = GemmKernels<T>::kMaxRowVectors;
      tile_rows_ = piece.m;
    }
    const std::int64_t panel_width = tile_vectors_ * kernels.lanes;
    const std::int64_t panels = kBlockBytesOfB / kSize / blocking.depth / panel_width;
    block_width_ = std::max<std::int64_t>(panels, 1) * panel_width;
  }

  void run() {
    for (std::int64_t p = 0; p < piece_.k; p += blocking_.depth) {
      block_.depth = std::min(blocking_.depth, piece_.k - p);
      block_.accumulate = p > 0 || piece_.accumulate;
      take_a(p);
      for (std::int64_t j = 0; j < piece_.n; j += block_.columns) {
        const std::int64_t rest = piece_.n - j;
        const std::int64_t vectors = panel_vectors(rest);
        const std::int64_t width = vectors * kernels_.lanes;
        block_.columns = rest < width ? rest : std::min(rest, block_width_) / width * width;
        block_.b = piece_.b.from(p, j);
        block_.c = piece_.c.from(0, j);
        multiply_block(vectors, b_after(p, j), j == 0 && !blocking_.pack_a);
      }
    }
  }

 private:
  static constexpr std::int64_t kSize = sizeof(T);

  void take_a(std::int64_t p) {
    block_.a = piece_.a.from(0, p);
    strip_stride_ = tile_rows_ * piece_.a.row_stride;
    if (!blocking_.pack_a) return;
    strip_stride_ = tile_rows_ * packed_row_size(blocking_.depth, kSize);
    kernels_.pack_strips(block_.a, piece_.m, block_.depth, strips_, strip_stride_);
    block_.a = {strips_, 1, tile_rows_};
  }

  std::int64_t panel_vectors(std::int64_t columns_left) const {
    // Only whole vectors can be read in place, so a partial one gets a panel to itself.
    const std::int64_t vectors = read_b_once_
                                     ? std::max<std::int64_t>(columns_left / kernels_.lanes, 1)
                                     : ceil_div(columns_left, kernels_.lanes);
    // Two and two are faster than three and one.
    return vectors == 4 && tile_vectors_ == 3 ? 2 : std::min(vectors, tile_vectors_);
  }

  // The block of b that follows the current one, which starts at [p, j].
  Lookahead b_after(std::int64_t p, std::int64_t j) const {
    j += block_.columns;
    if (j == piece_.n) {
      p += block_.depth;
      j = 0;
    }
    if (p == piece_.k || block_.depth < kMinLookaheadDepth) return {};
    return look_at(piece_.b.from(p, j), std::min(block_.depth, piece_.k - p),
                   std::min(block_width_, piece_.n - j));
  }

  void multiply_block(std::int64_t vectors, Lookahead next_b, bool first_use_of_a) const {
    GemmTile<T> tile = block_;
    const std::int64_t width = vectors * kernels_.lanes;
    const bool in_place = tile.b.column_stride == 1 && tile.columns % width == 0;
    for (std::int64_t j = 0; !in_place && j < tile.columns; j += width) {
      kernels_.copy(tile.b.from(0, j), tile.depth, std::min(width, tile.columns - j),
                    {tile.panels + j * tile.depth, width}, width);
    }
    Lookahead next_a;
    for (std::int64_t i = 0, strip = 0; i < piece_.m; i += tile_rows_, strip += strip_stride_) {
      tile.rows = std::min(tile_rows_, piece_.m - i);
      tile.a.data = block_.a.data + strip;
      tile.c.data = block_.c.at(i, 0);
      tile.lookahead = &next_b;
      const std::int64_t next_rows = std::min(tile_rows_, piece_.m - i - tile.rows);
      if (first_use_of_a && next_rows > 0 && tile.depth >= kMinLookaheadDepth) {
        next_a = look_at(tile.a.from(tile.rows, 0), next_rows, tile.depth);
        tile.lookahead = &next_a;
      }
      if (i == 0 && in_place) {
        kernels_.in_place[tile.rows - 1][vectors - 1](tile);
      } else if (tile.rows == kernels_.tile_rows && tile.lookahead->rows_left > 0) {
        kernels_.looking_ahead[vectors - 1](tile);
      } else {
        kernels_.packed[tile.rows - 1][vectors - 1](tile);
      }
    }
  }

  const GemmKernels<T>& kernels_;
  const GemmBlocking& blocking_;
  const GemmPiece<T>& piece_;
  T* strips_;
  std::int64_t tile_rows_;
  std::int64_t tile_vectors_;
  bool read_b_once_;
  GemmTile<T> block_;  // What the tiles of the current block have in common.
  std::int64_t block_width_ = 0;
  std::int64_t strip_stride_ = 0;
};

}  // namespace

GemmBlocking block_dots(const GemmProblem& problem) {
  const std::int64_t size = problem.element_bytes;
  const std::int64_t depth = even_size(problem.k, kDotDepthBytes / size, kAlignment / size);
  return {
      .rows = round_up(problem.m, kRowMultiple), .depth = depth, .b_scratch = problem.n * depth};
}

GemmBlocking block_outer_products(const GemmProblem& problem, bool large_l2) {
  const std::int64_t size = problem.element_bytes;
  const std::int64_t line = kAlignment / size;
  const std::int64_t scale = large_l2 ? 2 : 1;
  // Transposing b is not hidden, so it is spread over more rows, in a shallower block.
  const std::int64_t max_depth = scale * kDepthBytes / size / (problem.transpose_b ? 2 : 1);
  const std::int64_t depth = std::min(problem.k, even_size(problem.k, max_depth, line));
  const std::int64_t rows =
      round_up(std::min(problem.m, scale * kBlockBytesOfA / size / depth), kRowMultiple);
  // In place, each step down a transposed a would fetch a line to use a part of it.
  const bool pack_a = problem.transpose_a && problem.m > kRowMultiple;
  const std::int64_t panel = GemmKernels<float>::kMaxVectors * line * depth;
  return {.rows = rows,
          .depth = depth,
          .pack_a = pack_a,
          .b_exceeds_cache = problem.k * problem.n * size > kLastCacheBytes,
          .a_scratch = pack_a ? round_up(rows * packed_row_size(depth, size), line) : 0,
          .b_scratch = std::max(panel, kBlockBytesOfB / size)};
}

template <class T>
void multiply_by_dots(const GemmKernels<T>& kernels, const GemmBlocking& blocking,
                      const GemmPiece<T>& piece, T* scratch) {
  const std::int64_t columns = even_size(piece.n, kernels.dot_columns);
  GemmTile<T> tile;
  for (std::int64_t p = 0; p < piece.k; p += blocking.depth) {
    tile.depth = std::min(blocking.depth, piece.k - p);
    tile.accumulate = p > 0 || piece.accumulate;
    MatrixView<const T> b = piece.b.from(p, 0);
    if (b.row_stride != 1) {
      kernels.copy(b.transposed(), piece.n, tile.depth, {scratch, blocking.depth}, tile.depth);
      b = {scratch, 1, blocking.depth};
    }
    for (std::int64_t i = 0; i < piece.m; i += kernels.dot_rows) {
      tile.rows = std::min(kernels.dot_rows, piece.m - i);
      tile.a = piece.a.from(i, p);
      for (std::int64_t j = 0; j < piece.n; j += columns) {
        tile.b = b.from(0, j);
        tile.c = piece.c.from(i, j);
        kernels.dot[std::min(columns, piece.n - j) - 1](tile);
      }
    }
  }
}

template <class T>
void multiply_by_outer_products(const GemmKernels<T>& kernels, const GemmBlocking& blocking,
                                const GemmPiece<T>& piece, T* scratch) {
  OuterProducts<T>(kernels, blocking, piece, scratch).run();
}

template void multiply_by_dots(const GemmKernels<float>&, const GemmBlocking&,
                               const GemmPiece<float>&, float*);
template void multiply_by_dots(const GemmKernels<double>&, const GemmBlocking&,
                               const GemmPiece<double>&, double*);
template void multiply_by_outer_products(const GemmKernels<float>&, const GemmBlocking&,
                                         const GemmPiece<float>&, float*);
template void multiply_by_outer_products(const GemmKernels<double>&, const GemmBlocking&,
                                         const GemmPiece<double>&, double*);

}  // namespace shardloop::cpu
