#pragma once

#include <gtest/gtest.h>

#include <array>
#include <cstdint>
#include <map>
#include <random>
#include <string>
#include <vector>

#include "backend/targets.h"
#include "core/cpu.h"
#include "core/dtypes.h"
#include "core/errors.h"
#include "core/shapes.h"
#include "core/tensors.h"
#include "ir/emit.h"

namespace shardloop::cpu {

using ir::Prim;
using Tensors = std::vector<Tensor>;

inline constexpr std::array kNumberTypes{DType::kFloat32, DType::kFloat64, DType::kInt32,
                                         DType::kInt64, DType::kUInt8};
inline constexpr std::array kAllTypes{DType::kFloat32, DType::kFloat64, DType::kInt32,
                                      DType::kInt64,   DType::kUInt8,   DType::kBool,
                                      DType::kString,  DType::kBFloat16};

struct RunOptions {
  bool threads = false;         ///< Three, rather than one.
  std::map<int, int> in_place;  ///< For some results, the operand whose memory they take.
};

/// Runs the kernel of `instr` on copies of `operands`. Scratch and results start as garbage, and
/// have no room to spare, so that AddressSanitizer sees any stray access.
Tensors run_kernel(ir::Instr instr, const Tensors& operands, const std::vector<ir::Type>& results,
                   const RunOptions& options = {});
Tensor run_kernel(Prim prim, const Tensors& operands, const ir::Type& result, const Dims& ints = {},
                  const RunOptions& options = {});

/// Whether types, shapes and bits are equal, except that one NaN is as good as another.
testing::AssertionResult same(const Tensor& actual, const Tensor& expected);

/// The elements that `access` reads, as a vector.
Tensor read_through(const Tensor& x, const ir::Access& access);

void copy_element(Tensor& to, std::int64_t i, const Tensor& from, std::int64_t j);

/// The message of the InvalidArgumentError that `action` throws.
std::string refusal(FunctionRef<void()> action);

class KernelTest : public testing::Test {
 protected:
  std::int64_t pick(std::int64_t low, std::int64_t high) {
    return low + static_cast<std::int64_t>(random_() % (high - low + 1));
  }
  template <class Range>
  auto one_of(const Range& choices) {
    return choices[pick(0, std::ssize(choices) - 1)];
  }
  double uniform(double low, double high) {
    return low + (high - low) * static_cast<double>(random_() >> 11U) * 0x1p-53;
  }

  /// Modest numbers, with some repeats.
  Tensor draw(DType dtype, const Shape& shape);

 private:
  std::mt19937_64 random_{20};
  FlushDenormals flush_;
};

}  // namespace shardloop::cpu
