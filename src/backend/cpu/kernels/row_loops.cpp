// Vectorised along a row. The formulas follow those of ops/update_ops.cpp, which are their test.

#include "backend/cpu/kernels/row_loops.h"

#include <algorithm>
#include <cmath>
#include <utility>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/kernels/row_loops.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace shardloop::cpu::HWY_NAMESPACE {
namespace {

using Index = std::int64_t;
using ir::RowRule;
using ir::RowUpdate;

constexpr Index kLineFloats = 16;
// About as many cache lines as a core can wait for at once, and a few more.
constexpr Index kLinesAhead = 48;
// The processor's own prefetcher finds the rest of a longer row.
constexpr Index kMostFloatsFetched = 8 * kLineFloats;

Index rows_ahead(Index width, Index arrays) {
  const Index lines = (std::min(width, kMostFloatsFetched) + kLineFloats - 1) / kLineFloats;
  return std::max<Index>(kLinesAhead / (lines * arrays), 4);
}

HWY_INLINE void fetch_row(const float* row, Index width) {
  const Index floats = std::min(width, kMostFloatsFetched);
  for (Index i = 0; i < floats; i += kLineFloats) __builtin_prefetch(row + i);
  if (width % kLineFloats != 0) __builtin_prefetch(row + floats - 1);
}

template <class Body>
HWY_INLINE void along_row(Index width, const Body& body) {
#pragma omp simd
  for (Index i = 0; i < width; ++i) body(i);
}

HWY_INLINE void add_scaled_row(float* sum, const float* row, float scale, Index width, bool first) {
  if (first) {
    along_row(width, [=](Index i) HWY_ATTR { sum[i] = scale * row[i]; });
  } else {
    along_row(width, [=](Index i) HWY_ATTR { sum[i] += scale * row[i]; });
  }
}

void look_up_rows(const float* table, Index width, const RowBags& bags, Index begin, Index end,
                  float* sums) {
  const Index ahead = rows_ahead(width, 1);
  const Index last = bags.start(end);
  for (Index bag = begin; bag < end; ++bag) {
    float* sum = sums + bag * width;
    const Index first = bags.start(bag);
    const Index stop = bags.start(bag + 1);
    if (first == stop) std::fill_n(sum, width, 0.0F);
    for (Index i = first; i < stop; ++i) {
      if (i + ahead < last) fetch_row(table + bags.ids[i + ahead] * width, width);
      add_scaled_row(sum, table + bags.ids[i] * width, bags.scales[i], width, i == first);
    }
  }
}

// NaN passes through.
HWY_INLINE void limit_row(float* x, Index width, const std::array<float, 2>& limits) {
  const float low = limits[0];
  const float high = limits[1];
  if (std::isinf(low) && std::isinf(high)) return;
  along_row(width, [=](Index i) HWY_ATTR {
    const float raised = x[i] < low ? low : x[i];
    x[i] = raised > high ? high : raised;
  });
}

// `x` moved toward zero by `amount`, but not past it.
HWY_INLINE float shrunk(float x, float amount) {
  const float size = std::fabs(x) - amount;
  return size <= 0 ? 0.0F : std::copysign(size, x);
}

// One row of the table and its slots, with its gradient.
struct RowState {
  float* w;
  float* a;
  float* b;
  const float* g;
  Index width;
};

HWY_INLINE void adam_row(const RowUpdate& update, float rate, RowState row) {
  const float new_m = 1 - update.settings[0];
  const float new_v = 1 - update.settings[1];
  const float epsilon = update.settings[2];
  const bool inside = update.has(RowUpdate::kVariant);
  const float under_root = inside ? epsilon * epsilon : 0;
  const float after_root = inside ? 0 : epsilon;
  along_row(row.width, [=](Index i) HWY_ATTR {
    const float g = row.g[i];
    const float m = row.a[i] += (g - row.a[i]) * new_m;
    const float v = row.b[i] += (g * g - row.b[i]) * new_v;
    row.w[i] -= m * rate / (std::sqrt(v + under_root) + after_root);
  });
}

template <class Power>
HWY_INLINE void ftrl_row(const RowUpdate& update, float rate, RowState row, const Power& power) {
  const bool scaled = update.has(RowUpdate::kVariant);
  const float times = scaled ? rate : 1;
  const float over = scaled ? 1 : rate;
  const float l1 = update.settings[1] * times;
  const float penalty = 2 * update.settings[2] * times + update.settings[3] / over;
  along_row(row.width, [=](Index i) HWY_ATTR {
    const float g = row.g[i];
    const float before = power(row.a[i]);
    const float after = power(row.a[i] += g * g);
    const float linear = row.b[i] += g * times - (after - before) / over * row.w[i];
    const float pull = shrunk(-linear, l1);
    row.w[i] = pull == 0 ? 0.0F : pull / (after / over + penalty);
  });
}

HWY_INLINE void follow_rule(const RowUpdate& update, float rate, RowState row) {
  const float first = update.settings[0];
  const float second = update.settings[1];
  const float third = update.settings[2];
  const bool variant = update.has(RowUpdate::kVariant);
  switch (update.rule) {
    case RowRule::kSgd:
      return along_row(row.width, [=](Index i) HWY_ATTR { row.w[i] -= row.g[i] * rate; });
    case RowRule::kAdagrad:
      return along_row(row.width, [=](Index i) HWY_ATTR {
        const float g = row.g[i];
        const float total = row.a[i] += g * g;
        row.w[i] -= g * rate / std::sqrt(total);
      });
    case RowRule::kProximalAdagrad:
      return along_row(row.width, [=](Index i) HWY_ATTR {
        const float g = row.g[i];
        const float own_rate = rate / std::sqrt(row.a[i] += g * g);
        row.w[i] = shrunk(row.w[i] - g * own_rate, own_rate * first) / (1 + own_rate * second);
      });
    case RowRule::kMomentum:
      return along_row(row.width, [=](Index i) HWY_ATTR {
        const float g = row.g[i];
        const float velocity = row.a[i] = row.a[i] * first + g;
        row.w[i] -= variant ? g * rate + velocity * first * rate : velocity * rate;
      });
    case RowRule::kRmsProp:
      return along_row(row.width, [=](Index i) HWY_ATTR {
        const float g = row.g[i];
        const float square = row.a[i] += (g * g - row.a[i]) * (1 - first);
        const float step = row.b[i] = row.b[i] * second + g * rate / std::sqrt(square + third);
        row.w[i] -= step;
      });
    case RowRule::kAdam: return adam_row(update, rate, row);
    case RowRule::kFtrl:
      if (first == -0.5F) {
        return ftrl_row(update, rate, row, [](float x) HWY_ATTR { return std::sqrt(x); });
      }
      return ftrl_row(update, rate, row, [=](float x) HWY_ATTR { return std::pow(x, -first); });
  }
}

void update_one_row(const RowTarget& target, Index row, float* gradient) {
  const RowUpdate& update = target.update;
  const Index width = target.width;
  const auto part = [&](int variable) HWY_ATTR {
    float* all = target.variables[variable];
    return all != nullptr ? all + row * width : nullptr;
  };
  float* w = target.variables[0] + row * width;
  limit_row(gradient, width, update.gradient_limits);
  if (update.weight_decay != 0) {
    const float share =
        update.weight_decay * (update.has(RowUpdate::kDecayFollowsRate) ? target.rate : 1);
    along_row(width, [=](Index i) HWY_ATTR { w[i] -= share * w[i]; });
  }
  follow_rule(update, target.rate, {w, part(1), part(2), gradient, width});
  limit_row(w, width, update.weight_limits);
}

void update_unused_row(const RowTarget& target, Index row, float* scratch) {
  std::fill_n(scratch, target.width, 0.0F);
  update_one_row(target, row, scratch);
}

HWY_INLINE const float* gradient_of(const RowTarget& target, const RowUse& use) {
  return target.gradients[use.source] + use.bag * target.width;
}

// With the sum of these uses' gradients.
HWY_INLINE void update_with(const RowTarget& target, const RowUse* begin, const RowUse* end,
                            float* sum) {
  for (const RowUse* use = begin; use < end; ++use) {
    add_scaled_row(sum, gradient_of(target, *use), use->scale, target.width, use == begin);
  }
  update_one_row(target, begin->row, sum);
}

Index owner_of_row(const RowTarget& target, Index row) {
  if (!target.update.has(RowUpdate::kOwnedInBlocks)) return row % target.replicas;
  const Index least = target.rows / target.replicas;
  const Index longer = target.rows % target.replicas;
  return row < longer * (least + 1) ? row / (least + 1) : (row - longer) / least;
}

// One update for each replica that uses the row, from its owner on.
void update_in_turn(const RowTarget& target, const RowUse* begin, const RowUse* end, float* sum) {
  const auto features = static_cast<std::uint32_t>(target.gradients.size()) / target.replicas;
  const Index owners_first = owner_of_row(target, begin->row) * features;
  const RowUse* start = begin;
  while (start < end && start->source < owners_first) ++start;
  for (auto [from, stop] : {std::pair(start, end), std::pair(begin, start)}) {
    for (const RowUse* next = from; from < stop; from = next) {
      while (next < stop && next->source / features == from->source / features) ++next;
      update_with(target, from, next, sum);
    }
  }
}

void update_used_rows(const RowTarget& target, std::span<const RowUse> uses, float* scratch) {
  const Index width = target.width;
  const int variables = 1 + target.update.slots();
  const bool accumulates = target.update.has(RowUpdate::kAccumulates);
  const Index ahead = rows_ahead(width, variables);
  const RowUse* const end = uses.data() + uses.size();
  for (const RowUse *from = uses.data(), *next = from; from < end; from = next) {
    for (; next < end && next->row == from->row; ++next) {
      if (end - next <= ahead) continue;
      const RowUse& later = next[ahead];
      fetch_row(gradient_of(target, later), width);
      for (int i = 0; i < variables; ++i) fetch_row(target.variables[i] + later.row * width, width);
    }
    if (accumulates || next == from + 1) {
      update_with(target, from, next, scratch);
    } else {
      update_in_turn(target, from, next, scratch);
    }
  }
}

RowLoops find_row_loops() { return {look_up_rows, update_used_rows, update_unused_row}; }

}  // namespace
}  // namespace shardloop::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shardloop::cpu {

HWY_EXPORT(find_row_loops);

RowLoops row_loops() { return HWY_DYNAMIC_DISPATCH(find_row_loops)(); }

}  // namespace shardloop::cpu
#endif
