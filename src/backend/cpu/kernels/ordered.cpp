// Kernels in which order matters: scans, ranking, and scatters other than sums.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <type_traits>

#include "backend/cpu/kernels/families.h"
#include "core/tensors.h"

namespace shardloop::cpu {
namespace {

template <class T>
T combine(Prim prim, T x, T y) {
  // Unsigned integers wrap around.
  using Wide = std::conditional_t<std::is_integral_v<T>, std::uint64_t, T>;
  switch (prim) {
    case Prim::kAdd: return static_cast<T>(static_cast<Wide>(x) + static_cast<Wide>(y));
    case Prim::kMul: return static_cast<T>(static_cast<Wide>(x) * static_cast<Wide>(y));
    case Prim::kMax: return std::isnan(y) ? y : std::max(x, y);
    case Prim::kMin: return std::isnan(y) ? y : std::min(x, y);
    default: return x / y;
  }
}

template <class T>
class ScanKernel final : public Kernel {
 public:
  explicit ScanKernel(const Signature& op)
      : multiplies_(static_cast<Prim>(op.instr.ints[0]) == Prim::kMul),
        exclusive_(op.instr.ints[1] != 0),
        reversed_(op.instr.ints[2] != 0),
        length_(op.result_dims()[1]),
        width_(op.result_dims()[2]),
        pieces_(length_ * width_ == 0 ? 0 : op.result_dims()[0],
                total_work(length_ * width_, 2 * kCycleWork)) {}

  void run(std::byte* const* buffers, const Workers& workers) const override {
    pieces_.run(workers, [&](std::int64_t begin, std::int64_t end, std::byte*) {
      for (std::int64_t group = begin; group < end; ++group) {
        const std::int64_t first = (group * length_ + (reversed_ ? length_ - 1 : 0)) * width_;
        const T* from = reinterpret_cast<const T*>(buffers[0]) + first;
        T* to = reinterpret_cast<T*>(buffers[1]) + first;
        multiplies_ ? scan<Prim::kMul>(from, to) : scan<Prim::kAdd>(from, to);
      }
    });
  }

  std::int64_t work() const override { return pieces_.work(); }

 private:
  template <Prim kPrim>
  void scan(const T* from, T* to) const {
    const std::int64_t step = reversed_ ? -width_ : width_;
    if (exclusive_) {
      std::fill_n(to, width_, static_cast<T>(kPrim == Prim::kMul ? 1 : 0));
    } else {
      std::copy_n(from, width_, to);
    }
    for (std::int64_t i = 1; i < length_; ++i, to += step) {
      const T* terms = from + (exclusive_ ? i - 1 : i) * step;
      for (std::int64_t j = 0; j < width_; ++j) to[step + j] = combine(kPrim, to[j], terms[j]);
    }
  }

  bool multiplies_;
  bool exclusive_;
  bool reversed_;
  std::int64_t length_;
  std::int64_t width_;
  Pieces pieces_;
};

template <class T>
class TopKKernel final : public Kernel {
 public:
  explicit TopKKernel(const Signature& op)
      : length_(op.operand_dims(0)[1]),
        k_(op.result_dims()[1]),
        pieces_(k_ == 0 ? 0 : op.result_dims()[0], total_work(length_ + 32 * k_, 4 * kCycleWork)) {}

  void run(std::byte* const* buffers, const Workers& workers) const override {
    pieces_.run(workers, [&](std::int64_t begin, std::int64_t end, std::byte*) {
      for (std::int64_t row = begin; row < end; ++row) {
        rank(reinterpret_cast<const T*>(buffers[0]) + row * length_,
             reinterpret_cast<std::int64_t*>(buffers[1]) + row * k_);
      }
    });
  }

  std::int64_t work() const override { return pieces_.work(); }

 private:
  // The best so far form a heap with the worst of them on top, which most elements do not beat.
  void rank(const T* x, std::int64_t* best) const {
    const auto precedes = [x](std::int64_t i, std::int64_t j) {
      if (x[i] < x[j] || x[i] > x[j]) return x[i] > x[j];
      return std::isnan(x[i]) == std::isnan(x[j]) ? i < j : std::isnan(x[i]);
    };
    for (std::int64_t i = 0; i < k_; ++i) best[i] = i;
    if (k_ < length_) std::make_heap(best, best + k_, precedes);
    for (std::int64_t i = k_; i < length_; ++i) {
      if (!precedes(i, best[0])) continue;
      std::pop_heap(best, best + k_, precedes);
      best[k_ - 1] = i;
      std::push_heap(best, best + k_, precedes);
    }
    std::sort(best, best + k_, precedes);
  }

  std::int64_t length_;
  std::int64_t k_;
  Pieces pieces_;
};

// Replaces rows, of any type. A subclass combines them instead.
class ReplaceKernel : public Kernel {
 public:
  explicit ReplaceKernel(const Signature& op)
      : dtype_(op.result().dtype),
        elements_(op.result().shape.elements()),
        width_(op.result_dims()[1]),
        count_(op.operand_dims(1)[0]) {}

  void run(std::byte* const* buffers, const Workers& /*workers*/) const final {
    const auto* indices = reinterpret_cast<const std::int64_t*>(buffers[1]);
    const std::int64_t bytes = width_ * static_cast<std::int64_t>(size_of(dtype_));
    copy_elements(dtype_, buffers[3], buffers[0], elements_);
    for (std::int64_t i = 0; i < count_; ++i) {
      if (indices[i] >= 0) update(buffers[3] + indices[i] * bytes, buffers[2] + i * bytes, width_);
    }
  }

  std::int64_t work() const final { return total_work(count_ * (width_ + 8), kCycleWork); }

 private:
  virtual void update(std::byte* row, const std::byte* with, std::int64_t width) const {
    copy_elements(dtype_, row, with, width);
  }

  DType dtype_;
  std::int64_t elements_;
  std::int64_t width_;
  std::int64_t count_;
};

template <class T>
class CombineKernel final : public ReplaceKernel {
 public:
  explicit CombineKernel(const Signature& op)
      : ReplaceKernel(op), prim_(static_cast<Prim>(op.instr.ints[0])) {}

 private:
  void update(std::byte* row, const std::byte* with, std::int64_t width) const override {
    auto* x = reinterpret_cast<T*>(row);
    const auto* y = reinterpret_cast<const T*>(with);
    for (std::int64_t i = 0; i < width; ++i) x[i] = combine(prim_, x[i], y[i]);
  }

  Prim prim_;
};

}  // namespace

std::unique_ptr<Kernel> make_scan(const Signature& op) {
  return make_for_numbers<ScanKernel>(op, op.result().dtype);
}

std::unique_ptr<Kernel> make_top_k(const Signature& op) {
  return make_for_numbers<TopKKernel>(op, op.operand(0).dtype);
}

std::unique_ptr<Kernel> make_scatter(const Signature& op) {
  if (static_cast<Prim>(op.instr.ints[0]) == Prim::kSelect) {
    return std::make_unique<ReplaceKernel>(op);
  }
  return make_for_numbers<CombineKernel>(op, op.result().dtype);
}

}  // namespace shardloop::cpu
