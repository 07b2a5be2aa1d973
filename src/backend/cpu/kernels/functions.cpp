// The rare element-wise functions, one element at a time. Floats are computed in float64.

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <limits>
#include <type_traits>

#include "backend/cpu/kernels/families.h"

namespace shardloop::cpu {
namespace {

using ir::Function;

// Climbs by the recurrence to where the asymptotic series is exact to double precision.
double positive_polygamma(int order, double x) {
  // The Bernoulli numbers B(2k), over (2k)!.
  constexpr std::array kTerms{1.0 / 12,         -1.0 / 720,     1.0 / 30240,
                              -1.0 / 1209600,   1.0 / 47900160, -691.0 / 1307674368000,
                              1.0 / 74724249600};
  double sum = 0;
  while (x < 15.0 + 2 * order) sum += std::pow(x++, -order - 1);
  const double power = std::pow(x, -order);
  sum += (order == 0 ? -std::log(x) : power / order) + power / (2 * x);
  double factor = power * (order + 1) / (x * x);
  for (int k = 1; k <= std::ssize(kTerms); ++k) {
    sum += kTerms[k - 1] * factor;
    factor *= (order + 2 * k) * (order + 2 * k + 1) / (x * x);
  }
  return (order % 2 == 0 ? -sum : sum) * std::tgamma(order + 1);
}

double polygamma(double order, double x) {
  constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
  // The factorial of a higher order overflows.
  constexpr int kMaxOrder = 170;
  if (order < 0 || order > kMaxOrder || order != std::floor(order)) return kNan;
  const int n = static_cast<int>(order);
  if (x > 0) return positive_polygamma(n, x);
  const double fraction = x - std::floor(x);
  if (fraction == 0) return n % 2 == 0 ? kNan : std::numeric_limits<double>::infinity();
  // The terms of the recurrence below zero mirror a run of those above.
  const double mirrored = positive_polygamma(n, 1 - x) - positive_polygamma(n, std::ceil(x) - x);
  return positive_polygamma(n, fraction) + (n % 2 == 0 ? mirrored : -mirrored);
}

double evaluate(Function function, double x, double y) {
  int sign = 0;
  switch (function) {
    case Function::kErfc: return std::erfc(x);
    case Function::kExpm1: return std::expm1(x);
    case Function::kTan: return std::tan(x);
    case Function::kAsin: return std::asin(x);
    case Function::kAcos: return std::acos(x);
    case Function::kAtan: return std::atan(x);
    case Function::kSinh: return std::sinh(x);
    case Function::kCosh: return std::cosh(x);
    case Function::kAsinh: return std::asinh(x);
    case Function::kAcosh: return std::acosh(x);
    case Function::kAtanh: return std::atanh(x);
    // std::lgamma writes the sign to a global.
    case Function::kLgamma: return lgamma_r(x, &sign);
    case Function::kAtan2: return std::atan2(x, y);
    case Function::kFmod: return std::fmod(x, y);
    default: return polygamma(x, y);
  }
}

std::int64_t evaluate(Function function, std::int64_t x, std::int64_t y, std::int64_t bits) {
  const std::int64_t shift = std::clamp<std::int64_t>(y, 0, bits - 1);
  switch (function) {
    case Function::kBitAnd: return x & y;
    case Function::kBitOr: return x | y;
    case Function::kBitXor: return x ^ y;
    case Function::kShiftLeft: return x << shift;
    default: return x >> shift;
  }
}

template <class T>
class FunctionKernel final : public Kernel {
 public:
  explicit FunctionKernel(const Signature& op)
      : function_(static_cast<Function>(op.instr.ints[0])),
        operands_(op.operand_count()),
        pieces_(op.result().shape.elements(), (std::is_integral_v<T> ? 3 : 40) * kCycleWork) {}

  void run(std::byte* const* buffers, const Workers& workers) const override {
    const auto* x = reinterpret_cast<const T*>(buffers[0]);
    const auto* y = reinterpret_cast<const T*>(buffers[operands_ - 1]);
    auto* to = reinterpret_cast<T*>(buffers[operands_]);
    pieces_.run(workers, [&](std::int64_t begin, std::int64_t end, std::byte*) {
      for (std::int64_t i = begin; i < end; ++i) {
        if constexpr (std::is_integral_v<T>) {
          to[i] = static_cast<T>(evaluate(function_, x[i], y[i], 8 * sizeof(T)));
        } else {
          to[i] = static_cast<T>(evaluate(function_, x[i], y[i]));
        }
      }
    });
  }

  std::int64_t work() const override { return pieces_.work(); }

 private:
  Function function_;
  int operands_;
  Pieces pieces_;
};

}  // namespace

std::unique_ptr<Kernel> make_function(const Signature& op) {
  return make_for_numbers<FunctionKernel>(op, op.result().dtype);
}

}  // namespace shardloop::cpu
