#include "ops/resampling.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <limits>
#include <numbers>
#include <numeric>

#include "core/dtypes.h"
#include "core/errors.h"
#include "core/shapes.h"
#include "core/tensors.h"
#include "ir/emit.h"

namespace shardloop::ops {
namespace {

constexpr std::int64_t kMaxTaps = std::int64_t{1} << 26U;
// Up to here a sum is written out, which the compiler fuses.
constexpr std::int64_t kFewTaps = 4;

// Collects the taps of one output after another.
class TapList {
 public:
  TapList(Taps::Kind kind, std::int64_t inputs, std::int64_t outputs, std::int64_t count)
      : taps_{kind, inputs, outputs, count} {
    if (outputs > kMaxTaps / count) {
      invalid("resizing {} pixels to {} needs more than {} weights", inputs, outputs, kMaxTaps);
    }
    taps_.indices.reserve(outputs * count);
    taps_.weights.reserve(outputs * count);
  }

  /// An input beyond the edge is the one at the edge.
  void add(std::int64_t input, float weight) {
    taps_.indices.push_back(std::clamp<std::int64_t>(input, 0, taps_.inputs - 1));
    taps_.weights.push_back(weight);
  }

  /// Makes this output's weights add up to 1.
  void normalize() {
    const auto own = std::span(taps_.weights).subspan(done_);
    const float sum = std::accumulate(own.begin(), own.end(), 0.0F);
    if (std::abs(sum) < 1000 * std::numeric_limits<float>::min()) return;
    for (float& weight : own) weight *= 1 / sum;
  }

  void next() {
    done_ += taps_.count;
    ensure(taps_.indices.size() <= done_, "an output's taps fit");
    taps_.indices.resize(done_, taps_.indices.empty() ? 0 : taps_.indices.back());
    taps_.weights.resize(done_, 0);
  }

  Taps take() { return std::move(taps_); }

 private:
  Taps taps_;
  std::size_t done_ = 0;
};

std::int64_t floor_index(float x) { return static_cast<std::int64_t>(std::floor(x)); }
std::int64_t ceil_index(float x) { return static_cast<std::int64_t>(std::ceil(x)); }

float step_of(const Stretch& s) {
  const int ends = s.align_corners && s.inputs > 1 && s.outputs > 1 ? 1 : 0;
  return static_cast<float>(s.inputs - ends) / static_cast<float>(s.outputs - ends);
}

float source_of(const Stretch& s, std::int64_t output) {
  const auto at = static_cast<float>(output);
  return s.half_pixel_centers ? (at + 0.5F) * step_of(s) - 0.5F : at * step_of(s);
}

// Keys' cubic, whose slope at distance 1 is `a`.
float keys_cubic(double a, double x) {
  if (x <= 1) return static_cast<float>(((a + 2) * x - (a + 3)) * x * x + 1);
  return x < 2 ? static_cast<float>(a * (((x - 5) * x + 8) * x - 4)) : 0;
}

// Mitchell and Netravali's cubic, with B = C = 1/3.
float mitchell_cubic(float distance) {
  const double x = distance;
  if (x < 1) return static_cast<float>(((21 * x - 36) * x * x + 16) / 18);
  return x < 2 ? static_cast<float>((((36 - 7 * x) * x - 60) * x + 32) / 18) : 0;
}

template <int Lobes>
float lanczos(float distance) {
  if (distance > Lobes) return 0;
  if (distance <= 1e-3F) return 1;
  const double angle = std::numbers::pi * distance;
  return static_cast<float>(Lobes * std::sin(angle) * std::sin(angle / Lobes) / (angle * angle));
}

constexpr std::array<ResamplingKernel, 8> kResamplingKernels{{
    {"lanczos1", 1, lanczos<1>},
    {"lanczos3", 3, lanczos<3>},
    {"lanczos5", 5, lanczos<5>},
    {"gaussian", 1.5F, [](float x) { return x < 1.5F ? std::exp(-2 * x * x) : 0; }},
    {"box", 1, [](float x) { return x == 0.5F ? 0.5F : static_cast<float>(x < 0.5F); }},
    {"triangle", 1, [](float x) { return std::max(1 - x, 0.0F); }},
    {"keyscubic", 2, [](float x) { return keys_cubic(-0.5, x); }},
    {"mitchellcubic", 2, mitchell_cubic},
}};

// One [inputs, inner] to [outputs, inner]. `Inner` and `Count` are those sizes, or 0 for any.
template <class T, int Inner, int Count>
void sum_taps(const T* from, std::int64_t any_inner, const Taps& taps, float* __restrict to) {
  const std::int64_t inner = Inner > 0 ? Inner : any_inner;
  const std::int64_t count = Count > 0 ? Count : taps.count;
  const std::int64_t* index = taps.indices.data();
  const float* weight = taps.weights.data();
  const auto at = [&](std::int64_t tap, std::int64_t i) {
    return static_cast<float>(from[index[tap] * inner + i]);
  };
  for (std::int64_t o = 0; o < taps.outputs; ++o, index += count, weight += count, to += inner) {
    if constexpr (Count == 2) {
      for (std::int64_t i = 0; i < inner; ++i) to[i] = at(0, i) + (at(1, i) - at(0, i)) * weight[1];
    } else if constexpr (Count == 4) {
      for (std::int64_t i = 0; i < inner; ++i) {
        to[i] = at(0, i) * weight[0] + at(1, i) * weight[1] + at(2, i) * weight[2] +
                at(3, i) * weight[3];
      }
    } else {
      for (std::int64_t i = 0; i < inner; ++i) to[i] = at(0, i) * weight[0];
      for (std::int64_t tap = 1; tap < count; ++tap) {
        for (std::int64_t i = 0; i < inner; ++i) to[i] += at(tap, i) * weight[tap];
      }
    }
  }
}

template <class T, int Inner>
auto choose_sum(const Taps& taps) {
  if (taps.kind == Taps::Kind::kLerp) return sum_taps<T, Inner, 2>;
  return taps.count == 4 ? sum_taps<T, Inner, 4> : sum_taps<T, Inner, 0>;
}

template <class T>
void sum_all(const Tensor& x, std::int64_t inner, const Taps& taps, Tensor& result) {
  const auto sum = inner == 3 ? choose_sum<T, 3>(taps) : choose_sum<T, 0>(taps);
  const T* from = x.data<T>().data();
  for (std::int64_t done = 0; done < result.size(); done += taps.outputs * inner) {
    sum(from, inner, taps, &result.data<float>()[done]);
    from += taps.inputs * inner;
  }
}

void pick_all(const Tensor& x, std::int64_t inner, const Taps& taps, Tensor& result) {
  const std::size_t size = inner * size_of(x.dtype());
  const std::byte* from = x.bytes();
  std::byte* to = result.bytes();
  for (std::int64_t done = 0; done < result.size(); done += taps.outputs * inner) {
    for (const std::int64_t index : taps.indices) to = std::copy_n(from + index * size, size, to);
    from += taps.inputs * size;
  }
}

Tensor as_float32(const Tensor& x) {
  Tensor result = uninitialized_tensor(DType::kFloat32, x.shape());
  visit_dtype(x.dtype(), [&]<class T>(std::type_identity<T>) {
    if constexpr (!std::same_as<T, std::string>) {
      std::ranges::transform(x.data<T>(), result.data<float>().begin(),
                             [](T value) { return static_cast<float>(value); });
    }
  });
  return result;
}

template <class T>
Tensor tap_column(const std::vector<T>& all, const Taps& taps, std::int64_t tap) {
  std::vector<T> column(taps.outputs);
  for (std::int64_t o = 0; o < taps.outputs; ++o) column[o] = all[o * taps.count + tap];
  return Tensor::of(column);
}

}  // namespace

Taps nearest_taps(const Stretch& s) {
  TapList list(Taps::Kind::kPick, s.inputs, s.outputs, 1);
  for (std::int64_t o = 0; o < s.outputs; ++o, list.next()) {
    const float source = (static_cast<float>(o) + (s.half_pixel_centers ? 0.5F : 0)) * step_of(s);
    list.add(s.align_corners ? std::lround(source) : floor_index(source), 1);
  }
  return list.take();
}

Taps bilinear_taps(const Stretch& s) {
  TapList list(Taps::Kind::kLerp, s.inputs, s.outputs, 2);
  for (std::int64_t o = 0; o < s.outputs; ++o, list.next()) {
    const float source = source_of(s, o);
    const float share = source - std::floor(source);
    list.add(floor_index(source), 1 - share);
    list.add(ceil_index(source), share);
  }
  return list.take();
}

// TensorFlow rounds positions to 1/1024 of a pixel. With half-pixel centres it also has another
// slope, and leaves out what is beyond the edge.
Taps bicubic_taps(const Stretch& s) {
  TapList list(Taps::Kind::kSum, s.inputs, s.outputs, 4);
  const double slope = s.half_pixel_centers ? -0.5 : -0.75;
  for (std::int64_t o = 0; o < s.outputs; ++o, list.next()) {
    const float source = source_of(s, o);
    const double share = std::rint((source - std::floor(source)) * 1024) / 1024.0;
    for (int offset = -1; offset <= 2; ++offset) {
      const std::int64_t input = floor_index(source) + offset;
      const bool dropped = s.half_pixel_centers && (input < 0 || input >= s.inputs);
      list.add(input, dropped ? 0 : keys_cubic(slope, std::abs(offset - share)));
    }
    if (s.half_pixel_centers) list.normalize();
  }
  return list.take();
}

Taps area_taps(const Stretch& s) {
  const float step = step_of(s);
  const auto edge = [&](std::int64_t output) { return static_cast<float>(output) * step; };
  std::int64_t count = 1;
  for (std::int64_t o = 0; o < std::min(s.outputs, kMaxTaps); ++o) {
    count = std::max(count, ceil_index(edge(o + 1)) - floor_index(edge(o)));
  }
  TapList list(Taps::Kind::kSum, s.inputs, s.outputs, count);
  for (std::int64_t o = 0; o < s.outputs; ++o, list.next()) {
    for (std::int64_t i = floor_index(edge(o)); i < ceil_index(edge(o + 1)); ++i) {
      const auto left = static_cast<float>(i);
      list.add(i, (std::min(left + 1, edge(o + 1)) - std::max(left, edge(o))) / step);
    }
  }
  return list.take();
}

const ResamplingKernel& resampling_kernel(std::string_view name) {
  const auto* found = std::ranges::find(kResamplingKernels, name, &ResamplingKernel::name);
  if (found == kResamplingKernels.end()) invalid("there is no kernel '{}'", name);
  return *found;
}

Taps kernel_taps(const Stretch& s, const ResamplingKernel& kernel, float scale, float shift,
                 bool antialias) {
  const float step = 1 / scale;
  if (!std::isnormal(step) || step < 0 || !std::isfinite(shift)) {
    invalid("cannot scale by {} and translate by {}", scale, shift);
  }
  const auto extent = static_cast<float>(s.inputs);
  const float widening = antialias ? std::max(step, 1.0F) : 1;
  const float reach = std::min(kernel.radius * widening, extent);
  TapList list(Taps::Kind::kSum, s.inputs, s.outputs,
               std::min(2 * ceil_index(reach) + 1, s.inputs));
  for (std::int64_t o = 0; o < s.outputs; ++o, list.next()) {
    const float source = (static_cast<float>(o) + 0.5F) * step - step * shift;
    if (std::isnan(source) || source < 0 || source > extent) continue;
    const std::int64_t first = std::max<std::int64_t>(ceil_index(source - reach - 0.5F), 0);
    const std::int64_t last =
        std::min({floor_index(source + reach - 0.5F), s.inputs - 1, first + 2 * ceil_index(reach)});
    for (std::int64_t i = first; i <= last; ++i) {
      list.add(i, kernel.weight(std::abs((static_cast<float>(i) + 0.5F - source) / widening)));
    }
    list.normalize();
  }
  return list.take();
}

Taps transposed(const Taps& taps) {
  std::vector<std::vector<std::pair<std::int64_t, float>>> users(taps.inputs);
  std::size_t count = 1;
  for (std::int64_t i = 0; i < std::ssize(taps.indices); ++i) {
    if (taps.weights[i] == 0) continue;
    auto& own = users[taps.indices[i]];
    if (own.empty() || own.back().first != i / taps.count) own.emplace_back(i / taps.count, 0);
    own.back().second += taps.weights[i];
    count = std::max(count, own.size());
  }
  TapList list(Taps::Kind::kSum, taps.outputs, taps.inputs, static_cast<std::int64_t>(count));
  for (const auto& own : users) {
    for (const auto& [output, weight] : own) list.add(output, weight);
    list.next();
  }
  return list.take();
}

Tensor resample(const Tensor& x, int axis, const Taps& taps) {
  const bool picks = taps.kind == Taps::Kind::kPick;
  Tensor result = uninitialized_tensor(picks ? x.dtype() : DType::kFloat32,
                                       with_size(x.shape(), axis, taps.outputs));
  const std::int64_t inner = product(x.shape().dims(), axis + 1, x.shape().rank());
  if (picks) {
    pick_all(x, inner, taps, result);
  } else if (x.dtype() == DType::kUInt8) {
    sum_all<std::uint8_t>(x, inner, taps, result);
  } else {
    sum_all<float>(x.dtype() == DType::kFloat32 ? x : as_float32(x), inner, taps, result);
  }
  return result;
}

ir::Val resample(ir::Val x, int axis, const Taps& taps) {
  ir::Builder& builder = x.builder();
  const Shape shape = with_size(x.shape(), axis, taps.outputs);
  x = ir::as_three_axes(x, axis, axis + 1);
  const auto gathered = [&](const Tensor& indices) {
    return ir::gather(x, builder.constant(indices), 1);
  };
  if (taps.kind == Taps::Kind::kPick) return ir::reshape(gathered(Tensor::of(taps.indices)), shape);
  if (taps.count > kFewTaps) {
    const ir::Val all = gathered(Tensor::of({taps.outputs, taps.count}, taps.indices));
    const ir::Val weights =
        builder.constant(Tensor::of({taps.outputs, taps.count, 1}, taps.weights));
    return ir::reshape(ir::reduce(ir::Prim::kAdd, ir::cast(all, DType::kFloat32) * weights, {2}),
                       shape);
  }
  const auto input = [&](std::int64_t tap) {
    return ir::cast(gathered(tap_column(taps.indices, taps, tap)), DType::kFloat32);
  };
  const auto weight = [&](std::int64_t tap) {
    return builder.constant(tap_column(taps.weights, taps, tap).reshaped({taps.outputs, 1}));
  };
  const ir::Val first = input(0);
  if (taps.kind == Taps::Kind::kLerp) {
    return ir::reshape(first + (input(1) - first) * weight(1), shape);
  }
  ir::Val sum = first * weight(0);
  for (std::int64_t tap = 1; tap < taps.count; ++tap) sum = sum + input(tap) * weight(tap);
  return ir::reshape(sum, shape);
}

}  // namespace shardloop::ops
