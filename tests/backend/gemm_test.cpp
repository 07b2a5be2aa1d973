#include "backend/cpu/gemm.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <limits>
#include <random>
#include <span>
#include <type_traits>
#include <vector>

#include "backend/targets.h"
#include "core/errors.h"
#include "core/memory.h"
#include "core/thread_pool.h"

namespace shardloop::cpu {
namespace {

// Surrounds c, and fills it beforehand.
constexpr double kUntouched = -12345;
constexpr std::int64_t kMargin = 19;

template <class T>
bool same_bits(const std::vector<T>& x, const std::vector<T>& y) {
  return std::ranges::equal(std::as_bytes(std::span(x)), std::as_bytes(std::span(y)));
}

template <class T>
class GemmTest : public testing::Test {
 protected:
  std::int64_t pick(std::int64_t low, std::int64_t high) {
    return low + static_cast<std::int64_t>(random_() % (high - low + 1));
  }

  // Draws operands and strides. Bits 0 and 1 of `transposes` are for a and b.
  void draw(std::int64_t m, std::int64_t n, std::int64_t k, int transposes) {
    shape_ = {.dtype = std::is_same_v<T, float> ? DType::kFloat32 : DType::kFloat64,
              .m = m,
              .n = n,
              .k = k,
              .transpose_a = transposes % 2 == 1,
              .transpose_b = transposes / 2 == 1,
              .c_stride = n + padding()};
    a_ = shape_.transpose_a ? matrix(k, m, shape_.a_stride) : matrix(m, k, shape_.a_stride);
    b_ = shape_.transpose_b ? matrix(n, k, shape_.b_stride) : matrix(k, n, shape_.b_stride);
  }

  T& a(std::int64_t i, std::int64_t p) {
    return a_[shape_.transpose_a ? p * shape_.a_stride + i : i * shape_.a_stride + p];
  }
  T& b(std::int64_t p, std::int64_t j) {
    return b_[shape_.transpose_b ? j * shape_.b_stride + p : p * shape_.b_stride + j];
  }

  void check() {
    SCOPED_TRACE(fmt::format("{}x{}x{} {}{}, strides {} {} {}", shape_.m, shape_.n, shape_.k,
                             shape_.transpose_a ? 'T' : 'N', shape_.transpose_b ? 'T' : 'N',
                             shape_.a_stride, shape_.b_stride, shape_.c_stride));
    const std::vector<Expected> expected = reference();
    for_each_target([&] {
      const std::vector<T> c = multiply(nullptr);
      for (std::size_t i = 0; i < c.size(); ++i) {
        const auto [value, tolerance] = expected[i];
        const bool close = std::isfinite(value) ? std::abs(c[i] - value) <= tolerance
                           : std::isnan(value)  ? std::isnan(c[i])
                                                : c[i] == value;
        if (!close) FAIL() << "element " << i << " is " << c[i] << ", not " << value;
      }
      for (ThreadPool* pool : pools_) {
        ASSERT_TRUE(same_bits(c, multiply(pool))) << pool->size() << " threads";
      }
    });
  }

  // The result, with its margins.
  std::vector<T> multiply(ThreadPool* pool) {
    const ScratchSize size = gemm_scratch(shape_);
    const std::size_t bytes = Workers::bytes_per_worker(size) * (pool ? pool->size() : 1);
    const std::shared_ptr<void> scratch = allocate(bytes);
    std::memset(scratch.get(), 0xff, bytes);  // NaNs, in case any is used before it is written.
    std::vector<T> c(c_size(), kUntouched);
    gemm(shape_, reinterpret_cast<const std::byte*>(a_.data()),
         reinterpret_cast<const std::byte*>(b_.data()), reinterpret_cast<std::byte*>(&c[kMargin]),
         Workers(pool, static_cast<std::byte*>(scratch.get()), size));
    return c;
  }

  void also_check_on(ThreadPool& pool) { pools_.push_back(&pool); }

 private:
  struct Expected {
    double value = kUntouched;
    double tolerance = 0;
  };

  std::int64_t padding() { return pick(0, 1) * pick(1, 9); }
  std::size_t c_size() const { return shape_.m * shape_.c_stride + 2 * kMargin; }

  // Gaps between rows hold NaN, and the last row ends its allocation, so that a stray read shows
  // in the result or to the address sanitiser.
  std::vector<T> matrix(std::int64_t rows, std::int64_t columns, std::int64_t& stride) {
    stride = columns + padding();
    if (rows == 0 || columns == 0) return {};
    std::vector<T> values((rows - 1) * stride + columns, std::numeric_limits<T>::quiet_NaN());
    std::uniform_real_distribution<T> uniform(-1, 1);
    for (std::int64_t i = 0; i < rows; ++i) {
      std::generate_n(&values[i * stride], columns, [&] { return uniform(random_); });
    }
    return values;
  }

  // In any order of summation a term is rounded at most k times, by epsilon / 2 each, so to first
  // order the error is within k * epsilon / 2 times the 1-norm of the terms. The reference may err
  // as much again.
  std::vector<Expected> reference() {
    std::vector<Expected> expected(c_size());
    for (std::int64_t i = 0; i < shape_.m; ++i) {
      for (std::int64_t j = 0; j < shape_.n; ++j) {
        double sum = 0;
        double norm = 0;
        for (std::int64_t p = 0; p < shape_.k; ++p) {
          const double term = static_cast<double>(a(i, p)) * b(p, j);
          sum += term;
          norm += std::abs(term);
        }
        expected[kMargin + i * shape_.c_stride + j] = {
            sum, static_cast<double>(shape_.k) * std::numeric_limits<T>::epsilon() * norm};
      }
    }
    return expected;
  }

  std::mt19937_64 random_{1};
  ThreadPool two_{2};
  ThreadPool three_{3};
  std::vector<ThreadPool*> pools_{&two_, &three_};
  GemmShape shape_;
  std::vector<T> a_;
  std::vector<T> b_;
};

using Types = testing::Types<float, double>;
TYPED_TEST_SUITE(GemmTest, Types);

TYPED_TEST(GemmTest, EmptyAndSingleSizes) {
  for (const int m : {0, 1, 70}) {
    for (const int n : {0, 1, 70}) {
      for (const int k : {0, 1, 70}) {
        for (int transposes = 0; transposes < 4; ++transposes) {
          this->draw(m, n, k, transposes);
          this->check();
        }
      }
    }
  }
}

TYPED_TEST(GemmTest, RandomShapes) {
  const auto size = [&] { return this->pick(1, std::array{4, 16, 60, 200}[this->pick(0, 3)]); };
  for (int trial = 0; trial < 400; ++trial) {
    const std::int64_t m = size();
    const std::int64_t n = size();
    this->draw(m, n, 2 * size() - this->pick(0, 1), trial % 4);
    this->check();
  }
}

TYPED_TEST(GemmTest, ShapesOfSeveralBlocks) {
  ThreadPool many(17);
  this->also_check_on(many);
  const std::vector<std::array<int, 3>> sizes = {{601, 67, 250}, {43, 130, 1100}, {10, 530, 300},
                                                 {530, 10, 300}, {37, 7, 2500},   {1, 300, 1100},
                                                 {300, 1, 1100}, {150, 900, 5},   {290, 29, 1030}};
  for (const auto& [m, n, k] : sizes) {
    for (int transposes = 0; transposes < 4; ++transposes) {
      this->draw(m, n, k, transposes);
      this->check();
    }
  }
}

TYPED_TEST(GemmTest, NanAndInfinityReachOnlyTheirRowsAndColumns) {
  using Limits = std::numeric_limits<TypeParam>;
  for (const int m : {5, 43}) {
    for (const int n : {5, 43}) {
      for (int transposes = 0; transposes < 4; ++transposes) {
        this->draw(m, n, 75, transposes);
        this->a(1, 3) = Limits::quiet_NaN();
        this->a(m - 1, 74) = Limits::infinity();
        this->b(74, 0) = 0;
        this->b(70, n - 1) = -Limits::infinity();
        this->check();
      }
    }
  }
}

TYPED_TEST(GemmTest, EveryThreadTreatsDenormalsAlike) {
  constexpr int kSize = 160;
  this->draw(kSize, kSize, kSize, 0);
  for (int i = 0; i < kSize; ++i) {
    for (int p = 0; p < kSize; ++p) this->a(i, p) = std::numeric_limits<TypeParam>::min() / 2;
  }
  ThreadPool pool(2);
  const std::vector<TypeParam> c = this->multiply(nullptr);
  EXPECT_EQ(c[kMargin], 0);
  EXPECT_TRUE(same_bits(c, this->multiply(&pool)));
}

TEST(GemmTypeTest, RejectsIntegers) {
  EXPECT_THROW(gemm_scratch({.dtype = DType::kInt32}), InvalidArgumentError);
}

}  // namespace
}  // namespace shardloop::cpu
