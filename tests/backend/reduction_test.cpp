#include <algorithm>
#include <cmath>
#include <limits>
#include <type_traits>

#include "backend/kernel_harness.h"

namespace shardloop::cpu {
namespace {

using enum Prim;
using ReductionTest = KernelTest;

constexpr float kNaN = std::numeric_limits<float>::quiet_NaN();
constexpr float kInfinity = std::numeric_limits<float>::infinity();

Tensor reduced(Prim prim, Prim combine, const Tensor& x, bool threads = false) {
  return run_kernel(prim, {x},
                    {prim == kReduce ? x.dtype() : DType::kInt64, without_axis(x.shape(), 1)},
                    {static_cast<std::int64_t>(combine)}, {threads});
}

// The elements are whole numbers small enough that the order does not matter, even for floats.
template <class T>
Tensor expected_reduction(Prim combine, const Tensor& x) {
  using Limits = std::numeric_limits<T>;
  using Sum = std::conditional_t<std::is_integral_v<T>, std::uint64_t, T>;
  const std::int64_t length = x.shape()[1];
  const std::int64_t width = x.shape()[2];
  Tensor result(x.dtype(), without_axis(x.shape(), 1));
  T* to = result.data<T>().data();
  for (std::int64_t i = 0; i < result.size(); ++i) {
    const T* from = x.data<T>().data();
    T total = combine == kMul || combine == kAnd;
    if (combine == kMax) total = Limits::has_infinity ? -Limits::infinity() : Limits::min();
    if (combine == kMin) total = Limits::has_infinity ? Limits::infinity() : Limits::max();
    for (std::int64_t k = 0; k < length; ++k) {
      const T next = from[(i / width * length + k) * width + i % width];
      if (combine == kAdd) total = static_cast<T>(static_cast<Sum>(total) + static_cast<Sum>(next));
      if constexpr (!std::is_same_v<T, bool>) {
        if (combine == kMul)
          total = static_cast<T>(static_cast<Sum>(total) * static_cast<Sum>(next));
      }
      if ((combine == kMax || combine == kOr) && next > total) total = next;
      if ((combine == kMin || combine == kAnd) && next < total) total = next;
    }
    to[i] = total;
  }
  return result;
}

template <class T>
class TypedReductionTest : public KernelTest {};
using ReducedTypes = testing::Types<float, double, std::int32_t, std::int64_t, std::uint8_t, bool>;
TYPED_TEST_SUITE(TypedReductionTest, ReducedTypes, );

TYPED_TEST(TypedReductionTest, MatchesScalarCode) {
  using T = TypeParam;
  constexpr bool kBool = std::is_same_v<T, bool>;
  const std::vector<Shape> shapes{{1, 1, 1},    {3, 0, 1},  {2, 0, 40},  {0, 4, 2},    {2, 4, 0},
                                  {130, 10, 1}, {19, 3, 1}, {3, 101, 1}, {2, 2500, 1}, {1, 4200, 2},
                                  {2, 70, 37},  {90, 3, 4}, {1, 3, 2100}};
  for (const Prim combine : kBool ? std::vector{kAnd, kOr} : std::vector{kAdd, kMul, kMax, kMin}) {
    for (const Shape& shape : shapes) {
      SCOPED_TRACE(fmt::format("{} over {}", to_string(combine), shape));
      Tensor x(kDTypeOf<T>, shape);
      for (T& element : x.data<T>()) {
        const bool rare = this->pick(0, shape[1]) == 0;
        if constexpr (kBool) {
          element = rare == (combine == kOr);
        } else if (combine == kMul) {
          element = static_cast<T>(rare ? 3 : 2 * this->pick(0, 1) - 1);
        } else {
          element = static_cast<T>(std::is_integral_v<T> && rare ? this->pick(0, 1LL << 62)
                                                                 : this->pick(-999, 999));
        }
      }
      const Tensor expected = expected_reduction<T>(combine, x);
      for_each_target([&] { EXPECT_TRUE(same(reduced(kReduce, combine, x), expected)); });
    }
  }
}

TEST_F(ReductionTest, ExtremesPassNaNOnFromAnyPosition) {
  constexpr std::int64_t kSide = 83;
  Tensor x = draw(DType::kFloat32, {kSide, kSide});
  for (std::int64_t i = 0; i < kSide; ++i) x.data<float>()[i * kSide + i] = kNaN;
  const Tensor expected = Tensor::of(std::vector(kSide, kNaN));
  for_each_target([&] {
    for (const Shape& shape : {Shape{kSide, kSide, 1}, Shape{1, kSide, kSide}}) {
      for (const Prim combine : {kMax, kMin}) {
        EXPECT_TRUE(same(reduced(kReduce, combine, x.reshaped(shape)).reshaped({kSide}), expected));
      }
    }
  });
}

TEST_F(ReductionTest, LongSumsAreAccurate) {
  constexpr std::int64_t kCount = 1 << 21;
  const Tensor x = Tensor::of(std::vector(kCount, 0.1F));
  for_each_target([&] {
    for (const std::int64_t width : {1, 2}) {
      const double exact = double{0.1F} * static_cast<double>(kCount) / static_cast<double>(width);
      const Tensor sums = reduced(kReduce, kAdd, x.reshaped({1, kCount / width, width}));
      // At most four rounds of 64 additions, each wrong by 2^-24. One long sum is 1% wrong.
      EXPECT_NEAR(sums.data<float>()[0], exact, exact * 256 * 0x1p-24);
    }
  });
}

TEST_F(ReductionTest, BitsDoNotDependOnThreads) {
  const Tensor x = draw(DType::kFloat32, {300000});
  for (const Shape& shape :
       {Shape{1, 300000, 1}, Shape{30000, 10, 1}, Shape{1, 375, 800}, Shape{1, 8, 37500}}) {
    for_each_target([&] {
      const Tensor cube = x.reshaped(shape);
      EXPECT_TRUE(same(reduced(kReduce, kAdd, cube, true), reduced(kReduce, kAdd, cube)));
    });
  }
}

TEST_F(ReductionTest, PositionIsOfTheFirstExtreme) {
  for (const DType dtype : kNumberTypes) {
    for (const Shape& shape : {Shape{700, 10, 1}, Shape{3, 200, 21}, Shape{0, 2, 2}}) {
      const Tensor x = draw(dtype, shape);
      const std::int64_t length = shape[1];
      const std::int64_t width = shape[2];
      Dims greatest;
      Dims least;
      for (std::int64_t i = 0; i < shape[0] * width; ++i) {
        std::vector<double> run(length);
        for (std::int64_t k = 0; k < length; ++k) {
          run[k] = element_as_double(x, (i / width * length + k) * width + i % width);
        }
        greatest.push_back(std::ranges::max_element(run) - run.begin());
        least.push_back(std::ranges::min_element(run) - run.begin());
      }
      EXPECT_EQ(index_values(reduced(kArgReduce, kMax, x, true)), greatest);
      EXPECT_EQ(index_values(reduced(kArgReduce, kMin, x)), least);
    }
  }
}

TEST_F(ReductionTest, PositionPrefersAnyNumberToNaN) {
  const Tensor x = Tensor::of<float>(
      {4, 3, 1}, {kNaN, 1, 2, 2, kNaN, 1, kNaN, -kInfinity, kNaN, kNaN, kNaN, kNaN});
  EXPECT_EQ(index_values(reduced(kArgReduce, kMax, x)), (Dims{2, 0, 1, 0}));
  EXPECT_EQ(index_values(reduced(kArgReduce, kMin, x)), (Dims{1, 2, 1, 0}));
}

}  // namespace
}  // namespace shardloop::cpu
