// Chooses how to compute a product, and shares it among threads. Every choice that affects
// rounding (the method, and the depth of a block) follows from the shape and the instruction set,
// so the bits do not depend on how the result is shared out.

#include "backend/cpu/gemm.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "backend/cpu/gemm_blocks.h"
#include "backend/cpu/gemm_kernels.h"
#include "core/cpu.h"
#include "core/errors.h"
#include "core/memory.h"
#include "core/shapes.h"

namespace shardloop::cpu {
namespace {

// A side shorter than this would leave too many lanes of an outer product empty.
constexpr std::int64_t kThin = 13;
// Dot products must be long enough to pay for summing their lanes.
constexpr std::int64_t kMinDotDepth = 64;
// Up to this many columns, packing a transposed a is a large part of the work.
constexpr std::int64_t kNarrow = 128;

// Costs, in multiply-adds. The least work that is worth handing to another thread:
constexpr std::int64_t kMinTaskWork = 200000;
// Fetching an element of an operand:
constexpr std::int64_t kFetchCost = 8;
// Sharing a row of c between threads, whose prefetchers then take lines from each other:
constexpr std::int64_t kSharedRowCost = 8192;

struct Plan {
  bool dot = false;      // Dot products, not outer products.
  bool swapped = false;  // Computes c' = b' a'. The members below describe that product.
  GemmProblem problem;
  GemmBlocking blocking;
  // If not zero, c' is staged in shared scratch, because outer products store contiguous rows.
  std::int64_t staged_stride = 0;
};

bool is_empty(const GemmShape& shape) { return shape.m == 0 || shape.n == 0 || shape.k == 0; }

Plan make_plan(const GemmShape& shape, std::int64_t element_bytes, bool large_l2) {
  Plan plan;
  if (shape.k >= kMinDotDepth) {
    // The other operand is read in place, so it must be contiguous along the depth.
    const bool thin_a = shape.m < kThin && shape.transpose_b;
    const bool thin_b = shape.n < kThin && !shape.transpose_a;
    plan.dot = thin_a || thin_b;
    plan.swapped = thin_a && (!thin_b || shape.m < shape.n);
  }
  // Swapped, a large transposed a is read in place and fills the vectors. The price is
  // transposing c, so c must be much the smaller.
  if (!plan.dot && !shape.accumulate && shape.transpose_a && shape.n <= kNarrow &&
      2 * shape.n <= shape.m && 4 * shape.n <= shape.k) {
    plan.swapped = true;
    plan.staged_stride = round_up(shape.m, kAlignment / element_bytes);
  }
  plan.problem = {.element_bytes = element_bytes,
                  .m = plan.swapped ? shape.n : shape.m,
                  .n = plan.swapped ? shape.m : shape.n,
                  .k = shape.k,
                  .transpose_a = plan.swapped ? !shape.transpose_b : shape.transpose_a,
                  .transpose_b = plan.swapped ? !shape.transpose_a : shape.transpose_b};
  plan.blocking =
      plan.dot ? block_dots(plan.problem) : block_outer_products(plan.problem, large_l2);
  return plan;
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
std::pair<Cut, Cut> choose_grid(Cut rows, Cut columns, std::int64_t depth, std::int64_t threads) {
  std::pair best{rows, columns};
  std::int64_t least = std::numeric_limits<std::int64_t>::max();
  for (rows.parts = std::min(threads, rows.units()); rows.parts > 0; --rows.parts) {
    columns.parts = std::min(threads / rows.parts, columns.units());
    const std::int64_t cost =
        (rows.longest() + kFetchCost) * (columns.longest() + kFetchCost) * depth +
        (columns.parts > 1 ? rows.longest() * kSharedRowCost : 0);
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
    if (shape.accumulate) return;
    for (std::int64_t i = 0; i < shape.m && shape.n > 0; ++i) std::fill_n(c.at(i, 0), shape.n, T{});
    return;
  }
  const GemmKernels<T>& kernels = gemm_kernels<T>();
  const Plan plan = make_plan(shape, sizeof(T), kernels.large_l2);
  MatrixView<const T> a = operand<T>(a_data, shape.a_stride, shape.transpose_a);
  MatrixView<const T> b = operand<T>(b_data, shape.b_stride, shape.transpose_b);
  if (plan.swapped) {
    a = std::exchange(b, a.transposed()).transposed();
    c = c.transposed();
  }
  const bool staged = plan.staged_stride != 0;
  const MatrixView<T> sums =
      staged ? MatrixView<T>{reinterpret_cast<T*>(workers.shared_scratch()), plan.staged_stride}
             : c;

  const std::int64_t m = plan.problem.m;
  const std::int64_t n = plan.problem.n;
  const std::int64_t work = (m + kFetchCost) * (n + kFetchCost) * shape.k;
  const std::int64_t threads = std::clamp<std::int64_t>(work / kMinTaskWork, 1, workers.size());
  // Columns are cut at whole cache lines, so that threads seldom write to the same one.
  const auto grid =
      choose_grid({m, plan.dot ? kernels.dot_rows : kernels.tile_rows},
                  {n, plan.dot ? n : kAlignment / std::int64_t{sizeof(T)}}, shape.k, threads);
  Cut rows = grid.first;
  const Cut columns = grid.second;
  // Each block of rows is a task, which also lets threads make up for one that is delayed.
  rows.parts *= ceil_div(rows.longest(), plan.blocking.rows);

  workers.run(rows.parts * columns.parts, [&](std::int64_t task, std::byte* scratch) {
    // The pool's workers flush denormals, so the caller must too if its bits are to match.
    const FlushDenormals flush;
    const std::int64_t row_part = task % rows.parts;
    const std::int64_t column_part = task / rows.parts;
    const std::int64_t i = rows.start(row_part);
    const std::int64_t j = columns.start(column_part);
    const GemmPiece<T> piece{.a = a.from(i, 0),
                             .b = b.from(0, j),
                             .c = sums.from(i, j),
                             .m = rows.start(row_part + 1) - i,
                             .n = columns.start(column_part + 1) - j,
                             .k = shape.k,
                             .accumulate = shape.accumulate};
    if (plan.dot) {
      multiply_by_dots(kernels, plan.blocking, piece, reinterpret_cast<T*>(scratch));
    } else {
      multiply_by_outer_products(kernels, plan.blocking, piece, reinterpret_cast<T*>(scratch));
    }
    if (staged) {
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
  const std::int64_t element_bytes = is_double(shape.dtype) ? sizeof(double) : sizeof(float);
  ScratchSize size;
  if (is_empty(shape)) return size;
  // Enough for whichever instruction set is chosen.
  for (const bool large_l2 : {false, true}) {
    const Plan plan = make_plan(shape, element_bytes, large_l2);
    const std::int64_t elements = plan.blocking.a_scratch + plan.blocking.b_scratch;
    size.shared = plan.problem.m * plan.staged_stride * element_bytes;
    size.per_task = std::max(size.per_task, elements * element_bytes);
  }
  return size;
}

void gemm(const GemmShape& shape, const std::byte* a, const std::byte* b, std::byte* c,
          const Workers& workers) {
  (is_double(shape.dtype) ? multiply<double> : multiply<float>)(shape, a, b, c, workers);
}

}  // namespace shardloop::cpu
