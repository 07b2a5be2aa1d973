// Filters and outputs are taken as polynomials, and evaluated at 0, a, -a, b, -b and infinity. The
// inputs go through the transpose of the interpolation at those points.

#include "backend/cpu/kernels/winograd_loops.h"

#include <array>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/kernels/winograd_loops.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backend/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace shardloop::cpu::HWY_NAMESPACE {
namespace {

struct Winograd {
  using Index = std::int64_t;
  using V = Vector<float>;
  static constexpr int kSide = WinogradTile::kSide;

  // These round about as well as a plain sum does. With 1 and 2 the error is four times as large.
  static constexpr float kA = 0.75F;
  static constexpr float kB = 1.5F;
  static constexpr float kAA = kA * kA;
  static constexpr float kBB = kB * kB;
  // The interpolation divides by these. The filter bears that, being transformed least often.
  static constexpr std::array<float, kSide> kDivisors{kAA * kBB,           2 * kAA*(kAA - kBB),
                                                      2 * kAA*(kAA - kBB), 2 * kBB*(kBB - kAA),
                                                      2 * kBB*(kBB - kAA), 1};

  static HWY_INLINE V times(float factor, V x) { return hn::Mul(hn::Set(Tag<float>(), factor), x); }
  static HWY_INLINE V plus(V sum, float factor, V x) {
    return hn::MulAdd(hn::Set(Tag<float>(), factor), x, sum);
  }

  // The transforms of one line.
  struct Inputs {
    static constexpr int kFrom = kSide;
    static constexpr int kTo = kSide;
    static HWY_INLINE void apply(const V (&x)[kFrom], V (&y)[kTo]) {
      y[0] = plus(plus(x[4], -kAA - kBB, x[2]), kAA * kBB, x[0]);
      y[5] = plus(plus(x[5], -kAA - kBB, x[3]), kAA * kBB, x[1]);
      both_signs(plus(x[4], -kBB, x[2]), kA, plus(x[3], -kBB, x[1]), y + 1);
      both_signs(plus(x[4], -kAA, x[2]), kB, plus(x[3], -kAA, x[1]), y + 3);
    }
  };

  template <int kCount>
  struct Evaluation {
    static constexpr int kFrom = kCount;
    static constexpr int kTo = kSide;
    static HWY_INLINE void apply(const V (&x)[kFrom], V (&y)[kTo]) {
      y[0] = x[0];
      y[5] = x[kCount - 1];
      both_signs(alternate<0>(x, kAA), kA, alternate<1>(x, kAA), y + 1);
      both_signs(alternate<0>(x, kBB), kB, alternate<1>(x, kBB), y + 3);
    }
  };

  // The transpose of that.
  template <int kCount>
  struct Collection {
    static constexpr int kFrom = kSide;
    static constexpr int kTo = kCount;
    static HWY_INLINE void apply(const V (&x)[kFrom], V (&y)[kTo]) {
      const V at_a[]{hn::Add(x[1], x[2]), hn::Sub(x[1], x[2])};
      const V at_b[]{hn::Add(x[3], x[4]), hn::Sub(x[3], x[4])};
      y[0] = hn::Add(hn::Add(at_a[0], at_b[0]), x[0]);
      float a = kA;
      float b = kB;
      SHARDLOOP_UNROLL
      for (int i = 1; i < kCount; ++i, a *= kA, b *= kB) {
        y[i] = plus(i + 1 < kCount ? times(a, at_a[i % 2]) : plus(x[5], a, at_a[i % 2]), b,
                    at_b[i % 2]);
      }
    }
  };

  static HWY_INLINE void both_signs(V even, float point, V odd, V* y) {
    y[0] = plus(even, point, odd);
    y[1] = plus(even, -point, odd);
  }

  // The polynomial whose coefficients are every other one of `x`.
  template <int kFirst, int kCount>
  static HWY_INLINE V alternate(const V (&x)[kCount], float point) {
    if constexpr (kFirst + 2 < kCount)
      return plus(x[kFirst], point, alternate<kFirst + 2>(x, point));
    return x[kFirst];
  }

  // Down the columns and then along the rows, by `load(row, column)` and `store(row, column, x)`.
  template <class Line, class Load, class Store>
  static HWY_INLINE void transform(const Load& load, const Store& store) {
    V half[Line::kTo][Line::kFrom];
    V y[Line::kTo];
    SHARDLOOP_UNROLL
    for (int j = 0; j < Line::kFrom; ++j) {
      V x[Line::kFrom];
      SHARDLOOP_UNROLL
      for (int i = 0; i < Line::kFrom; ++i) x[i] = load(i, j);
      Line::apply(x, y);
      SHARDLOOP_UNROLL
      for (int i = 0; i < Line::kTo; ++i) half[i][j] = y[i];
    }
    SHARDLOOP_UNROLL
    for (int i = 0; i < Line::kTo; ++i) {
      Line::apply(half[i], y);
      SHARDLOOP_UNROLL
      for (int j = 0; j < Line::kTo; ++j) store(i, j, y[j]);
    }
  }

  template <int kCount>
  static HWY_INLINE void locate(const WinogradTile& tile, float* outside,
                                float* (&pixels)[kCount][kCount]) {
    const auto holds = [](const WinogradTile::Axis& axis, Index i) {
      return axis.first + i >= 0 && axis.first + i < axis.limit;
    };
    const Index corner = tile.down.first * tile.down.step + tile.across.first * tile.across.step;
    SHARDLOOP_UNROLL
    for (int i = 0; i < kCount; ++i) {
      SHARDLOOP_UNROLL
      for (int j = 0; j < kCount; ++j) {
        const Index offset = corner + i * tile.down.step + j * tile.across.step;
        pixels[i][j] = holds(tile.down, i) && holds(tile.across, j)
                           ? reinterpret_cast<float*>(tile.image + offset)
                           : outside;
      }
    }
  }

  template <bool kFilter>
  static HWY_INLINE V divided(V x, int i, int j) {
    return kFilter ? times(1 / (kDivisors[i] * kDivisors[j]), x) : x;
  }

  template <class Line, bool kFilter>
  static void forth(const WinogradTile& given) {
    HWY_ALIGN static float zeros[WinogradTile::kMostChannels] = {};
    const WinogradTile tile = given;
    float* pixels[Line::kFrom][Line::kFrom];
    locate(tile, zeros, pixels);
    for (Index c = 0; c < tile.channels; c += kLanes<float>) {
      std::byte* plane = tile.planes + c * sizeof(float);
      transform<Line>(
          [&](int i, int j)
              SHARDLOOP_INLINE_LAMBDA { return load_first(pixels[i][j] + c, tile.channels - c); },
          [&](int i, int j, V x) SHARDLOOP_INLINE_LAMBDA {
            hn::Store(divided<kFilter>(x, i, j), Tag<float>(),
                      reinterpret_cast<float*>(plane + (i * kSide + j) * tile.plane_step));
          });
    }
  }

  template <int kCount, bool kFilter>
  static bool back(const WinogradTile& given, bool accumulate) {
    const Tag<float> d;
    HWY_ALIGN float spare[WinogradTile::kMostChannels];
    const WinogradTile tile = given;
    float* pixels[kCount][kCount];
    locate(tile, spare, pixels);
    V stays_zero = hn::Zero(d);
    for (Index c = 0; c < tile.channels; c += kLanes<float>) {
      const std::byte* plane = tile.planes + c * sizeof(float);
      const Index lanes = tile.channels - c;
      transform<Collection<kCount>>(
          [&](int i, int j) SHARDLOOP_INLINE_LAMBDA {
            const std::byte* from = plane + (i * kSide + j) * tile.plane_step;
            return divided<kFilter>(hn::Load(d, reinterpret_cast<const float*>(from)), i, j);
          },
          [&](int i, int j, V x) SHARDLOOP_INLINE_LAMBDA {
            stays_zero = hn::Or(stays_zero, hn::Sub(x, x));
            float* to = pixels[i][j] + c;
            if (accumulate && pixels[i][j] != spare) x = hn::Add(x, load_first(to, lanes));
            store_first(x, to, lanes);
          });
    }
    return hn::AllTrue(d, hn::Eq(stays_zero, hn::Zero(d)));
  }

  template <int kTaps, int kOutputs = kSide + 1 - kTaps>
  static WinogradLoops list() {
    return {forth<Inputs, false>, forth<Evaluation<kOutputs>, false>,
            forth<Evaluation<kTaps>, true>, back<kOutputs, false>, back<kTaps, true>};
  }
};

WinogradLoops find_winograd_loops(std::int64_t filter_side) {
  return filter_side == 3 ? Winograd::list<3>() : Winograd::list<5>();
}

}  // namespace
}  // namespace shardloop::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shardloop::cpu {

HWY_EXPORT(find_winograd_loops);

WinogradLoops winograd_loops(std::int64_t filter_side) {
  return HWY_DYNAMIC_DISPATCH(find_winograd_loops)(filter_side);
}

}  // namespace shardloop::cpu
#endif
