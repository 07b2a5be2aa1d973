// Loops over windows, vectorised along the channels.

#include "backend/cpu/kernels/window_loops.h"

#include <algorithm>
#include <cstring>

#include "core/shapes.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/kernels/window_loops.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backend/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace shardloop::cpu::HWY_NAMESPACE {
namespace {

using Index = std::int64_t;

// The taps of one axis that fall inside the input.
struct Taps {
  Index origin;  // Where tap 0 would be.
  Index begin = 0;
  Index end;

  Taps(const ir::WindowAxis& axis, Index output)
      : origin(output * axis.stride - axis.before), end(axis.size) {
    if (origin < 0) begin = std::min(end, ceil_div(-origin, axis.dilation));
    if (origin + (end - 1) * axis.dilation >= axis.input) {
      end = std::max(begin, origin < axis.input ? ceil_div(axis.input - origin, axis.dilation) : 0);
    }
  }
};

struct Pixel {
  Index index;
  Taps rows;
  Taps columns;
  Index origin;  // In elements of the input, like the steps between taps.
  Index row_step;
  Index column_step;
  Index width;  // Of the window.

  Index first_tap() const { return origin + rows.begin * row_step + columns.begin * column_step; }

  // Calls `visit(place in the input, number of the tap)`.
  template <class Visit>
  HWY_INLINE void for_each_tap(const Visit& visit) const {
    for (Index i = rows.begin; i < rows.end; ++i) {
      for (Index j = columns.begin; j < columns.end; ++j) {
        visit(origin + i * row_step + j * column_step, i * width + j);
      }
    }
  }
};

template <class Visit>
HWY_INLINE void for_each_pixel(const Sweep& sweep, const Visit& visit) {
  const ir::WindowAxis down = sweep.window.axes[0];
  const ir::WindowAxis across = sweep.window.axes[1];
  const Index channels = sweep.channels;
  const Index end = sweep.first + sweep.count;
  for (Index index = sweep.first; index < end;) {
    const Index line = index / across.output;
    const Taps rows(down, line % down.output);
    const Index top = (line / down.output * down.input + rows.origin) * across.input;
    for (Index x = index % across.output; x < across.output && index < end; ++x, ++index) {
      const Taps columns(across, x);
      visit(Pixel{index, rows, columns, (top + columns.origin) * channels,
                  down.dilation * across.input * channels, across.dilation * channels,
                  across.size});
    }
  }
}

// Calls `visit(first element, lanes in use)`.
template <class T, class Visit>
HWY_INLINE void for_each_vector(Index count, const Visit& visit) {
  Index i = 0;
  for (; i + kLanes<T> <= count; i += kLanes<T>) visit(i, kLanes<T>);
  if (i < count) visit(i, count - i);
}

template <class T>
struct Loops {
  static const T* in(const std::byte* bytes) { return reinterpret_cast<const T*>(bytes); }
  static T* out(std::byte* bytes) { return reinterpret_cast<T*>(bytes); }

  static HWY_INLINE void add_to(Vector<T> terms, T* to, Index lanes) {
    store_first(hn::Add(load_first(to, lanes), terms), to, lanes);
  }

  // The last elements go singly: the next run overlaps this one, and would wait for a masked store.
  static HWY_INLINE void add_run(const T* from, T* to, Index count) {
    Index i = 0;
    for (; i + kLanes<T> <= count; i += kLanes<T>) {
      add_to(hn::LoadU(Tag<T>(), from + i), to + i, kLanes<T>);
    }
    for (; i < count; ++i) to[i] += from[i];
  }

  static void add(const std::byte* from, std::byte* to, Index count) {
    add_run(in(from), out(to), count);
  }

  // Patches are written in order and in whole vectors, each run overwriting the last one's spill.
  static void unfold(const Sweep& sweep, const std::byte* a, const std::byte*, std::byte* patches) {
    const hn::ScalableTag<T> d;
    const auto lanes = static_cast<Index>(hn::Lanes(d));
    const auto [down, across] = sweep.window.axes;
    const Index channels = sweep.channels;
    const Index safe = sweep.batch * down.input * across.input * channels - lanes;
    const Index first_row = sweep.first_row;
    const Index end_row = first_row + sweep.rows;
    const Index taps_a_run = across.dilation == 1 ? across.size : 1;
    const T* x = in(a);
    T* to = out(patches);
    const auto zero = [&](Index count) HWY_ATTR {
      for (Index i = 0; i < count; i += lanes) hn::StoreU(hn::Zero(d), d, to + i);
      to += count;
    };
    const auto copy = [&](Index from, Index count) HWY_ATTR {
      if (from + count > safe) {
        std::memcpy(to, x + from, count * sizeof(T));
      } else {
        for (Index i = 0; i < count; i += lanes) hn::StoreU(hn::LoadU(d, x + from + i), d, to + i);
      }
      to += count;
    };
    for_each_pixel(sweep, [&](const Pixel& p) HWY_ATTR {
      for (Index i = first_row; i < end_row; ++i) {
        const bool inside = i >= p.rows.begin && i < p.rows.end;
        const Index end = inside ? p.columns.end : p.columns.begin;
        zero(p.columns.begin * channels);
        for (Index j = p.columns.begin; j < end; j += taps_a_run) {
          copy(p.origin + i * p.row_step + j * p.column_step,
               std::min(taps_a_run, end - j) * channels);
        }
        zero((p.width - end) * channels);
      }
    });
  }

  static void fold(const Sweep& sweep, const std::byte* a, const std::byte*, std::byte* dx) {
    const auto [down, across] = sweep.window.axes;
    const Index channels = sweep.channels;
    const Index taps_a_run = across.dilation == 1 ? across.size : 1;
    const Index rows = down.size;
    const T* patch = in(a);
    for_each_pixel(sweep, [&](const Pixel& p) HWY_ATTR {
      for (Index i = p.rows.begin; i < p.rows.end; ++i) {
        for (Index j = p.columns.begin; j < p.columns.end; j += taps_a_run) {
          add_run(patch + (i * p.width + j) * channels,
                  out(dx) + (p.origin + i * p.row_step + j * p.column_step),
                  std::min(taps_a_run, p.columns.end - j) * channels);
        }
      }
      patch += rows * p.width * channels;
    });
  }

  // Calls `visit(pixel, channel, place in the output, lanes)` for each vector of the output.
  template <class Visit>
  static HWY_INLINE void for_each_output(const Sweep& sweep, const Visit& visit) {
    const Index channels = sweep.channels;
    for_each_pixel(sweep, [&](const Pixel& p) SHARDLOOP_INLINE_LAMBDA {
      for_each_vector<T>(channels, [&](Index c, Index lanes) SHARDLOOP_INLINE_LAMBDA {
        visit(p, c, p.index * channels + c, lanes);
      });
    });
  }

  // Calls `take(place in the input, tap, mask)` with the lanes in which each tap is the best so
  // far.
  template <class Take>
  static HWY_INLINE Vector<T> find_largest(const T* x, const Pixel& p, Index lanes,
                                           const Take& take) {
    auto best = load_first(x + p.first_tap(), lanes);
    p.for_each_tap([&](Index at, Index tap) HWY_ATTR {
      const auto value = load_first(x + at, lanes);
      const auto better = hn::AndNot(hn::Le(value, best), hn::Eq(best, best));
      best = hn::IfThenElse(better, value, best);
      take(at, tap, better);
    });
    return best;
  }

  static void max_pool(const Sweep& sweep, const std::byte* x, const std::byte* values,
                       std::byte* y) {
    if (values == x) {
      for_each_output(
          sweep, [=](const Pixel& p, Index c, Index output, Index lanes) SHARDLOOP_INLINE_LAMBDA {
            const auto best = find_largest(in(x) + c, p, lanes, [](Index, Index, auto) HWY_ATTR {});
            store_first(best, out(y) + output, lanes);
          });
      return;
    }
    for_each_output(sweep, [=](const Pixel& p, Index c, Index output, Index lanes) HWY_ATTR {
      auto chosen = load_first(in(values) + p.first_tap() + c, lanes);
      find_largest(in(x) + c, p, lanes, [&](Index at, Index, auto better) HWY_ATTR {
        chosen = hn::IfThenElse(better, load_first(in(values) + at + c, lanes), chosen);
      });
      store_first(chosen, out(y) + output, lanes);
    });
  }

  template <bool kAdds>
  static void unpool(const Sweep& sweep, const std::byte* x, const std::byte* dy, std::byte* dx) {
    for_each_output(sweep, [=](const Pixel& p, Index c, Index output,
                               Index lanes) SHARDLOOP_INLINE_LAMBDA {
      const Tag<T> d;
      const hn::RebindToSigned<Tag<T>> integers;
      using Tap = hn::TFromD<decltype(integers)>;
      auto chosen = hn::Set(integers, static_cast<Tap>(p.rows.begin * p.width + p.columns.begin));
      find_largest(in(x) + c, p, lanes, [&](Index, Index tap, auto better) HWY_ATTR {
        chosen = hn::IfThenElse(hn::RebindMask(integers, better),
                                hn::Set(integers, static_cast<Tap>(tap)), chosen);
      });
      // Both forms add to zero, which turns -0 into 0.
      const auto g = hn::Add(load_first(in(dy) + output, lanes), hn::Zero(d));
      p.for_each_tap([&](Index at, Index tap) HWY_ATTR {
        const auto here = hn::Eq(chosen, hn::Set(integers, static_cast<Tap>(tap)));
        const auto share = hn::IfThenElseZero(hn::RebindMask(d, here), g);
        if constexpr (kAdds) {
          add_to(share, out(dx) + at + c, lanes);
        } else {
          store_first(share, out(dx) + at + c, lanes);
        }
      });
    });
  }

  static WindowLoops list() { return {unfold, fold, max_pool, unpool<false>, unpool<true>, add}; }
};

WindowLoops find_window_loops(DType dtype) {
  return dtype == DType::kFloat64 ? Loops<double>::list() : Loops<float>::list();
}

}  // namespace
}  // namespace shardloop::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shardloop::cpu {

HWY_EXPORT(find_window_loops);

WindowLoops window_loops(DType dtype) { return HWY_DYNAMIC_DISPATCH(find_window_loops)(dtype); }

}  // namespace shardloop::cpu
#endif
