// Each element-wise primitive by itself, against plain scalar code.

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>
#include <type_traits>

#include "backend/kernel_harness.h"

namespace shardloop::cpu {
namespace {

using ElementwiseTest = KernelTest;
__extension__ using Wide = __int128;

template <class T>
std::vector<T> edges() {
  using Limits = std::numeric_limits<T>;
  if constexpr (std::is_same_v<T, bool>) {
    return {false, true};
  } else {
    std::vector<T> values{0, 1, 2, 3, 7, 100, 255, Limits::max(), Limits::max() / 2};
    if constexpr (std::is_floating_point_v<T>) {
      values.insert(values.end(), {0.25, 0.5, 1.5, 2.5, 256, 300.75, 0x1p23 - 0.5, 0x1p31, 0x1p40,
                                   0x1p63, Limits::infinity(), Limits::quiet_NaN()});
    }
    if constexpr (std::is_signed_v<T>) {
      for (const T value : std::vector(values)) values.push_back(-value);
      values.push_back(Limits::lowest());
    }
    return values;
  }
}

template <class T>
T expected_float(Prim prim, T x, T y) {
  switch (prim) {
    case Prim::kNeg: return -x;
    case Prim::kAbs: return std::abs(x);
    case Prim::kSign: return std::isnan(x) ? x : static_cast<T>((x > 0) - (x < 0));
    case Prim::kSqrt: return std::sqrt(x);
    case Prim::kFloor: return std::floor(x);
    case Prim::kCeil: return std::ceil(x);
    case Prim::kAdd: return x + y;
    case Prim::kSub: return x - y;
    case Prim::kMul: return x * y;
    case Prim::kDiv: return x / y;
    case Prim::kFloorDiv: return std::floor(x / y);
    case Prim::kFloorMod: {
      const T rest = std::fmod(x, y);
      return rest == 0 || std::signbit(rest) == std::signbit(y) ? rest : rest + y;
    }
    case Prim::kMax: return std::isnan(x) || std::isnan(y) ? x + y : std::max(y, x);
    default: return std::isnan(x) || std::isnan(y) ? x + y : std::min(y, x);
  }
}

// Exact, for the caller to wrap around.
Wide expected_integer(Prim prim, Wide x, Wide y) {
  switch (prim) {
    case Prim::kNeg: return -x;
    case Prim::kAbs: return x < 0 ? -x : x;
    case Prim::kSign: return (x > 0) - (x < 0);
    case Prim::kNot: return x == 0;
    case Prim::kAdd: return x + y;
    case Prim::kSub: return x - y;
    case Prim::kMul: return x * y;
    case Prim::kFloorMod: return (x % y + y) % y;
    case Prim::kFloorDiv: return (x - expected_integer(Prim::kFloorMod, x, y)) / y;
    case Prim::kPow: {
      std::uint64_t result = 1;
      for (int i = 0; i < y; ++i) result *= static_cast<std::uint64_t>(x);
      return result;
    }
    case Prim::kOr:
    case Prim::kMax: return std::max(x, y);
    default: return std::min(x, y);
  }
}

template <class T>
bool expected_comparison(Prim prim, const T& x, const T& y) {
  if (prim == Prim::kEq || prim == Prim::kNe) return (x == y) == (prim == Prim::kEq);
  return prim == Prim::kLt ? x < y : x <= y;
}

// Runs each of `prims` on every pair of `values` that it accepts.
template <class T>
void check_pairs(const std::vector<Prim>& prims, const std::vector<T>& values = edges<T>()) {
  for (const Prim prim : prims) {
    SCOPED_TRACE(fmt::format("{} of {}", to_string(prim), kDTypeOf<T>));
    std::vector<T> xs;
    std::vector<T> ys;
    std::vector<T> numbers;
    std::vector<bool> truths;
    for (const T& x : values) {
      for (const T& y : values) {
        if (is_comparison(prim)) {
          truths.push_back(expected_comparison(prim, x, y));
        } else if constexpr (std::is_floating_point_v<T>) {
          numbers.push_back(expected_float(prim, x, y));
        } else if constexpr (std::is_integral_v<T>) {
          const Wide right = y;
          if (right == 0 && (prim == Prim::kFloorDiv || prim == Prim::kFloorMod)) continue;
          if (prim == Prim::kPow && (right < 0 || right > 255)) continue;
          numbers.push_back(static_cast<T>(expected_integer(prim, x, y)));
        }
        xs.push_back(x);
        ys.push_back(y);
      }
    }
    const Tensor expected = is_comparison(prim) ? Tensor::of(truths) : Tensor::of(numbers);
    Tensors operands{Tensor::of(xs)};
    if (prim >= Prim::kAdd) operands.push_back(Tensor::of(ys));
    for_each_target([&] {
      EXPECT_TRUE(same(run_kernel(prim, operands, {expected.dtype(), expected.shape()}), expected));
    });
  }
}

TEST_F(ElementwiseTest, ExactPrimitivesMatchScalarCode) {
  using enum Prim;
  const std::vector common{kNeg,      kAbs, kSign, kAdd, kSub, kMul, kFloorDiv,
                           kFloorMod, kMax, kMin,  kEq,  kNe,  kLt,  kLe};
  for (const std::vector<Prim>& prims : {common, {kSqrt, kFloor, kCeil, kDiv}}) {
    check_pairs<float>(prims);
    check_pairs<double>(prims);
  }
  for (const std::vector<Prim>& prims : {common, {kPow}}) {
    check_pairs<std::int32_t>(prims);
    check_pairs<std::int64_t>(prims);
    check_pairs<std::uint8_t>(prims);
  }
  check_pairs<bool>({kNot, kAnd, kOr, kEq, kNe});
  check_pairs<std::string>({kEq, kNe}, {"", "a", "b", std::string(40, 'a'), {"a\0b", 3}});
}

TEST_F(ElementwiseTest, IntegersRefuseWhatHasNoAnswer) {
  for (const DType dtype : {DType::kInt32, DType::kInt64}) {
    const Tensor x = index_tensor(dtype, {3}, {4, 5, 6});
    const Tensor y = index_tensor(dtype, {3}, {1, -2, 0});
    const auto message = [&](Prim prim) {
      return refusal([&] { run_kernel(prim, {x, y}, {dtype, {3}}); });
    };
    EXPECT_EQ(message(Prim::kFloorDiv), "integer division by zero");
    EXPECT_EQ(message(Prim::kFloorMod), "integer division by zero");
    EXPECT_EQ(message(Prim::kPow), "an integer cannot be raised to the negative power -2");
  }
}

template <class To, class From>
To expected_cast(From x) {
  if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To> &&
                !std::is_same_v<To, bool>) {
    using Via = std::conditional_t<sizeof(To) == 8, std::int64_t, std::int32_t>;
    const long double whole = std::trunc(x);
    const bool fits =
        whole >= std::numeric_limits<Via>::min() && whole <= std::numeric_limits<Via>::max();
    return static_cast<To>(fits ? static_cast<Via>(whole) : std::numeric_limits<Via>::min());
  } else {
    return static_cast<To>(x);
  }
}

template <class To, class From>
void check_cast(const std::vector<From>& values) {
  Tensor expected(kDTypeOf<To>, {std::ssize(values)});
  std::ranges::transform(values, expected.data<To>().begin(), expected_cast<To, From>);
  const Tensor x = Tensor::of(values);
  for_each_target([&] {
    EXPECT_TRUE(same(run_kernel(Prim::kCast, {x}, {kDTypeOf<To>, x.shape()}), expected))
        << to_string(kDTypeOf<From>) << " to " << to_string(kDTypeOf<To>);
  });
}

template <class... Types>
void check_casts_among() {
  const auto from = [](const auto& values) { (check_cast<Types>(values), ...); };
  (from(edges<Types>()), ...);
}

TEST_F(ElementwiseTest, CastsAreDefinedEverywhere) {
  check_casts_among<float, double, std::int32_t, std::int64_t, std::uint8_t, bool>();
  std::vector<float> floats = edges<float>();
  floats.insert(floats.end(), {1 + 0x1p-8F, 1 + 0x3p-8F, 1 + 0x1.01p-8F});  // Ties, and nearly.
  check_cast<BFloat16>(floats);
  check_cast<float>(std::vector<BFloat16>(floats.begin(), floats.end()));
}

TEST_F(ElementwiseTest, SelectTakesEveryType) {
  for (const DType dtype : kAllTypes) {
    const Tensors operands{draw(DType::kBool, {77}), draw(dtype, {77}), draw(dtype, {77})};
    Tensor expected(dtype, {77});
    for (int i = 0; i < 77; ++i) {
      copy_element(expected, i, operands[operands[0].data<bool>()[i] ? 1 : 2], i);
    }
    for_each_target([&] {
      EXPECT_TRUE(same(run_kernel(Prim::kSelect, operands, {dtype, {77}}), expected));
      EXPECT_TRUE(
          same(run_kernel(Prim::kSelect, operands, {dtype, {77}}, {}, {.in_place = {{0, 2}}}),
               expected));
    });
  }
}

long double exact(Prim prim, long double x, long double y) {
  switch (prim) {
    case Prim::kExp: return std::exp(x);
    case Prim::kLog: return std::log(x);
    case Prim::kLog1p: return std::log1p(x);
    case Prim::kSin: return std::sin(x);
    case Prim::kCos: return std::cos(x);
    case Prim::kTanh: return std::tanh(x);
    case Prim::kSigmoid: return 1 / (1 + std::exp(-x));
    default:
      // The C library's long double version takes -2^63 for a positive power of infinity.
      return std::isinf(x) ? std::pow(static_cast<double>(x), static_cast<double>(y))
                           : std::pow(x, y);
  }
}

template <class T>
class AccuracyTest : public KernelTest {
 protected:
  // Every magnitude, the range where most happens, and the neighbourhoods of 1, of overflow and
  // underflow, and of the zeros of sin and cos.
  std::vector<T> sweep() {
    using Limits = std::numeric_limits<T>;
    std::vector<T> values = edges<T>();
    for (int i = 0; i < 1000; ++i) {
      const double sign = i % 2 == 0 ? 1 : -1;
      const auto power = static_cast<int>(pick(Limits::min_exponent, Limits::max_exponent - 2));
      const double near = std::ldexp(uniform(-1, 1), -static_cast<int>(pick(0, Limits::digits)));
      for (const double x :
           {sign * std::ldexp(uniform(1, 2), power), uniform(-2, 2), uniform(-25, 25),
            uniform(-40000, 40000), sign + near, sign * std::log(Limits::max()) + uniform(-3, 3),
            static_cast<double>(pick(0, 1 << (i % 16))) * std::numbers::pi / 2}) {
        values.push_back(static_cast<T>(x));
      }
    }
    return values;
  }

  void check(Prim prim, double ulps, const std::vector<T>& xs, const std::vector<T>& ys = {}) {
    using Limits = std::numeric_limits<T>;
    SCOPED_TRACE(to_string(prim));
    Tensors operands{Tensor::of(xs)};
    if (!ys.empty()) operands.push_back(Tensor::of(ys));
    std::vector<long double> wanted(xs.size());
    for (std::size_t i = 0; i < xs.size(); ++i)
      wanted[i] = exact(prim, xs[i], ys.empty() ? 0 : ys[i]);
    for_each_target([&] {
      const Tensor result = run_kernel(prim, operands, {kDTypeOf<T>, operands[0].shape()});
      const T* found = result.data<T>().data();
      for (std::size_t i = 0; i < xs.size(); ++i) {
        const auto rounded = static_cast<T>(wanted[i]);
        bool right = std::isnan(rounded) ? std::isnan(found[i]) : found[i] == rounded;
        if (wanted[i] == 0) right = right && std::signbit(found[i]) == std::signbit(rounded);
        if (!right && std::isfinite(rounded) && wanted[i] != 0) {
          // Denormals are flushed, so a result that is about to be one may be zero.
          const long double allowed =
              std::abs(rounded) < 2 * Limits::min()
                  ? 2 * Limits::min()
                  : ulps * std::ldexp(1.0L, std::ilogb(rounded) + 1 - Limits::digits);
          right = std::abs(found[i] - wanted[i]) <= allowed;
        }
        ASSERT_TRUE(right) << fmt::format("at {}, {}: {} is not {}", xs[i], ys.empty() ? 0 : ys[i],
                                          found[i], rounded);
      }
    });
  }
};

using FloatTypes = testing::Types<float, double>;
TYPED_TEST_SUITE(AccuracyTest, FloatTypes, );

// The bounds are those that Highway documents, and for the sigmoid that of exp and two roundings.
TYPED_TEST(AccuracyTest, FunctionsAreRightOverTheWholeRange) {
  using enum Prim;
  const std::vector<TypeParam> xs = this->sweep();
  const std::map<Prim, double> ulps{{kExp, 1.5}, {kLog, 4},  {kLog1p, 3},  {kSin, 3},
                                    {kCos, 3},   {kTanh, 4}, {kSigmoid, 3}};
  for (const auto& [prim, bound] : ulps) this->check(prim, bound, xs);
}

TYPED_TEST(AccuracyTest, PowersAreRightOverTheWholeRange) {
  std::vector<TypeParam> xs = this->sweep();
  std::vector<TypeParam> ys(xs.size());
  for (TypeParam& y : ys) {
    y = static_cast<TypeParam>(this->pick(0, 1) == 0
                                   ? static_cast<double>(this->pick(-9, 9))
                                   : std::ldexp(this->uniform(-1, 1), this->pick(-4, 24)));
  }
  for (const TypeParam x : edges<TypeParam>()) {
    for (const TypeParam y : edges<TypeParam>()) {
      xs.push_back(x);
      ys.push_back(y);
    }
  }
  this->check(Prim::kPow, 1, xs, ys);
}

}  // namespace
}  // namespace shardloop::cpu
