#include "backend/cpu/kernels/recurrent_loops.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <numbers>

#include "core/memory.h"
#include "core/shapes.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/kernels/recurrent_loops.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backend/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace shardloop::cpu::HWY_NAMESPACE {
namespace {

using Floats = Vector<float>;
constexpr std::int64_t kFloatLanes = kLanes<float>;

// Products. A packed matrix is cut into bands of rows, and each band into panels that fit the
// first-level cache. A tile has a number of rows that divides the usual batches.

constexpr int kStepTileRows = kHas32Registers ? 8 : 4;
constexpr int kPanelVectors = 3;
constexpr std::int64_t kBandDepth = 256;
// The rows that pass one panel before the next is taken.
constexpr std::int64_t kPassRows = 64;

std::int64_t panel_width(std::int64_t columns_left) {
  const std::int64_t vectors = ceil_div(columns_left, kFloatLanes);
  // Two and two are faster than three and one.
  return kFloatLanes * (vectors == 4 ? 2 : std::min<std::int64_t>(vectors, kPanelVectors));
}

void pack_panels(MatrixView<const float> from, const PackedMatrix& to) {
  const auto copy = gemm_kernels<float>().copy;
  float* panel = to.data;
  for (std::int64_t p = 0; p < to.rows; p += kBandDepth) {
    const std::int64_t depth = std::min(kBandDepth, to.rows - p);
    for (std::int64_t j = 0, width = 0; j < to.columns; j += width, panel += depth * width) {
      width = panel_width(to.columns - j);
      copy(from.from(p, j), depth, std::min(width, to.columns - j), {panel, width}, width);
    }
  }
}

// Spreads the fetching of some memory evenly over a number of calls.
class Fetcher {
 public:
  Fetcher(const std::array<Upcoming, 3>& all, std::int64_t calls)
      : part_(all.data()), end_(all.data() + all.size()) {
    std::int64_t lines = 0;
    for (const Upcoming& part : all) lines += part.rows * ceil_div(part.columns, kLine);
    lines_each_ = ceil_div(lines, calls);
  }

  void fetch_some() {
    for (std::int64_t left = lines_each_; left > 0 && part_ != end_;) {
      if (row_ == part_->rows) {
        ++part_;
        row_ = 0;
        continue;
      }
      const float* row = part_->data + row_ * part_->row_stride;
      for (; left > 0 && column_ < part_->columns; --left, column_ += kLine) {
        fetch_line(reinterpret_cast<std::uintptr_t>(row + column_));
      }
      if (column_ < part_->columns) return;
      column_ = 0;
      ++row_;
    }
  }

 private:
  static constexpr std::int64_t kLine = kAlignment / sizeof(float);

  const Upcoming* part_;
  const Upcoming* end_;
  std::int64_t row_ = 0;
  std::int64_t column_ = 0;
  std::int64_t lines_each_ = 0;
};

struct PanelPass {
  Fetcher fetcher;
  MatrixView<const float> a;
  const float* panel = nullptr;
  MatrixView<const float> start;
  MatrixView<float> c;
  std::int64_t depth = 0;
  std::int64_t columns = 0;
  // Between them, the tiles fetch the next panel: weights seldom fit the second-level cache.
  std::uintptr_t next_panel = 0;
  std::int64_t next_panel_step = 0;
};

template <int kRows, int kVectors>
HWY_NOINLINE void multiply_panel(PanelPass& pass, std::int64_t row) {
  const Tag<float> d;
  pass.fetcher.fetch_some();
  Floats sums[kRows][kVectors];
  SHARDLOOP_UNROLL
  for (int i = 0; i < kRows; ++i) {
    const float* c = pass.c.data + (row + i) * pass.c.row_stride;
    SHARDLOOP_UNROLL
    for (int j = 0; j < kVectors; ++j) {
      sums[i][j] = hn::Zero(d);
      __builtin_prefetch(c + j * kFloatLanes);
    }
  }
  const std::int64_t stride = pass.a.row_stride;
  const std::int64_t step = pass.next_panel_step;
  const float* a = pass.a.data + row * stride;
  const float* b = pass.panel;
  std::uintptr_t next = pass.next_panel;
  for (const float* end = a + pass.depth; a != end; ++a, b += kVectors * kFloatLanes) {
    fetch_line(next);
    next += step;
    Floats weights[kVectors];
    SHARDLOOP_UNROLL
    for (int j = 0; j < kVectors; ++j) weights[j] = hn::Load(d, b + j * kFloatLanes);
    SHARDLOOP_UNROLL
    for (int i = 0; i < kRows; ++i) {
      const Floats factor = hn::Set(d, a[i * stride]);
      SHARDLOOP_UNROLL
      for (int j = 0; j < kVectors; ++j) sums[i][j] = hn::MulAdd(factor, weights[j], sums[i][j]);
    }
  }
  pass.next_panel = next;

  const MatrixView<const float> start = pass.start;
  const MatrixView<float> c = pass.c;
  const std::int64_t last_count = pass.columns - (kVectors - 1) * kFloatLanes;
  SHARDLOOP_UNROLL
  for (int i = 0; i < kRows; ++i) {
    SHARDLOOP_UNROLL
    for (int j = 0; j < kVectors; ++j) {
      const std::int64_t count = j == kVectors - 1 ? last_count : kFloatLanes;
      Floats sum = sums[i][j];
      if (start.data != nullptr) {
        const float* from = start.data + (row + i) * start.row_stride + j * kFloatLanes;
        sum = hn::Add(sum, load_first(from, count));
      }
      store_first(sum, c.data + (row + i) * c.row_stride + j * kFloatLanes, count);
    }
  }
}

// Rows that are left over go to tiles of half the height, and so on.
template <int kVectors, int kRows = kStepTileRows>
HWY_INLINE void pass_panel(PanelPass& pass, std::int64_t row, std::int64_t end) {
  for (; row + kRows <= end; row += kRows) multiply_panel<kRows, kVectors>(pass, row);
  if constexpr (kRows > 1) pass_panel<kVectors, kRows / 2>(pass, row, end);
}

void multiply_packed(const PackedProduct& product) {
  const PackedMatrix& b = product.b;
  const std::int64_t bands = std::max<std::int64_t>(ceil_div(b.rows, kBandDepth), 1);
  const std::int64_t all_tiles = bands * ceil_div(b.columns, kPanelVectors * kFloatLanes) *
                                 ceil_div(product.rows, kStepTileRows);
  PanelPass pass{.fetcher = {product.upcoming, std::max<std::int64_t>(all_tiles, 1)}};
  for (std::int64_t i = 0; i < product.rows; i += kPassRows) {
    const std::int64_t end = std::min(product.rows, i + kPassRows);
    pass.next_panel_step =
        ceil_div(kPanelVectors * sizeof(Floats), ceil_div(end - i, kStepTileRows));
    pass.panel = b.data;
    for (std::int64_t p = 0; p < bands * kBandDepth; p += kBandDepth) {
      pass.a = product.a.from(0, p);
      pass.depth = std::min(kBandDepth, b.rows - p);
      const MatrixView<const float> start =
          p == 0 ? product.start : MatrixView<const float>{product.c.data, product.c.row_stride};
      for (std::int64_t j = 0, width = 0; j < b.columns; j += width) {
        width = panel_width(b.columns - j);
        const float* following = pass.panel + pass.depth * width;
        const bool last = j + width >= b.columns && p + pass.depth == b.rows;
        pass.next_panel = reinterpret_cast<std::uintptr_t>(last ? b.data : following);
        pass.columns = b.columns - j;
        pass.start = start.data != nullptr ? start.from(0, j) : start;
        pass.c = product.c.from(0, j);
        if (width == kFloatLanes) {
          pass_panel<1>(pass, i, end);
        } else if (width == 2 * kFloatLanes) {
          pass_panel<2>(pass, i, end);
        } else {
          pass_panel<kPanelVectors>(pass, i, end);
        }
        pass.panel = following;
      }
    }
  }
}

// Cells.

HWY_INLINE Floats splat(float number) { return hn::Set(Tag<float>(), number); }

// Unlike Min and Max, it passes NaN on with every instruction set.
HWY_INLINE Floats clamped(Floats x, float low, float high) {
  x = hn::IfThenElse(hn::Lt(x, splat(low)), splat(low), x);
  return hn::IfThenElse(hn::Gt(x, splat(high)), splat(high), x);
}

// exp(x) - 1. Gates saturate long before it could overflow, which makes it half the work of
// Highway's.
HWY_INLINE Floats gate_expm1(Floats x) {
  const Tag<float> d;
  const Tag<std::int32_t> bits;
  x = clamped(x, -87, 87);
  // Adding this leaves the biased exponent of the nearest power of two in the last bits.
  const Floats shift = splat(0x1.8p23F + 127);
  const Floats shifted = hn::MulAdd(x, splat(std::numbers::log2e_v<float>), shift);
  const Floats power = hn::BitCast(d, hn::ShiftLeft<23>(hn::BitCast(bits, shifted)));
  const Floats rest = hn::NegMulAdd(hn::Sub(shifted, shift), splat(std::numbers::ln2_v<float>), x);
  // Taylor's series, to the last bit for a `rest` of at most ln(2) / 2.
  Floats series = splat(1.0F / 5040);
  SHARDLOOP_UNROLL
  for (const float coefficient : {1.0F / 720, 1.0F / 120, 1.0F / 24, 1.0F / 6, 0.5F, 1.0F}) {
    series = hn::MulAdd(series, rest, splat(coefficient));
  }
  return hn::MulAdd(hn::Mul(power, rest), series, hn::Sub(power, splat(1)));
}

HWY_INLINE Floats cell_tanh(Floats x) {
  const Floats grown = gate_expm1(hn::Add(x, x));
  return hn::Div(grown, hn::Add(grown, splat(2)));
}

HWY_INLINE Floats tanh_slope(Floats y) { return hn::NegMulAdd(y, y, splat(1)); }

HWY_INLINE Floats gate_slope(Floats y, bool hard) {
  const Floats slope = hn::NegMulAdd(y, y, y);
  return hard ? hn::IfThenElseZero(hn::Gt(slope, splat(0)), splat(0.2F)) : slope;
}

// One vector's place in each block of a row.
struct UnitSpan {
  std::int64_t units;
  std::int64_t first;
  std::int64_t count;

  HWY_INLINE Floats get(const float* row, int block = 0) const {
    return load_first(row + block * units + first, count);
  }
  HWY_INLINE void put(Floats value, float* row, int block = 0) const {
    store_first(value, row + block * units + first, count);
  }
};

// The row is a copy, so that stores cannot seem to change it.
template <void (*kStep)(const CellRow&, UnitSpan)>
HWY_FLATTEN void each_unit(const CellRow& given) {
  const CellRow row = given;
  std::int64_t first = 0;
  for (; first + kFloatLanes <= row.units; first += kFloatLanes) {
    kStep(row, {row.units, first, kFloatLanes});
  }
  if (first < row.units) kStep(row, {row.units, first, row.units - first});
}

// Going forward a cell is several short loops, since the processor overlaps the iterations of
// those better than it would one long chain.
template <void (*... kSteps)(const CellRow&, UnitSpan)>
void in_turn(const CellRow& row) {
  (each_unit<kSteps>(row), ...);
}

HWY_INLINE Floats opened(Floats x, bool hard) {
  if (hard) return clamped(hn::MulAdd(x, splat(0.2F), splat(0.5F)), 0, 1);
  return hn::Div(splat(1), hn::Add(gate_expm1(hn::Neg(x)), splat(2)));
}

template <int kBlock>
HWY_INLINE void open_gate(const CellRow& row, UnitSpan at) {
  at.put(opened(at.get(row.gates, kBlock), row.hard_gates), row.gates, kBlock);
}

template <int kBlock>
HWY_INLINE void squash_gate(const CellRow& row, UnitSpan at) {
  at.put(cell_tanh(at.get(row.gates, kBlock)), row.gates, kBlock);
}

HWY_INLINE void simple_output(const CellRow& row, UnitSpan at) {
  at.put(at.get(row.gates), row.output);
}

HWY_INLINE void simple_back(const CellRow& row, UnitSpan at) {
  at.put(hn::Mul(at.get(row.output), tanh_slope(at.get(row.gates))), row.slopes);
  at.put(splat(0), row.output);
}

// A GRU saves its update gate, reset gate and candidate, and then any product that it resets.

HWY_INLINE void gru_join(const CellRow& row, UnitSpan at) {
  at.put(hn::Add(at.get(row.gates, 0), at.get(row.inner, 0)), row.gates, 0);
  at.put(hn::Add(at.get(row.gates, 1), at.get(row.inner, 1)), row.gates, 1);
}

HWY_INLINE void gru_reset_product(const CellRow& row, UnitSpan at) {
  const Floats product = at.get(row.inner, 2);
  at.put(hn::MulAdd(at.get(row.gates, 1), product, at.get(row.gates, 2)), row.gates, 2);
  at.put(product, row.gates, 3);
}

HWY_INLINE void gru_reset_state(const CellRow& row, UnitSpan at) {
  at.put(hn::Mul(at.get(row.gates, 1), at.get(row.output)), row.inner);
}

HWY_INLINE void gru_update(const CellRow& row, UnitSpan at) {
  const Floats update = at.get(row.gates, 0);
  const Floats taken = hn::Mul(hn::Sub(splat(1), update), at.get(row.gates, 2));
  at.put(hn::MulAdd(update, at.get(row.output), taken), row.output);
}

HWY_INLINE void gru_update_back(const CellRow& row, UnitSpan at) {
  const Floats gradient = at.get(row.output);
  const Floats update = at.get(row.gates, 0);
  const Floats candidate = at.get(row.gates, 2);
  const Floats by_update = hn::Mul(gradient, hn::Sub(at.get(row.previous), candidate));
  const Floats by_candidate = hn::Mul(gradient, hn::Sub(splat(1), update));
  at.put(hn::Mul(gradient, update), row.output);
  at.put(hn::Mul(by_update, gate_slope(update, row.hard_gates)), row.slopes, 0);
  at.put(hn::Mul(by_candidate, tanh_slope(candidate)), row.slopes, 2);
}

HWY_INLINE void gru_reset_product_back(const CellRow& row, UnitSpan at) {
  const Floats gradient = at.get(row.slopes, 2);
  const Floats reset = at.get(row.gates, 1);
  const Floats by_reset = hn::Mul(gradient, at.get(row.gates, 3));
  at.put(hn::Mul(by_reset, gate_slope(reset, row.hard_gates)), row.slopes, 1);
  at.put(hn::Mul(gradient, reset), row.slopes, 3);
}

// It leaves the state after its reset, for the gradient of the weights.
HWY_INLINE void gru_reset_state_back(const CellRow& row, UnitSpan at) {
  const Floats gradient = at.get(row.inner);
  const Floats reset = at.get(row.gates, 1);
  const Floats previous = at.get(row.previous);
  at.put(hn::Mul(hn::Mul(gradient, previous), gate_slope(reset, row.hard_gates)), row.slopes, 1);
  at.put(hn::MulAdd(gradient, reset, at.get(row.output)), row.output);
  at.put(hn::Mul(reset, previous), row.inner);
}

// An LSTM saves its four gates, and its memory before the step.

HWY_INLINE Floats lstm_memory(const CellRow& row, UnitSpan at, Floats before) {
  return hn::MulAdd(at.get(row.gates, 1), before,
                    hn::Mul(at.get(row.gates, 0), at.get(row.gates, 2)));
}

HWY_INLINE void lstm_update(const CellRow& row, UnitSpan at) {
  const Floats before = at.get(row.memory);
  const Floats memory = lstm_memory(row, at, before);
  at.put(hn::Mul(at.get(row.gates, 3), cell_tanh(memory)), row.output);
  at.put(before, row.gates, 4);
  at.put(memory, row.memory);
}

HWY_INLINE void lstm_back(const CellRow& row, UnitSpan at) {
  const bool hard = row.hard_gates;
  const Floats input = at.get(row.gates, 0);
  const Floats forget = at.get(row.gates, 1);
  const Floats candidate = at.get(row.gates, 2);
  const Floats shown = at.get(row.gates, 3);
  const Floats before = at.get(row.gates, 4);
  const Floats squashed = cell_tanh(lstm_memory(row, at, before));
  const Floats by_output = at.get(row.output);
  const Floats by_memory =
      hn::MulAdd(hn::Mul(by_output, shown), tanh_slope(squashed), at.get(row.memory));
  at.put(hn::Mul(hn::Mul(by_memory, candidate), gate_slope(input, hard)), row.slopes, 0);
  at.put(hn::Mul(hn::Mul(by_memory, before), gate_slope(forget, hard)), row.slopes, 1);
  at.put(hn::Mul(hn::Mul(by_memory, input), tanh_slope(candidate)), row.slopes, 2);
  at.put(hn::Mul(hn::Mul(by_output, squashed), gate_slope(shown, hard)), row.slopes, 3);
  at.put(hn::Mul(by_memory, forget), row.memory);
  at.put(splat(0), row.output);
}

void add_floats(const float* from, float* to, std::int64_t count) {
  for (std::int64_t first = 0; first < count; first += kFloatLanes) {
    const UnitSpan at{count, first, count - first};
    at.put(hn::Add(at.get(to), at.get(from)), to);
  }
}

CellLoops cell_loops(CellKind kind) {
  switch (kind) {
    case CellKind::kSimple: return {in_turn<squash_gate<0>, simple_output>, in_turn<simple_back>};
    case CellKind::kGru:
      return {in_turn<gru_join, open_gate<0>, open_gate<1>, gru_reset_product, squash_gate<2>,
                      gru_update>,
              in_turn<gru_update_back, gru_reset_product_back>};
    case CellKind::kGruResetBefore:
      return {in_turn<open_gate<0>, open_gate<1>, gru_reset_state>, in_turn<gru_update_back>,
              in_turn<squash_gate<2>, gru_update>, in_turn<gru_reset_state_back>};
    case CellKind::kLstm:
      return {in_turn<open_gate<0>, open_gate<1>, squash_gate<2>, open_gate<3>, lstm_update>,
              in_turn<lstm_back>};
  }
  return {};
}

RecurrentLoops find_recurrent_loops(CellKind kind) {
  return {cell_loops(kind), pack_panels, multiply_packed, add_floats};
}

}  // namespace
}  // namespace shardloop::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shardloop::cpu {

HWY_EXPORT(find_recurrent_loops);

RecurrentLoops recurrent_loops(CellKind kind) {
  return HWY_DYNAMIC_DISPATCH(find_recurrent_loops)(kind);
}

}  // namespace shardloop::cpu
#endif
