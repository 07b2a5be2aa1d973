// Chooses how to compute a product, cuts it into blocks that fit the caches, and shares those
// among threads. Every choice that affects rounding (the method, and the depth of a block) follows
// from the shape alone, so the bits do not depend on how the result is shared out.

#include "backend/cpu/gemm.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "backend/cpu/gemm_kernels.h"
#include "core/cpu.h"
#include "core/errors.h"
#include "core/memory.h"
#include "core/shapes.h"

namespace shardloop::cpu {
namespace {

// A block of a stays in L2 while all of b passes it.
constexpr std::int64_t kBlockBytesOfA = 262144;
// Shallow blocks of b take several panels side by side, as many as stay in L1.
constexpr std::int64_t kBlockBytesOfB = 16384;
constexpr std::int64_t kBlockDepth = 256;
// With few rows the time goes on reading b, which is fastest along a few of its rows at once.
constexpr std::int64_t kFewRows = 24;
constexpr std::int64_t kFewRowsDepth = 32;
// A side shorter than this would leave too many lanes of an outer product empty.
constexpr std::int64_t kThin = 13;
// Dot products must be long enough to pay for summing their lanes.
constexpr std::int64_t kMinDotDepth = 64;
constexpr std::int64_t kDotBlockBytes = 4096;
// Up to this many columns, packing a transposed a is a large part of the work.
constexpr std::int64_t kNarrow = 128;
// Multiply-adds that take a few times as long as handing them to another thread.
constexpr std::int64_t kMinTaskWork = 200000;
// Fetching an element of an operand costs about as much as this many multiply-adds.
constexpr std::int64_t kFetchCost = 8;
// A multiple of the rows in every instruction set's tile.
constexpr std::int64_t kRowMultiple = 24;

struct Plan {
  bool dot = false;      // Dot products, not outer products.
  bool swapped = false;  // Computes c' = b' a'. The sizes below are those after the swap.
  bool staged = false;   // c' goes to shared scratch, because outer products store whole rows.
  bool pack_a = false;
  std::int64_t m = 0;
  std::int64_t n = 0;
  std::int64_t block_rows = 0;
  std::int64_t block_depth = 0;
  // In elements.
  std::int64_t staged_stride = 0;
  std::int64_t a_scratch = 0;
  std::int64_t b_scratch = 0;
};

// The size of the fewest equal parts, each a multiple of `unit` and about `limit` at most.
std::int64_t even_part(std::int64_t size, std::int64_t limit, std::int64_t unit) {
  return round_up(ceil_div(size, ceil_div(size, limit)), unit);
}

bool is_empty(const GemmShape& shape) { return shape.m == 0 || shape.n == 0 || shape.k == 0; }

template <class T>
Plan make_plan(const GemmShape& shape) {
  constexpr std::int64_t kSize = sizeof(T);
  constexpr std::int64_t kLine = kAlignment / kSize;
  Plan plan;
  if (shape.k >= kMinDotDepth) {
    const bool thin_b = shape.n < kThin && !shape.transpose_a;
    const bool thin_a = shape.m < kThin && shape.transpose_b;
    plan.dot = thin_a || thin_b;
    plan.swapped = thin_a && (!thin_b || shape.m < shape.n);
  }
  if (!plan.dot && shape.transpose_a) {
    // Swapped, the large operand is read in place and with full vectors.
    plan.staged = shape.n <= kNarrow && 2 * shape.n <= shape.m && 4 * shape.n <= shape.k;
    plan.swapped = plan.staged;
  }
  plan.m = plan.swapped ? shape.n : shape.m;
  plan.n = plan.swapped ? shape.m : shape.n;
  if (plan.dot) {
    plan.block_rows = plan.m;
    plan.block_depth = even_part(shape.k, kDotBlockBytes / kSize, kLine);
    plan.b_scratch = plan.n * plan.block_depth;
    return plan;
  }

  const bool transpose_a = plan.swapped ? !shape.transpose_b : shape.transpose_a;
  const bool transpose_b = !plan.swapped && shape.transpose_b;
  const bool streaming = plan.m <= kFewRows && !transpose_b;
  plan.block_depth = even_part(shape.k, streaming ? kFewRowsDepth : kBlockDepth, 1);
  if (plan.block_depth < shape.k) plan.block_depth = round_up(plan.block_depth, kLine);
  plan.block_rows = round_up(kBlockBytesOfA / kSize / plan.block_depth, kRowMultiple);
  plan.pack_a = transpose_a && !streaming;
  if (plan.staged) plan.staged_stride = round_up(plan.n, kLine);
  if (plan.pack_a) {
    const std::int64_t rows = std::min(plan.block_rows, round_up(plan.m, kRowMultiple));
    plan.a_scratch = round_up(rows * (plan.block_depth + kLine), kLine);
  }
  const std::int64_t panel = GemmKernels<T>::kMaxVectors * kLine * plan.block_depth;
  plan.b_scratch = std::max(panel, kBlockBytesOfB / kSize);
  return plan;
}

template <class T>
ScratchSize scratch_size(const GemmShape& shape) {
  if (is_empty(shape)) return {};
  constexpr std::int64_t kSize = sizeof(T);
  const Plan plan = make_plan<T>(shape);
  return {.shared = plan.m * plan.staged_stride * kSize,
          .per_task = (plan.a_scratch + plan.b_scratch) * kSize};
}

// One task's share of the product.
template <class T>
struct Piece {
  MatrixView<const T> a;
  MatrixView<const T> b;
  MatrixView<T> c;
  std::int64_t m;
  std::int64_t n;
  std::int64_t k;
};

template <class T>
void multiply_by_dots(const GemmKernels<T>& kernels, const Plan& plan, const Piece<T>& piece,
                      T* scratch) {
  const std::int64_t columns = even_part(piece.n, kernels.dot_columns, 1);
  GemmTile<T> tile;
  for (std::int64_t p = 0; p < piece.k; p += plan.block_depth) {
    tile.depth = std::min(plan.block_depth, piece.k - p);
    tile.accumulate = p > 0;
    MatrixView<const T> b = piece.b.from(p, 0);
    if (b.row_stride != 1) {
      kernels.copy(b.transposed(), piece.n, tile.depth, {scratch, plan.block_depth}, tile.depth);
      b = {scratch, 1, plan.block_depth};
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
std::uintptr_t address(const T* pointer) {
  return reinterpret_cast<std::uintptr_t>(pointer);
}

template <class T>
void multiply_by_outer_products(const GemmKernels<T>& kernels, const Plan& plan,
                                const Piece<T>& piece, T* scratch) {
  constexpr std::int64_t kSize = sizeof(T);
  constexpr std::int64_t kLine = kAlignment / kSize;
  T* const strips = scratch;
  T* const panels = scratch + plan.a_scratch;
  const std::int64_t lanes = kernels.lanes;
  const std::int64_t panel_width = kernels.tile_vectors * lanes;
  const std::int64_t block_width =
      std::max<std::int64_t>(1, kBlockBytesOfB / kSize / plan.block_depth / panel_width) *
      panel_width;
  const std::int64_t strip_size = plan.block_depth + kLine;
  const int lane_shift = __builtin_ctzll(lanes);
  GemmTile<T> tile;
  for (std::int64_t p = 0; p < piece.k; p += plan.block_depth) {
    tile.depth = std::min(plan.block_depth, piece.k - p);
    tile.accumulate = p > 0;
    if (plan.pack_a) {
      kernels.pack_strips(piece.a.from(0, p), piece.m, tile.depth, strips,
                          strip_size * kernels.tile_rows);
    }
    for (std::int64_t begin = 0, end = 0; begin < piece.n; begin = end) {
      end = std::min(piece.n, begin + block_width);
      if (kernels.tile_vectors > 2 && end < piece.n && piece.n - end <= lanes) end -= lanes;
      std::uintptr_t ahead = 0;
      std::int64_t lines = 0;
      if (piece.b.column_stride == 1) {
        if (end < piece.n) {
          ahead = address(piece.b.at(p, end));
          lines = ceil_div(std::min(block_width, piece.n - end), kLine) + 1;
        } else if (p + tile.depth < piece.k) {
          ahead = address(piece.b.at(p + tile.depth, 0));
          lines = ceil_div(std::min(block_width, piece.n), kLine) + 1;
        }
      }
      for (std::int64_t i = 0; i < piece.m; i += kernels.tile_rows) {
        tile.rows = std::min(kernels.tile_rows, piece.m - i);
        tile.a = plan.pack_a ? MatrixView<const T>{strips + i * strip_size, 1, kernels.tile_rows}
                             : piece.a.from(i, p);
        for (std::int64_t j = begin; j < end; j += panel_width) {
          tile.columns = std::min(panel_width, end - j);
          const std::int64_t vectors = (tile.columns + lanes - 1) >> lane_shift;
          const std::int64_t width = vectors * lanes;
          T* const panel = panels + (j - begin) * tile.depth;
          auto multiply = kernels.outer[tile.rows - 1][vectors - 1];
          tile.b = {panel, width};
          tile.c = piece.c.from(i, j);
          tile.ahead = address(panel);
          tile.ahead_stride = 0;
          if (i == 0) {
            const MatrixView<const T> b = piece.b.from(p, j);
            if (b.column_stride != 1 || tile.columns != width) {
              kernels.copy(b, tile.depth, tile.columns, {panel, width}, width);
            } else {
              tile.b = b;
              tile.b_copy = panel;
              if (piece.m > tile.rows) multiply = kernels.outer_copying[vectors - 1];
            }
          } else if (lines > 0) {
            tile.ahead = ahead;
            tile.ahead_stride = piece.b.row_stride * kSize;
            ahead += kAlignment;
            --lines;
          }
          multiply(tile);
        }
      }
    }
  }
}

// One side of the result, cut into nearly equal parts at multiples of `unit`.
struct Cut {
  std::int64_t size;
  std::int64_t unit;
  std::int64_t parts = 1;

  std::int64_t units() const { return ceil_div(size, unit); }
  std::int64_t longest() const { return ceil_div(units(), parts) * unit; }
  std::int64_t start(std::int64_t part) const {
    return std::min(size, units() * part / parts * unit);
  }
};

// The grid of at most `threads` cells whose slowest cell finishes first.
std::pair<Cut, Cut> choose_grid(Cut rows, Cut columns, std::int64_t threads) {
  std::pair best{rows, columns};
  std::int64_t least = std::numeric_limits<std::int64_t>::max();
  for (rows.parts = std::min(threads, rows.units()); rows.parts > 0; --rows.parts) {
    columns.parts = std::min(threads / rows.parts, columns.units());
    const std::int64_t cost = (rows.longest() + kFetchCost) * (columns.longest() + kFetchCost);
    if (cost < least) {
      least = cost;
      best = {rows, columns};
    }
  }
  return best;
}

template <class T>
MatrixView<const T> operand(const std::byte* data, std::int64_t stride, bool transpose) {
  const MatrixView<const T> stored{reinterpret_cast<const T*>(data), stride};
  return transpose ? stored.transposed() : stored;
}

template <class T>
void multiply(const GemmShape& shape, const std::byte* a_data, const std::byte* b_data,
              std::byte* c_data, const Workers& workers) {
  MatrixView<T> c{reinterpret_cast<T*>(c_data), shape.c_stride};
  if (is_empty(shape)) {
    for (std::int64_t i = 0; i < shape.m && shape.n > 0; ++i) std::fill_n(c.at(i, 0), shape.n, T{});
    return;
  }
  const GemmKernels<T>& kernels = gemm_kernels<T>();
  const Plan plan = make_plan<T>(shape);
  MatrixView<const T> a = operand<T>(a_data, shape.a_stride, shape.transpose_a);
  MatrixView<const T> b = operand<T>(b_data, shape.b_stride, shape.transpose_b);
  if (plan.swapped) {
    a = std::exchange(b, a.transposed()).transposed();
    c = c.transposed();
  }
  const MatrixView<T> sums =
      plan.staged
          ? MatrixView<T>{reinterpret_cast<T*>(workers.shared_scratch()), plan.staged_stride}
          : c;

  const std::int64_t work = (plan.m + kFetchCost) * (plan.n + kFetchCost) * shape.k;
  const std::int64_t threads = std::clamp<std::int64_t>(work / kMinTaskWork, 1, workers.size());
  // Columns are cut at whole cache lines, so that threads seldom write to the same one.
  const auto grid =
      choose_grid({plan.m, plan.dot ? kernels.dot_rows : kernels.tile_rows},
                  {plan.n, plan.dot ? plan.n : kAlignment / std::int64_t{sizeof(T)}}, threads);
  Cut rows = grid.first;
  const Cut columns = grid.second;
  if (!plan.dot) rows.parts *= ceil_div(rows.longest(), plan.block_rows);

  workers.run(rows.parts * columns.parts, [&](std::int64_t task, std::byte* scratch) {
    // The pool's workers flush denormals, so the caller must too if its bits are to match.
    const FlushDenormals flush;
    const std::int64_t row_part = task % rows.parts;
    const std::int64_t column_part = task / rows.parts;
    const std::int64_t i = rows.start(row_part);
    const std::int64_t j = columns.start(column_part);
    const Piece<T> piece{.a = a.from(i, 0),
                         .b = b.from(0, j),
                         .c = sums.from(i, j),
                         .m = rows.start(row_part + 1) - i,
                         .n = columns.start(column_part + 1) - j,
                         .k = shape.k};
    if (plan.dot) {
      multiply_by_dots(kernels, plan, piece, reinterpret_cast<T*>(scratch));
    } else {
      multiply_by_outer_products(kernels, plan, piece, reinterpret_cast<T*>(scratch));
    }
    if (plan.staged) {
      kernels.copy({piece.c.data, 1, plan.staged_stride}, piece.n, piece.m,
                   c.from(i, j).transposed(), piece.m);
    }
  });
}

bool is_double(DType dtype) {
  if (dtype != DType::kFloat32 && dtype != DType::kFloat64) {
    invalid("a matrix product takes float32 or float64, not {}", dtype);
  }
  return dtype == DType::kFloat64;
}

}  // namespace

ScratchSize gemm_scratch(const GemmShape& shape) {
  return is_double(shape.dtype) ? scratch_size<double>(shape) : scratch_size<float>(shape);
}

void gemm(const GemmShape& shape, const std::byte* a, const std::byte* b, std::byte* c,
          const Workers& workers) {
  (is_double(shape.dtype) ? multiply<double> : multiply<float>)(shape, a, b, c, workers);
}

}  // namespace shardloop::cpu
